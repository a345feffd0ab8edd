#include "engine/kernel/system_calls.h"

#include "engine/kernel/links.h"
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

uint32_t *kernel_system_call_slot(struct board *board, const char *tracepoint)
{
	bool exits = g_str_has_prefix(tracepoint, "syscalls:sys_exit_");
	const char *name =
		tracepoint + strlen(exits ? "syscalls:sys_exit_" : "syscalls:sys_enter_");

	for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
		if (g_str_equal(calls[i].name, name) && calls[i].number < MAX_SYSTEM_CALLS)
			return &board->system_call_sites[exits][calls[i].number];
	return NULL;
}

struct gp_error *kernel_attach_system_calls(const struct kernel_programs *programs, GArray *fds)
{
	static const char *const sides[] = { "sys_enter", "sys_exit" };

	for (size_t side = 0; side < G_N_ELEMENTS(sides); side++) {
		g_autoptr(gp_tracepoint) tracepoint = NULL;

		GP_TRY(gp_tracepoint_open("raw_syscalls", sides[side], &tracepoint));
		GP_TRY(kernel_attach_tracepoint(programs, programs->bpf->progs.on_system_call,
						tracepoint->id, side, fds));
	}
	return NULL;
}
