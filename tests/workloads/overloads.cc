// Two functions of one name, which take the same time.
#include "workload.h"

static volatile long sink;

GATED void twin(int turns)
{
	for (int i = 0; i < turns; i++)
		sink = sink + 1; // OF INT
}

GATED void twin(long turns)
{
	for (long i = 0; i < turns; i++)
		sink = sink + 2; // OF LONG
}

int main()
{
	// One after the other, since a short cycle could keep step with the samples.
	while (clock_ns(CLOCK_PROCESS_CPUTIME_ID) < 100000000)
		twin(500000);
	while (clock_ns(CLOCK_PROCESS_CPUTIME_ID) < 200000000)
		twin(500000L);
}
