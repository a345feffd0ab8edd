/* Machine code that the injector writes into a target, as bytes of the library. */
#include <sys/syscall.h>

#define SIG_SETMASK 2
#define RED_ZONE 128
#define TRANSFER_FRAME_BYTES 1112

	.section .rodata
	.globl	gp_agent_file, gp_return_code, gp_return_code_called, gp_return_code_end
	.hidden	gp_agent_file, gp_return_code, gp_return_code_called, gp_return_code_end

	.p2align 4
gp_agent_file:
	.incbin	AGENT_FILE

/* How a borrowed thread gets back to where it was: see inject/tracee.c and its struct saved_thread. */
gp_return_code:
	mov	%ebx, %eax
	syscall
gp_return_code_called:
	mov	$SYS_rt_sigprocmask, %eax
	mov	$SIG_SETMASK, %edi
	mov	%rsp, %rsi
	xor	%edx, %edx
	mov	$8, %r10d
	syscall
	pop	%rax
	.irp	register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13
	pop	%\register
	.endr
	popfq
	ret	$RED_ZONE
gp_return_code_end:

/*
 * Where a transfer that a stop cut short goes on: see inject/transfers.c and its struct frame. It
 * returns the sum of both parts, or the first if the second fails, and keeps the flags.
 */
	.globl	gp_transfer_code, gp_transfer_code_end
	.hidden	gp_transfer_code, gp_transfer_code_end
gp_transfer_code:
	syscall
	mov	%rax, %rcx
	bswap	%rcx
	movzbl	%cl, %ecx
	jrcxz	1f
	mov	$0, %eax
1:	mov	8(%rsp), %rcx
	lea	(%rax, %rcx), %rax
	mov	16(%rsp), %rsi
	mov	24(%rsp), %rdx
	ret	$TRANSFER_FRAME_BYTES - 8 + RED_ZONE
gp_transfer_code_end:

	.section .note.GNU-stack, "", @progbits
