/* Calls early_too() from an IFUNC resolver, from .preinit_array and from main. */
#include "workload.h"

static volatile int calls;

GATED void early_too(void)
{
	calls++;
}

static void chosen(void)
{
}

static __attribute__((used)) void (*resolve(void))(void)
{
	early_too();
	return chosen;
}

void dispatched(void) __attribute__((ifunc("resolve")));
static void (*const first)(void) __attribute__((used, section(".preinit_array"))) = early_too;

int main(void)
{
	dispatched();
	early_too();
	printf("%d\n", calls);
	return 0;
}
