/* nap() sleeps once and work() uses the CPU, each for `us` microseconds; so does main, between. */
#include "workload.h"

GATED void nap(long us)
{
	struct timespec length = { .tv_nsec = us * 1000 };

	nanosleep(&length, NULL);
	BARRIER();
}

GATED void work(long us)
{
	burn_cpu(us * 1000);
}

int main(int argc, char **argv)
{
	long us = parameter(argv, "us", 2000);

	for (long i = parameter(argv, "calls", 20); i > 0; i--) {
		usleep(1000);
		nap(us);
		burn_cpu(us * 1000);
		work(us);
	}
	return 0;
}
