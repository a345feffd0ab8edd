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
#include "offsets.h"

#define DW_CFA_val_expression 0x16
#define DW_OP_deref 0x06
#define DW_OP_const1u 0x08
#define DW_OP_const1s 0x09
#define DW_OP_dup 0x12
#define DW_OP_and 0x1a
#define DW_OP_minus 0x1c
#define DW_OP_plus 0x22
#define DW_OP_plus_uconst 0x23
#define DW_OP_shl 0x24
#define DW_OP_shra 0x26
#define DW_OP_breg16 0x80
#define DW_OP_deref_size 0x94
#define RETURN_COLUMN 16

.macro	function name
	.globl	\name
	.hidden	\name
	.type	\name, @function
	.p2align 6
\name:
	.cfi_startproc
.endm

.macro	end name
	.cfi_endproc
	.size	\name, . - \name
.endm

/* The caller is at the return address plus HOME. */
.macro	called_by_trampoline
	.cfi_signal_frame
	.cfi_def_cfa_offset TRAMPOLINE_BYTES
	.cfi_escape DW_CFA_val_expression, RETURN_COLUMN, 16, \
		DW_OP_const1u, TRAMPOLINE_BYTES, DW_OP_minus, DW_OP_deref, DW_OP_dup, \
		DW_OP_plus_uconst, 3, DW_OP_deref_size, 4, \
		DW_OP_const1u, 32, DW_OP_shl, DW_OP_const1u, 32, DW_OP_shra, DW_OP_plus
.endm

/* Builds a struct hit. `above` is how far the target's stack pointer is from ours. */
.macro	save_registers above
	lea	-HIT_BYTES(%rsp), %rsp
	.cfi_adjust_cfa_offset HIT_BYTES
	mov	%rax, 0(%rsp)
	mov	%rdx, 8(%rsp)
	mov	%rcx, 16(%rsp)
	mov	%rbx, 24(%rsp)
	mov	%rsi, 32(%rsp)
	mov	%rdi, 40(%rsp)
	mov	%rbp, 48(%rsp)
	mov	%r8, 64(%rsp)
	mov	%r9, 72(%rsp)
	mov	%r10, 80(%rsp)
	mov	%r11, 88(%rsp)
	mov	%r12, 96(%rsp)
	mov	%r13, 104(%rsp)
	mov	%r14, 112(%rsp)
	mov	%r15, 120(%rsp)
	lahf				/* pushf and popf take ten times as long */
	seto	%al
	mov	%eax, 128(%rsp)
	lea	HIT_BYTES + \above(%rsp), %rax
	mov	%rax, 56(%rsp)
	mov	%rsp, %rdi
.endm

.macro	restore_registers
	mov	128(%rsp), %eax
	add	$127, %al
	sahf
	mov	0(%rsp), %rax
	mov	8(%rsp), %rdx
	mov	16(%rsp), %rcx
	mov	32(%rsp), %rsi
	mov	40(%rsp), %rdi
	mov	64(%rsp), %r8
	mov	72(%rsp), %r9
	mov	80(%rsp), %r10
	mov	88(%rsp), %r11
	lea	HIT_BYTES(%rsp), %rsp
	.cfi_adjust_cfa_offset -HIT_BYTES
.endm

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
1:	lea	-128(%rsp), %rsp
	.cfi_adjust_cfa_offset 128
	push	$0
	.cfi_adjust_cfa_offset 8
	call	*general_entry(%rip)
2:	.byte	0x0f, 0x1f, 0x80
	.long	1b - 2b
	lea	136(%rsp), %rsp
	.cfi_adjust_cfa_offset -136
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
