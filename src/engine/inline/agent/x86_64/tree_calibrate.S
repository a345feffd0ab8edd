/* Loops that tree_dispatch.c times, translated and as they are. Each takes a number of steps. */
#include "entry.inc"

	.text

/* Without some work beside it, a call would take as long as the processor's branches alone. */
.macro	some_work
	.rept	2
	imul	%rsi, %rsi
	.endr
.endm

function calibration_calls
1:	call	calibration_leaf
	some_work
	dec	%edi
	jnz	1b
	ret
end calibration_calls

/* A call that reaches its function by a jump, as through a pointer, has to search for its node. */
function calibration_searches
1:	call	2f
	some_work
	dec	%edi
	jnz	1b
	ret
2:	jz	calibration_leaf
	jnz	calibration_leaf
end calibration_searches

function calibration_jumps
	lea	2f(%rip), %r8
1:	jmp	*%r8
2:	some_work
	dec	%edi
	jnz	1b
	ret
end calibration_jumps

function calibration_leaf
	some_work
	ret
end calibration_leaf

	.globl	calibration_end
	.hidden	calibration_end
calibration_end:

	.section .note.GNU-stack, "", @progbits
