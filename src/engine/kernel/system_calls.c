/*
 * Gates on many system calls at once. Each call has two tracepoints of its own, but they detach one
 * after another, which for all would take most of a minute. So the two that every call passes serve
 * instead, and a table by number leads to each call's site.
 */
#include "engine/kernel/kernel.h"
#include "pmu/tracefs.h"

#include <asm/unistd.h>

#define FEW_SYSTEM_CALLS 4

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
#define SYSTEM_CALL(name) { #name, __NR_##name },
#include "engine/kernel/system_call_names.h"
	/* Tracepoints go by the kernel's own names. */
	{ "newfstat", __NR_fstat },	 { "newuname", __NR_uname },
	{ "sendfile64", __NR_sendfile }, { "umount", __NR_umount2 },
#ifdef __NR_stat
	{ "newstat", __NR_stat },	 { "newlstat", __NR_lstat },
#endif
};

bool kernel_dispatches_system_calls(const struct gp_plan *plan)
{
	unsigned count = 0;

	EACH_HOOK(hook, plan)
		count += hook->point->kind == GP_POINT_SYSCALL;
	return count > FEW_SYSTEM_CALLS;
}

/* Where a tracepoint's site goes in the table; NULL for a call that is newer than our headers. */
static uint32_t *place_of(struct kernel *kernel, const char *tracepoint)
{
	bool exits = g_str_has_prefix(tracepoint, "syscalls:sys_exit_");
	const char *name =
		tracepoint + strlen(exits ? "syscalls:sys_exit_" : "syscalls:sys_enter_");

	for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
		if (g_str_equal(calls[i].name, name) && calls[i].number < MAX_SYSTEM_CALLS)
			return &kernel->board->system_call_sites[exits][calls[i].number];
	return NULL;
}

static struct gp_error *enter_in_table(struct kernel *kernel, const struct gp_event *event)
{
	uint32_t *place = event ? place_of(kernel, event->tracepoint) : NULL;
	struct draft *draft;

	if (!place)
		return NULL;
	draft = g_hash_table_lookup(kernel->tracepoints,
				    GUINT_TO_POINTER(gp_event_part(event, 0)->attr.config));
	if (!draft || draft->attached)
		return NULL;
	draft->attached = true;
	GP_TRY(kernel_commit(kernel, draft));
	*place = 1 + draft->id;
	return NULL;
}

struct gp_error *kernel_attach_system_calls(struct kernel *kernel)
{
	static const char *const sides[] = { "sys_enter", "sys_exit" };

	EACH_HOOK(hook, kernel->plan) {
		if (hook->point->kind != GP_POINT_SYSCALL)
			continue;
		GP_TRY(enter_in_table(kernel, hook->event));
		GP_TRY(enter_in_table(kernel, hook->end_event));
	}
	for (size_t side = 0; side < G_N_ELEMENTS(sides); side++) {
		struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT };
		g_autoptr(gp_tracepoint) tracepoint = NULL;

		GP_TRY(gp_tracepoint_open("raw_syscalls", sides[side], &tracepoint));
		attr.config = tracepoint->id;
		GP_TRY(kernel_attach_event(kernel->bpf->progs.on_system_call, attr, -1,
					   g_array_index(kernel->plan->target.cpus, int, 0), side,
					   kernel->fds));
	}
	return NULL;
}
