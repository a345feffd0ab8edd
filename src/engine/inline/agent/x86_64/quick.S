/*
 * The probes of the commonest span: a call of a function whose gate has no options, with no other
 * span open, in which no counter but the clock moves. They read the clock and update one cell.
 *
 * Whenever that is not so, they put everything back and go on to the general probe, which takes
 * over a span that was opened here (see quick.c).
 */
#include "entry.inc"

.macro	save register
	push	\register
	.cfi_adjust_cfa_offset 8
.endm

.macro	restore register
	pop	\register
	.cfi_adjust_cfa_offset -8
.endm

#define SAVED_BYTES 40
#define SITE (SAVED_BYTES + 8)
#define TARGET_SP (SAVED_BYTES + TRAMPOLINE_BYTES)

/* Leaves the thread in %rcx, if it is ready. */
.macro	arrive otherwise
	called_by_trampoline
	save	%rax
	save	%rdx
	save	%rcx
	save	%rsi
	lahf
	seto	%al
	save	%rax
	mov	tid_offset(%rip), %rax		/* as ready_thread() */
	test	%rax, %rax
	jz	\otherwise
	mov	%fs:(%rax), %eax
	movzwl	%ax, %ecx
	lea	thread_table(%rip), %rdx
	mov	(%rdx, %rcx, 8), %rcx
	test	%rcx, %rcx
	jz	\otherwise
	cmp	%rax, THREAD_STATE(%rcx)
	jne	\otherwise
	mov	%rsp, THREAD_STATE(%rcx)
.endm

.macro	release
	mov	THREAD_TOKEN(%rcx), %rax
	mov	%rax, THREAD_STATE(%rcx)
.endm

.macro	depart how:vararg
	.cfi_remember_state
	restore	%rax
	add	$127, %al
	sahf
	restore	%rsi
	restore	%rcx
	restore	%rdx
	restore	%rax
	\how
	.cfi_restore_state
.endm

/* Heads only rise, so their sum is the same only if each is. Uses %rdx and %rsi. */
.macro	check_heads otherwise
	mov	QUICK_N_HEADS(%rcx), %esi
	test	%esi, %esi
	jz	8f
	push	%rax
	.cfi_adjust_cfa_offset 8
	mov	QUICK_HEADS_SUM(%rcx), %rax
7:	mov	QUICK_HEADS - 8(%rcx, %rsi, 8), %rdx
	sub	(%rdx), %rax
	dec	%esi
	jnz	7b
	test	%rax, %rax
	pop	%rax
	.cfi_adjust_cfa_offset -8
	jnz	\otherwise
8:
.endm

.macro	join_halves
	shl	$32, %rdx
	or	%rdx, %rax
.endm

	.text

function enter_open
	arrive	3f
	mov	control(%rip), %rdx
	mov	SITE(%rsp), %esi
	mov	ACTION_SPAN_INDEX(%rdx, %rsi), %esi
	cmp	THREAD_N_SPANS(%rcx), %esi
	jae	2f
	mov	THREAD_SPANS(%rcx), %rax
	mov	(%rax, %rsi, 8), %rsi
	mov	THREAD_OPEN(%rcx), %rax
	or	QUICK_SPAN(%rcx), %rax
	jnz	2f
	test	%rsi, %rsi
	jz	2f
	cmp	%rax, SPAN_QUIET(%rsi)
	je	2f
	cmp	%al, CONTROL_ENABLED(%rdx)
	je	2f
	lea	TARGET_SP + 8(%rsp), %rax
	mov	%rax, QUICK_FRAME(%rcx)
	mov	-8(%rax), %rax
	mov	%rax, QUICK_RETURN(%rcx)
	mov	SPAN_OUTCOMES(%rsi), %rax
	movb	$1, CELL_OPEN(%rax)
	mov	%rsi, QUICK_SPAN(%rcx)
	cmpb	$0, SPAN_FENCED(%rsi)
	jne	4f
	rdtsc
0:	join_halves
	mov	%rax, THREAD_LAST_TICKS(%rcx)
	check_heads 1f
	release
	depart	ret

4:	lfence
	rdtsc
	lfence
	jmp	0b
