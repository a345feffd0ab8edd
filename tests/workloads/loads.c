/*
 * For the modelled PMU: near() loads from the level 2 cache in 40 cycles, and far() from memory in
 * 300, `each` times a call. With `skid`, IBS names an instruction of leaf(), which has returned.
 */
#include "retire.h"
#include "workload.h"

long near_data[8], far_data[8];
static long each;
static const void *skidded;

GATED void leaf(void)
{
	BARRIER();
}

GATED void near(void)
{
	retire_loads(each, near_data, 40, MODEL_L2, NULL);
}

GATED void far(void)
{
	volatile long frame[16] = { 0 };

	retire_loads(each + frame[0], far_data, 300, MODEL_DRAM, skidded);
}

GATED void both(void)
{
	near();
	far();
	BARRIER();
}

int main(int argc, char **argv)
{
	each = parameter(argv, "each", 10007);
	skidded = parameter(argv, "skid", 0) ? (const void *)leaf : NULL;
	for (long i = parameter(argv, "calls", 200); i > 0; i--) {
		both();
		/* The kernel throttles a sampler that takes too many samples between two ticks. */
		burn_cpu(200000);
	}
	return 0;
}
