/* The thunks that stand for handlers of faults, and a restorer. See ../faults.c. */
#include "entry.inc"
#include "signals.h"

#define SYS_rt_sigreturn 15
#define SYSCALL_DISPATCH_FILTER_BLOCK 1

	.text

function fault_thunks
	.set	number, 0
	.rept	FAULT_THUNKS
	mov	$number, %r11d
	jmp	enter_handler
	.balign	FAULT_THUNK_BYTES, 0xcc
	.set	number, number + 1
	.endr
end fault_thunks

/* The kernel puts the context just above the return address. */
function enter_handler
	lea	8(%rsp), %rcx
	push	%rdi
	push	%rsi
	push	%rdx
	.cfi_adjust_cfa_offset 24
	xor	%eax, %eax
	cmp	%rcx, %rdx
	cmovne	%rax, %rdx
	mov	%edi, %ecx
	mov	%r11d, %edi
	call	fault_arrives
	mov	%rax, %r11
	xor	%eax, %eax
	pop	%rdx
	pop	%rsi
	pop	%rdi
	.cfi_adjust_cfa_offset -24
	jmp	*%r11
end enter_handler

function own_restorer
	mov	%rsp, %rdi
	call	faults_resume
	mov	$SYS_rt_sigreturn, %eax
	syscall
end own_restorer

/* These two run in a handler's place, and the third after it: see ../user_dispatch.c. */
function empty_handler
	ret
end empty_handler

function return_from_signal
	pop	%rax
	mov	$SYS_rt_sigreturn, %eax
	syscall
end return_from_signal

function close_selector
	movb	$SYSCALL_DISPATCH_FILTER_BLOCK, (%r11)
	jmp	*%rcx
end close_selector

	.section .note.GNU-stack, "", @progbits
