/* The way of a fork in a signal handler that has interrupted the agent: see ../handler_fork.c. */
#include "entry.inc"

	.text

/*
 * A probe at the system call returns here, with the site's number still on the stack and the red
 * zone above it. The call overwrites %rcx and %r11, so they can bring the place to go on at and the
 * task. The flags and all other registers are kept.
 */
function fork_detour
	.cfi_undefined RETURN_COLUMN
	mov	%rcx, (%rsp)
	push	%r11
	syscall
	mov	%rax, %rcx
	jrcxz	1f
	pop	%r11
	ret	$128
1:	pushfq
	.irp	register, rdx, rsi, rdi, r8, r9, r10, rbp
	push	%\register
	.endr
	mov	64(%rsp), %rdi
	mov	%rsp, %rbp
	and	$-16, %rsp
	call	child_of_handler_starts
	mov	%rbp, %rsp
	xor	%eax, %eax
	.irp	register, rbp, r10, r9, r8, rdi, rsi, rdx
	pop	%\register
	.endr
	popfq
	pop	%r11
	ret	$128
end fork_detour

/* Stands for the end of syscall(). It gives -1 for an error, but cannot reach errno. */
function return_from_wrapper
	test	%rax, %rax
	jns	1f
	mov	$-1, %rax
1:	ret
end return_from_wrapper

	.section .note.GNU-stack, "", @progbits
