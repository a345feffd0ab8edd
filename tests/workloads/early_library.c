/* A library whose constructor calls early() 3 times. */
#include "workload.h"

GATED void early(void)
{
	take_faults(5);
}

static __attribute__((constructor)) void construct(void)
{
	for (int i = 0; i < 3; i++)
		early();
}
