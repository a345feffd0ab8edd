/* A library for `family dlopen`. Its constructor runs before dlopen returns. */
#include "workload.h"

GATED void plugin_touch(void)
{
	take_faults(20);
}

GATED void plugin_start(void)
{
	take_faults(20);
}

__attribute__((constructor)) static void construct(void)
{
	plugin_start();
	BARRIER();
}
