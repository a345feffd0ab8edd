/* The x86-64 rewriter's table of operations, and its clock: the time stamp counter. */
#include "arch/x86_64/rewriter/emit.h"
#include "arch/x86_64/rewriter/system_calls.h"

#include <cpuid.h>
#include <string.h>
#include <sys/prctl.h>
#include <x86intrin.h>

#define CPUID_POWER 0x80000007
#define INVARIANT_TSC (1U << 8)

static uint64_t read_ticks(void)
{
	return __rdtsc();
}

/* A hypervisor may hide the flag, and the kernel still find the counter sound. */
static bool has_steady_ticks(void)
{
	g_autofree char *sources = NULL;
	unsigned unused, flags = 0;
	int mode = PR_TSC_ENABLE;

	prctl(PR_GET_TSC, &mode);
	if (mode != PR_TSC_ENABLE)
		return false;
	__get_cpuid(CPUID_POWER, &unused, &unused, &unused, &flags);
	g_file_get_contents("/sys/devices/system/clocksource/clocksource0/available_clocksource",
			    &sources, NULL, NULL);
	return sources ? strstr(sources, "tsc ") != NULL : flags & INVARIANT_TSC;
}

const struct gp_rewriter gp_rewriter = {
	.isa = &gp_isa_x86_64,
	.layout_new = gp_layout_new,
	.layout_free = gp_layout_free,
	.solve = gp_layout_solve,
	.emit = gp_layout_emit,
	.emit_at_return = gp_emit_at_return,
	.find_system_calls = gp_find_system_calls,
	.read_ticks = read_ticks,
	.has_steady_ticks = has_steady_ticks,
};
