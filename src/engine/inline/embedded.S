/* The agent's shared object, as bytes of the library. */
	.section .rodata
	.globl	gp_agent_start, gp_agent_end
	.hidden	gp_agent_start, gp_agent_end
gp_agent_start:
	.incbin	AGENT_FILE
gp_agent_end:

	.section .note.GNU-stack, "", @progbits
