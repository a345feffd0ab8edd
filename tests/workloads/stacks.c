/*
 * Page faults and CPU time at the end of known stacks. main > outer > middle > leaf takes `faults`
 * faults in code inlined into leaf; the other parameters each add one awkward kind of frame.
 */
#include "workload.h"

#include <alloca.h>
#include <stdint.h>

#define PAGES 64

char table[PAGES * 65536];
static long faults;

static inline __attribute__((always_inline)) void poke(void)
{
	take_faults(faults);
}

GATED void leaf(void)
{
	poke();
}

/* Its frame can be found only through an expression. */
GATED void middle(long size)
{
	volatile char aligned[64] __attribute__((aligned(64)));
	volatile char *variable = alloca(size);

	aligned[0] = variable[0] = 1;
	leaf();
	aligned[1] = aligned[0];
}

GATED void outer(void)
{
	middle(100);
	BARRIER();
}

GATED void recurse(long depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		leaf();
	BARRIER();
}

GATED void handler(int number)
{
	leaf();
	BARRIER();
}

GATED void signalled(void)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	BARRIER();
}

/* Spends its time in the PLT, libc and the vDSO. */
GATED void ask_time(long long time_ns)
{
	long long end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + time_ns;

	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		for (int i = 0; i < 1000; i++)
			clock_ns(CLOCK_MONOTONIC);
}

GATED void fill_table(void)
{
	madvise((char *)((uintptr_t)table & ~(uintptr_t)4095), sizeof(table),
		MADV_NOHUGEPAGE); /* NOLINT */
	for (size_t page = 1; page < PAGES; page++)
		((volatile char *)table)[page * 65536] = 1;
}

int main(int argc, char **argv)
{
	faults = parameter(argv, "faults", 100);
	if (parameter(argv, "depth", 0))
		recurse(parameter(argv, "depth", 0));
	else if (parameter(argv, "signal", 0))
		signalled();
	else if (parameter(argv, "time_ms", 0))
		ask_time(parameter(argv, "time_ms", 0) * 1000000);
	else if (parameter(argv, "table", 0))
		fill_table();
	else
		outer();
	if (parameter(argv, "wait", 0))
		announce_and_wait("ran");
	return 0;
}
