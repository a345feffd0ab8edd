/*
 * Where Go's code meets the agent's. A trampoline (emit.c) calls in like this:
 *
 *	lea	-16(%rsp), %rsp		past a frame pointer that Go may keep there
 *	push	%rax
 *	mov	SLOT, %rax		where %fs has the running goroutine's descriptor
 *	push	$SITE
 *	call	*ENTRY(%rip)
 *	nopl	HOME(%rax)
 *	mov	8(%rsp), %rax
 *	lea	32(%rsp), %rsp
 *
 * A goroutine's stack may have only a few hundred bytes left, and no guard page. So the probe takes
 * 56 bytes of it, and runs on the thread's system stack, as a call into C would. That stack is idle
 * whenever a goroutine runs. A probe that is on it already, or on a signal stack, stays there.
 *
 * The runtime neither preempts a goroutine nor walks its stack while the program counter is outside
 * Go's code, so the stack cannot move under a probe. See ../preemption.c.
 */
#include "entry.inc"

/* The runtime's structures `g` and `m` have started like this since Go 1.5. */
#define G_STACK_LOW 0
#define G_STACK_HIGH 8
#define G_THREAD 48
#define G_SAVED_SP 56
#define G_SAVED_PC 64 /* 0 in the descriptor that signal handlers run with */
#define M_SYSTEM_G 0

/* What is on the target's stack. */
#define SAVED_RDX 0
#define SAVED_RCX 8
#define RESUME 16
#define SITE 24
#define SAVED_RAX 32
#define PROBE_BYTES 56

	.text

.macro	go_entry name, descriptor
function \name
	.cfi_undefined RETURN_COLUMN
	push	%rcx
	push	%rdx
	mov	\descriptor, %rcx
	lahf
	seto	%al
	test	%rcx, %rcx
	jz	3f
	cmp	G_STACK_LOW(%rcx), %rsp
	jb	3f
	cmp	G_STACK_HIGH(%rcx), %rsp
	jae	3f
	cmpq	$0, G_SAVED_PC(%rcx)
	je	3f
	mov	G_THREAD(%rcx), %rdx
	test	%rdx, %rdx
	jz	3f
	mov	M_SYSTEM_G(%rdx), %rdx
	cmp	%rdx, %rcx
	je	3f
	mov	G_SAVED_SP(%rdx), %rdx
	mov	G_STACK_HIGH(%rcx), %rcx
2:
	xchg	%rdx, %rsp
	push	%rdx
	push	RESUME(%rdx)
	lea	-HIT_BYTES(%rsp), %rsp
	mov	%eax, HIT_FLAGS(%rsp)
	mov	%rcx, HIT_STACK_TOP(%rsp)
	find_thread
	save_other_registers
	mov	HIT_BYTES + 8(%rsp), %rdi
	mov	SAVED_RAX(%rdi), %rax
	mov	%rax, 0(%rsp)
	mov	SAVED_RDX(%rdi), %rax
	mov	%rax, 8(%rsp)
	mov	SAVED_RCX(%rdi), %rax
	mov	%rax, 16(%rsp)
	lea	PROBE_BYTES(%rdi), %rax
	mov	%rax, 56(%rsp)
	mov	SITE(%rdi), %esi
	mov	%rsp, %rdi
	call	probe_fires
	/* The agent may have changed the number of a system call. */
	mov	HIT_BYTES + 8(%rsp), %rdi
	mov	0(%rsp), %rcx
	mov	%rcx, SAVED_RAX(%rdi)
	add	$RESUME, %rdi
	mov	%rdi, HIT_BYTES(%rsp)
	test	%al, %al
	jnz	1f
	.cfi_remember_state
	restore_registers
	mov	(%rsp), %rsp
	ret
	.cfi_restore_state
1:	restore_registers
	mov	(%rsp), %rsp
	lfence
	ret
3:
	mov	%rsp, %rdx
	xor	%ecx, %ecx
	jmp	2b
end \name
.endm

go_entry enter_go, %fs:(%rax)
go_entry enter_go_calibration, %rax

/*
 * For calibrate.c, as in entry.S. %r8 points at a made-up goroutine, whose thread is at OWN_M and
 * has its system stack a little below this one.
 */
#define OWN_M 72
#define OWN_SYSTEM_G 24 /* it shares the unused words of the goroutine, and has its own G_SAVED_SP */
#define OWN_BYTES 88

.macro	go_calibration_loop name, work
function \name
	.cfi_undefined RETURN_COLUMN
	sub	$OWN_BYTES, %rsp
	mov	%rsp, %r8
	movq	$0, G_STACK_LOW(%r8)
	mov	%r8, G_STACK_HIGH(%r8)
	mov	%r8, G_SAVED_PC(%r8)
	lea	OWN_M(%r8), %rax
	mov	%rax, G_THREAD(%r8)
	lea	OWN_SYSTEM_G(%r8), %rax
	mov	%rax, OWN_M + M_SYSTEM_G(%r8)
	lea	-2 * PROBE_BYTES(%r8), %rax
	mov	%rax, OWN_SYSTEM_G + G_SAVED_SP(%r8)
1:	lea	-16(%rsp), %rsp
	push	%rax
	mov	%r8, %rax
	push	$0
	call	*calibration_entry(%rip)
	.byte	0x0f, 0x1f, 0x80, 0, 0, 0, 0
	mov	8(%rsp), %rax
	lea	32(%rsp), %rsp
	jmp	2f
	.p2align 4
2:	\work
	dec	%edi
	jnz	1b
	add	$OWN_BYTES, %rsp
	ret
end \name
.endm

go_calibration_loop run_empty_go_probes, no_work
go_calibration_loop run_waiting_go_probes, waiting_work
go_calibration_loop run_dense_go_probes, dense_work

	.section .data.rel.ro, "aw"
	.p2align 3
calibration_entry:
	.quad	enter_go_calibration

	.section .note.GNU-stack, "", @progbits
