/* Machine code that the injector writes into a target, as bytes of the library. */
#include "inject/transfer_frame.h"

#include <asm/errno.h>
#include <sys/syscall.h>

#define SIG_SETMASK 2
#define RED_ZONE 128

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
 * returns the sum of the calls that have succeeded, or a fatal error, and keeps the flags.
 */
	.globl	gp_transfer_code, gp_transfer_code_returns, gp_transfer_code_end
	.hidden	gp_transfer_code, gp_transfer_code_returns, gp_transfer_code_end
gp_transfer_code:
0:	syscall
	test	%rax, %rax
	jg	3f
	cmp	FRAME_FATAL_RESULT(%rsp), %rax
	jg	2f
	cmp	$-ENOBUFS, %rax
	jne	4f
	jmp	2f
3:	add	%rax, FRAME_DONE(%rsp)
	cmpl	$SYS_recvmsg, FRAME_NUMBER(%rsp)
	jne	1f
	mov	FRAME_RSI(%rsp), %rcx
	mov	MESSAGE_FLAGS(%rsi), %edx
	or	%edx, MESSAGE_FLAGS(%rcx)
	mov	MESSAGE_CONTROL_BYTES(%rsi), %rdx
	mov	%rdx, MESSAGE_CONTROL_BYTES(%rcx)
	cmp	FRAME_PLAIN_CONTROL(%rsp), %rdx
	ja	2f
1:	sub	%rax, FRAME_FIRST_BYTES(%rsp)
	jne	2f
	mov	FRAME_SECOND_RSI(%rsp), %rsi
	mov	FRAME_SECOND_RDX(%rsp), %rdx
	mov	FRAME_NUMBER(%rsp), %eax
	jmp	0b
2:	mov	FRAME_DONE(%rsp), %rax
4:	mov	FRAME_RSI(%rsp), %rsi
	mov	FRAME_RDX(%rsp), %rdx
	mov	FRAME_R10(%rsp), %r10
	popfq
gp_transfer_code_returns:
	ret	$FRAME_BYTES - 16 + RED_ZONE
gp_transfer_code_end:

	.section .note.GNU-stack, "", @progbits
