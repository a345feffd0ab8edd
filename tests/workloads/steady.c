/*
 * Each call of step() does `rounds` of arithmetic and takes `faults` page faults, times one more
 * than its MPI rank. With `wait`, it then stays until SIGUSR1.
 */
#include "workload.h"

/* Each round waits for the last, so a busy sibling thread hardly slows it. */
GATED void multiply(long rounds)
{
	unsigned long value = 1;

	for (long i = 0; i < rounds; i++) {
		value = value * 6364136223846793005UL + 1;
		__asm__ volatile("" : "+r"(value));
	}
}

GATED void step(long rounds, long faults)
{
	multiply(rounds);
	take_faults(faults);
	BARRIER();
}

/* As awkward a name as a symbol can have. */
GATED void awkward(long rounds) __asm__("\"</script><b>&\"");
GATED void awkward(long rounds)
{
	multiply(rounds);
	BARRIER();
}

int main(int argc, char **argv)
{
	const char *rank = getenv("OMPI_COMM_WORLD_RANK");
	long share = 1 + (rank ? strtol(rank, NULL, 10) : 0);
	long rounds = parameter(argv, "rounds", 0);
	long faults = parameter(argv, "faults", 0);
	long awkward_rounds = parameter(argv, "awkward", 0);
	long pause_us = parameter(argv, "pause_us", 0);

	take_faults(1);
	for (long i = parameter(argv, "calls", 100); i > 0; i--) {
		step(rounds, faults * share);
		if (awkward_rounds)
			awkward(awkward_rounds);
		if (pause_us)
			usleep(pause_us);
	}
	if (parameter(argv, "wait", 0))
		announce_and_wait("done");
	return 0;
}
