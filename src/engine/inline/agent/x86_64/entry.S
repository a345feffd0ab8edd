/*
 * Where the target's code meets the agent's. A trampoline (emit.c) calls in like this:
 *
 *	lea	-128(%rsp), %rsp	past the red zone
 *	push	$SITE			its list of actions, in the control file
 *	call	*ENTRY(%rip)
 *	nopl	HOME(%rax)		from here to the probed instruction's own address
 *	lea	136(%rsp), %rsp
 *
 * Every register and the flags come back as they were. To an unwinder, the agent looks like a
 * signal handler that interrupted the probed instruction.
 */
#include "entry.inc"

	.text

function enter_general
	called_by_trampoline
	save_registers TRAMPOLINE_BYTES
	mov	HIT_BYTES + 8(%rsp), %esi
	call	probe_fires
	restore_registers
	ret
end enter_general

/* The two instructions of the loop stand for the jumps out of a trampoline and into the next. */
function run_empty_probes
1:	probe	general_entry
	dec	%edi
	jnz	1b
	ret
end run_empty_probes

/* A stub has called: its own return address is where the function's was. */
function enter_returned
	.cfi_undefined RETURN_COLUMN
	save_registers 8
	call	stub_fires
	restore_registers
	ret
end enter_returned

/*
 * Each stub stands for one return address, for good, which an unwinder finds through the distance
 * that the stub ends with. Its frame takes no stack, but needs an address that tells it from its
 * neighbours: libgcc knows the frame that will catch an exception by that alone.
 */
function stub_frames
	.cfi_def_cfa %rsp, 4
	.cfi_escape DW_CFA_val_expression, 7, 3, DW_OP_const1u, 4, DW_OP_minus
	.cfi_escape DW_CFA_val_expression, RETURN_COLUMN, 11, \
		DW_OP_breg16, 0, DW_OP_const1s, -STUB_BYTES & 0xff, DW_OP_and, DW_OP_plus_uconst, 8, \
		DW_OP_dup, DW_OP_deref, DW_OP_plus, DW_OP_deref
	.skip	STUB_BYTES, 0xcc	/* an unwinder looks just before a return address */
	.globl	stubs
	.hidden	stubs
stubs:
	.set	number, 0
	.rept	STUBS
	call	enter_returned
	.skip	3, 0xcc
	.quad	stub_returns + 8 * number - .
	.set	number, number + 1
	.endr
end stub_frames

/* The arguments are the work's own, the work, and the top of the stack to do it on. */
function call_on_stack
	push	%rbp
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbp, 0
	mov	%rsp, %rbp
	.cfi_def_cfa_register %rbp
	mov	%rdx, %rsp
	call	*%rsi
	leave
	.cfi_def_cfa %rsp, 8
	.cfi_restore %rbp
	ret
end call_on_stack

function target_syscall
	mov	%rdi, %rax
	mov	0(%rsi), %rdi
	mov	16(%rsi), %rdx
	mov	24(%rsi), %r10
	mov	32(%rsi), %r8
	mov	40(%rsi), %r9
	mov	8(%rsi), %rsi
	syscall
	.globl	after_syscall
	.hidden	after_syscall
after_syscall:
	ret
end target_syscall

	.section .data.rel.ro, "aw"
	.p2align 3
general_entry:
	.quad	enter_general

	.section .note.GNU-stack, "", @progbits
