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

#include <sys/syscall.h>

#define INJECTOR_STACK_BYTES 16384
#define READ_AND_WRITE 3

	.text

function enter_general
	called_by_trampoline
	save_registers TRAMPOLINE_BYTES
	mov	HIT_BYTES + 8(%rsp), %esi
	call	probe_fires
	test	%al, %al
	jnz	1f
	.cfi_remember_state
	restore_registers
	ret
	.cfi_restore_state
	/* A stretch has begun. The fence is last, so that little of the probe runs beside the target. */
1:	restore_registers
	lfence
	ret
end enter_general

/* In a run with soft events: see ../soft.h. */
function enter_counting
	called_by_trampoline
	save_registers TRAMPOLINE_BYTES
	mov	HIT_BYTES + 8(%rsp), %esi
	call	counting_probe_fires
	restore_registers
	ret
end enter_counting

/* For calibrate.c. The jumps stand for those out of a trampoline and into the next. */
.macro	calibration_loop name, work, probed
function \name
1:	.if	\probed
	probe	general_entry
	jmp	2f
	.p2align 4
	.endif
2:	\work
	dec	%edi
	jnz	1b
	ret
end \name
.endm

calibration_loop run_empty_probes, no_work, 1
calibration_loop run_waiting_probes, waiting_work, 1
calibration_loop run_waiting_work, waiting_work, 0
calibration_loop run_dense_probes, dense_work, 1
calibration_loop run_dense_work, dense_work, 0

/*
 * Where the injector sends a thread that it has borrowed, with an enum gp_agent_call and two
 * arguments. The thread leaves by the code at %r12, with the result in %r8 and a system call that
 * does nothing in %ebx.
 */
function injector_entry
	.cfi_undefined RETURN_COLUMN
	lea	injector_stack + INJECTOR_STACK_BYTES(%rip), %rcx
	test	%edi, %edi
	jnz	1f
	mov	%rsi, %rdi			/* GP_CALL_START: nothing is writable yet */
	mov	%rdx, %rsi
	mov	$READ_AND_WRITE, %edx
	mov	$SYS_mprotect, %eax
	syscall
	mov	%rax, %rdi
	test	%rax, %rax
	jnz	2f
	/* The start may ask for another call, so it has a stack of its own. */
	lea	injector_stack + 2 * INJECTOR_STACK_BYTES(%rip), %rcx
1:	mov	%rsp, %r13
	mov	%rcx, %rsp
	call	injector_calls
	mov	%r13, %rsp
2:	mov	%rax, %r8
	mov	$SYS_rt_sigprocmask, %ebx
	xor	%edi, %edi
	xor	%esi, %esi
	xor	%edx, %edx
	mov	$8, %r10d
	jmp	*%r12
end injector_entry

	.local	injector_stack
	.comm	injector_stack, 2 * INJECTOR_STACK_BYTES, 16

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
