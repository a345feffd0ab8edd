/* Functions whose instructions can be counted by eye, each called `calls` times. */
#include "workload.h"

#define FUNCTION(name, code)                                                                       \
	__asm__(".text\n.globl " #name "\n.type " #name ", %function\n.balign 16\n" #name ":\n"    \
		".cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ", . - " #name)

void three(void);
void loop(long rounds); /* 2 + 2 * rounds */
void outer(void);	/* 5 of its own, and three() twice */

#ifdef MODELLED
#include "retire.h"

GATED void some(long count)
{
	retire(count);
}

GATED void three(void)
{
	some(3);
	BARRIER();
}

GATED void loop(long rounds)
{
	/* A long loop is for a model that counts by time. */
	if (rounds < 1000000)
		some(2 + 2 * rounds);
	while (rounds--)
		BARRIER();
}

GATED void outer(void)
{
	some(5);
	three();
	three();
	BARRIER();
}
#else
FUNCTION(three, "nop; nop; ret");
#ifdef __x86_64__
FUNCTION(loop, "nop; 1: dec %rdi; jnz 1b; ret");
FUNCTION(outer, "push %rax; .cfi_adjust_cfa_offset 8; call three; call three;"
		"pop %rax; .cfi_adjust_cfa_offset -8; ret");
#else
FUNCTION(loop, "nop; 1: subs x0, x0, #1; b.ne 1b; ret");
FUNCTION(outer, "str x30, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_offset x30, -16;"
		"bl three; bl three; ldr x30, [sp], #16; .cfi_adjust_cfa_offset -16; ret");
#endif
#endif

int main(int argc, char **argv)
{
	long rounds = parameter(argv, "rounds", 1000);

	for (long i = parameter(argv, "calls", 20); i > 0; i--) {
		three();
		loop(rounds);
		outer();
	}
	return 0;
}
