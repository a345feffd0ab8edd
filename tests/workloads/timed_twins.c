/*
 * Calls work(), a chain of `steps` multiplications, from parent(), and by turns twins of both that
 * have no probes. Prints the nanoseconds of CPU time that a call took in each: the twin's is the
 * true time of work() in this very run, however the machine's speed drifts.
 */
#include "workload.h"

enum {
	CALLS_OF_PARENT = 1000
};

#define TWINS(work, parent)                                                                        \
	GATED unsigned long work(unsigned long value, int steps)                                   \
	{                                                                                          \
		while (steps--) {                                                                  \
			value = value * value + 1;                                                 \
			__asm__ volatile("" : "+r"(value));                                        \
		}                                                                                  \
		return value;                                                                      \
	}                                                                                          \
	GATED unsigned long parent(unsigned long value, int steps)                                 \
	{                                                                                          \
		for (int i = 0; i < CALLS_OF_PARENT; i++)                                          \
			value = work(value, steps);                                                \
		return value;                                                                      \
	}

TWINS(work, parent)
TWINS(twin_work, twin_parent)

int main(int argc, char **argv)
{
	long turns = parameter(argv, "calls", 100000) / CALLS_OF_PARENT;
	int steps = (int)parameter(argv, "steps", 25);
	long long bare_ns = 0, probed_ns = 0, reading_ns = 0;
	unsigned long value = argc;

	for (long turn = 0; turn < turns; turn++) {
		long long before = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		long long start = clock_ns(CLOCK_THREAD_CPUTIME_ID), middle;

		value = twin_parent(value, steps);
		middle = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		value = parent(value, steps);
		probed_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - middle;
		bare_ns += middle - start;
		reading_ns += start - before;
	}
	printf("%.2f ns bare, %.2f ns probed\n",
	       (double)(bare_ns - reading_ns) / (double)(turns * CALLS_OF_PARENT),
	       (double)(probed_ns - reading_ns) / (double)(turns * CALLS_OF_PARENT));
	return value == 0;
}
