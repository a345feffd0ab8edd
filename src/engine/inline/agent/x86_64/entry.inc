/* The macros of entry.S. */

/* The red zone, the site and the return address. */
#define TRAMPOLINE_BYTES 144
/* struct hit, up to `resume`. */
#define HIT_BYTES 144
#define HIT_FLAGS 128
#define HIT_STACK_TOP 136
/* In struct thread: probe.c checks it. */
#define THREAD_UNFENCED 16

#define DW_CFA_val_expression 0x16
#define DW_OP_deref 0x06
#define DW_OP_const1u 0x08
#define DW_OP_dup 0x12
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

/*
 * Leaves in %ecx and %rdx the thread's id and its entry in thread_table (see task.h), or zeroes. The
 * fence that ends a stretch comes as early as it can, so that little of the probe runs beside the
 * target.
 */
.macro	find_thread
	mov	tid_offset(%rip), %rcx
	xor	%edx, %edx
	test	%rcx, %rcx
	jz	1f
	mov	%fs:(%rcx), %ecx
	lea	thread_table(%rip), %rax
	movzwl	%cx, %edx
	mov	(%rax, %rdx, 8), %rdx
	test	%rdx, %rdx
	jz	1f
	cmpb	$0, THREAD_UNFENCED(%rdx)
	jne	1f
	lfence
1:
.endm

/* All but %rax, %rdx, %rcx and the stack pointer. */
.macro	save_other_registers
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
.endm

/* Builds a struct hit, and finds the thread. `above` is how far the target's stack pointer is. */
.macro	save_registers above
	lea	-HIT_BYTES(%rsp), %rsp
	.cfi_adjust_cfa_offset HIT_BYTES
	mov	%rax, 0(%rsp)
	mov	%rdx, 8(%rsp)
	mov	%rcx, 16(%rsp)
	lahf				/* pushf and popf take ten times as long */
	seto	%al
	mov	%eax, HIT_FLAGS(%rsp)
	find_thread
	save_other_registers
	movq	$0, HIT_STACK_TOP(%rsp)
	lea	HIT_BYTES + \above(%rsp), %rax
	mov	%rax, 56(%rsp)
	mov	%rsp, %rdi
.endm

.macro	restore_registers
	mov	HIT_FLAGS(%rsp), %eax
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

/* What a trampoline has for a probe, with site 0. */
.macro	probe entry
.Lhome\@:
	lea	-128(%rsp), %rsp
	.cfi_adjust_cfa_offset 128
	push	$0
	.cfi_adjust_cfa_offset 8
	call	*\entry(%rip)
.Lback\@:
	.byte	0x0f, 0x1f, 0x80
	.long	.Lhome\@ - .Lback\@
	lea	136(%rsp), %rsp
	.cfi_adjust_cfa_offset -136
.endm

/* For calibration: work that mostly waits for results, and work that keeps the front end full. */
.macro	waiting_work
	.rept	20
	imul	%rsi, %rsi
	.endr
.endm

.macro	dense_work
	.rept	20
	add	%rdi, %rax
	nop
	add	%rdi, %rcx
	nop
	.endr
.endm

.macro	no_work
.endm
