/*
 * Functions that return through a jump and an epilogue, one for each condition of a jump and each
 * way to restore the stack. main calls each 32 times, with every combination of the five flags.
 * A call in which the jump is not taken faults on one more page.
 */
	.text

.macro FUNCTION name
	.globl \name
	.type \name, @function
\name:
.endm

/* Bit 0 of %edi becomes CF, and the next four PF, ZF, SF and OF. */
.macro SET_FLAGS
	lea flags(%rip), %rax
	movzwl (%rax,%rdi,2), %eax
	push %rax
	popf
.endm

/* Through a pointer, so that no return probe is allowed. */
.macro TAKE_FAULT
	call *fault_pointer(%rip)
.endm

.macro TAKEN condition
FUNCTION taken_\condition
	push %rbx
	sub $16, %rsp
	SET_FLAGS
	j\condition 1f
	TAKE_FAULT
	jmp 2f
1:	add $16, %rsp
	xor %eax, %eax
	pop %rbx
	ret
2:	add $16, %rsp
	pop %rbx
	ret
	.size taken_\condition, . - taken_\condition
.endm

.macro FALLS condition, restore
FUNCTION falls_\condition
	push %rbp
	mov %rsp, %rbp
	push %r12
	sub $1000, %rsp
	SET_FLAGS
	j\condition 1f
	TAKE_FAULT
	jmp 1f
	ud2
1:	xor %edi, %edi
	SET_FLAGS
	js 2f
	\restore
	ret
2:	ud2
	.size falls_\condition, . - falls_\condition
.endm

#define CONDITIONS o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g

.irp condition, CONDITIONS
	TAKEN \condition
.endr
	FALLS e, "leave"
	FALLS b, "lea -8(%rbp), %rsp; pop %r12; pop %rbp"
	FALLS s, "add $1000, %rsp; pop %r12; pop %rbp"

FUNCTION fault
	mov next_page(%rip), %rax
	movb $1, (%rax)
	addq $4096, next_page(%rip)
	ret
	.size fault, . - fault

FUNCTION main
	push %rbx
	/* Small pages only, and none touched yet. */
	lea pages(%rip), %rdi
	mov %rdi, next_page(%rip)
	mov $4096 * 320, %esi
	mov $15, %edx
	call madvise@PLT
	xor %ebx, %ebx
	mov %ebx, %edi
	SET_FLAGS
	/* Deeper than any call will go. */
	movb $0, -2048(%rsp)
1:
.irp condition, CONDITIONS
	mov %ebx, %edi
	call taken_\condition
.endr
.irp condition, e, b, s
	mov %ebx, %edi
	call falls_\condition
.endr
	inc %ebx
	cmp $32, %ebx
	jne 1b
	xor %eax, %eax
	pop %rbx
	ret
	.size main, . - main

	.data
fault_pointer:
	.quad fault
next_page:
	.quad 0
flags:
	.set n, 0
.rept 32
	.short (n & 1) | (n >> 1 & 1) << 2 | (n >> 2 & 1) << 6 | (n >> 3 & 1) << 7 | (n >> 4) << 11
	.set n, n + 1
.endr

	.bss
	.balign 4096
pages:
	.skip 4096 * 320

	.section .note.GNU-stack, "", @progbits
