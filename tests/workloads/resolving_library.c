/* A library whose IFUNC resolver calls resolving() once, while the loader is still relocating it.
 */
#include "workload.h"

GATED static void resolving(void)
{
	BARRIER();
}

static void chosen(void)
{
}

static __attribute__((used)) void (*resolve(void))(void)
{
	resolving();
	return chosen;
}

static void dispatched(void) __attribute__((ifunc("resolve")));
void (*const dispatcher)(void) = dispatched;
