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
	for (int i = 0; i < 100; i++) {
		twin(500000);
		twin(500000L);
	}
}
