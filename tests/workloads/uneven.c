/*
 * One call of handle() in 100 is slow. With more=N, lookup() then calls compare() N times and not
 * twice. With doze_us=N, its one call of flush() sleeps. With EXTRA defined, every compare() runs
 * that many more instructions.
 */
#include "workload.h"

#ifndef EXTRA
#define EXTRA 0
#endif
#define TEXT_OF(number) #number
#define NOPS(count) __asm__ volatile(".rept " TEXT_OF(count) "; nop; .endr")

static long more, doze_us;
static volatile long sink;

GATED void compare(void)
{
	for (int i = 0; i < 1000; i++)
		sink = sink + i;
	NOPS(EXTRA);
}

GATED void lookup(long probes)
{
	for (long i = 0; i < probes; i++)
		compare();
	BARRIER();
}

GATED void flush(long wait_us)
{
	if (wait_us)
		usleep(wait_us);
	BARRIER();
}

GATED void handle(long number)
{
	int is_slow = number % 100 == 7;

	lookup(is_slow ? more : 2);
	flush(is_slow ? doze_us : 0);
	BARRIER();
}

int main(int argc, char **argv)
{
	long spans = parameter(argv, "spans", 300);

	more = parameter(argv, "more", 2);
	doze_us = parameter(argv, "doze_us", 0);
	for (long i = 0; i < spans; i++)
		handle(i);
	return 0;
}