1:	mov	QUICK_SPAN(%rcx), %rsi
	movq	$0, QUICK_SPAN(%rcx)
	mov	SPAN_OUTCOMES(%rsi), %rax
	movb	$0, CELL_OPEN(%rax)
2:	release
3:	depart	jmp enter_general
end enter_open

/* Reads the clock into %rax, as ticks since the opening. The mode is 1 with fences, else 0. */
.macro	time_span mode
	.if	\mode
	lfence
	.endif
	rdtsc
	join_halves
	check_heads .Lgeneral
	sub	THREAD_LAST_TICKS(%rcx), %rax
	mov	%rax, QUICK_TICKS(%rcx)

	/* The key: quick.c says how. */
	mov	%rax, %rdx
	or	$QUIET_EXACT - 1, %rdx
	bsr	%rdx, %rdx
	mov	%rcx, %rsi
	lea	1 - QUIET_BITS(%rdx), %ecx
	mov	%rax, %rdx
	shr	%cl, %rdx
	shl	$QUIET_BITS, %ecx
	lea	\mode * QUIET_FENCED(%rdx, %rcx), %edx
	mov	%rsi, %rcx

	mov	QUICK_SPAN(%rcx), %rsi
	.if	\mode
	decb	SPAN_FENCED(%rsi)
	.endif
	cmp	QUICK_SHORT + 8 * \mode(%rcx), %rax
	jbe	.Lcount
	movb	$FENCED_SPANS, SPAN_FENCED(%rsi)
.endm

function enter_close
	arrive	.Lnot_ready
	mov	QUICK_SPAN(%rcx), %rsi
	test	%rsi, %rsi
	jz	.Lnot_quick
	lea	TARGET_SP + 8(%rsp), %rax
	cmp	%rax, QUICK_FRAME(%rcx)
	jne	.Lgeneral
	mov	-8(%rax), %rax
	cmp	%rax, QUICK_RETURN(%rcx)
	jne	.Lgeneral
	cmpb	$0, SPAN_FENCED(%rsi)
	jne	.Lfenced
	time_span 0
.Lcount:
	save	%rdi
	mov	SPAN_OUTCOMES(%rsi), %rdi
	movb	$0, CELL_OPEN(%rdi)
	mov	SPAN_QUIET(%rsi), %rsi
	movzbl	%dl, %edi
	mov	(%rsi, %rdi, 8), %rsi
	restore	%rdi
	cmp	%rdx, CELL_KEY(%rsi)
	jne	.Lmissed
	add	%rax, CELL_SUM(%rsi)
	incq	CELL_COUNT(%rsi)
	cmp	CELL_MIN(%rsi), %rax
	jb	.Lshortest
	cmp	CELL_MAX(%rsi), %rax
	ja	.Llongest
.Lcounted:
	movq	$0, QUICK_SPAN(%rcx)
.Ldone:
	release
	depart	ret

.Lfenced:
	time_span 1
	jmp	.Lcount
.Lshortest:
	mov	%rax, CELL_MIN(%rsi)
	jmp	.Lcounted
.Llongest:
	mov	%rax, CELL_MAX(%rsi)
	jmp	.Lcounted
.Lnot_quick:
	cmpq	$0, THREAD_OPEN(%rcx)
	je	.Ldone			/* an exit that other functions share */
.Lgeneral:
	release
.Lnot_ready:
	depart	jmp enter_general
.Lmissed:
	mov	%rdx, QUICK_KEY(%rcx)
	depart	jmp enter_missed
end enter_close

function enter_missed
	called_by_trampoline
	save_registers TRAMPOLINE_BYTES
	call	quick_missed
	restore_registers
	ret
end enter_missed

/* An empty function as it would be patched, with site 0. */
function empty_function
	probe	open_entry
	jmp	1f
	.p2align 4
1:	jmp	2f
	.p2align 4
2:	probe	close_entry
	ret
end empty_function

	.section .data.rel.ro, "aw"
	.p2align 3
open_entry:
	.quad	enter_open
close_entry:
	.quad	enter_close

	.section .note.GNU-stack, "", @progbits
