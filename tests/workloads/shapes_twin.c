/* Linked with shapes.c, which has a static function of the same name. */
#include "workload.h"

GATED static void twin(void)
{
	take_faults(1);
}

void call_other_twin(void)
{
	twin();
}
