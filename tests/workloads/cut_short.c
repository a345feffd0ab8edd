/* Of ten attempts, every other runs NOPS instructions and leaves by longjmp(). main() then exits.
 */
#include "workload.h"

#include <setjmp.h>

#ifndef NOPS
#define NOPS 1
#endif

static jmp_buf landing;

GATED void fail(void)
{
	__asm__ volatile(".rept %c0; nop; .endr" : : "i"(NOPS));
	_longjmp(landing, 1);
}

GATED void attempt(int number)
{
	if (number & 1)
		fail();
	BARRIER();
}

int main(void)
{
	for (volatile int i = 0; i < 10; i++)
		if (!_setjmp(landing))
			attempt(i);
	exit(0);
}
