/* Inlined copies whose ends share an instruction with something else. */
#include "workload.h"

#define INLINED static inline __attribute__((always_inline))

static volatile long sink;

GATED void touch(long pages)
{
	take_faults(pages);
}

INLINED void step(void)
{
	touch(2);
	sink = 1;
}

INLINED void forward(long pages)
{
	touch(pages);
}

GATED void back_to_back(void)
{
	step();
	step();
	step();
	sink = 2;
}

/* What follows the copy is also reached without it. */
GATED void sometimes(long call)
{
	if (__builtin_expect(call & 1, 1))
		step();
	sink = 3;
}

/* The copy is one jump. */
GATED void lone(long pages)
{
	forward(pages);
}

int main(void)
{
	touch(1);
	for (long call = 0; call < 10; call++) {
		back_to_back();
		touch(0);
		sometimes(call);
		lone(0);
	}
	return 0;
}
