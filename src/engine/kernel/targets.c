#include "engine/kernel/targets.h"

#include "linux/proc.h"

#include "base/array.h"

#include <bpf/bpf.h>
#include <errno.h>

struct gp_error *kernel_add_target(const struct kernel_programs *programs, pid_t id, bool counting)
{
	struct target target = { .counting = counting };

	if (bpf_map_update_elem(bpf_map__fd(programs->bpf->maps.targets), &id, &target, BPF_ANY))
		return gp_error_errno(errno, NULL, "cannot follow thread %d", id);
	return NULL;
}

struct gp_error *kernel_add_process(const struct kernel_programs *programs, pid_t pid)
{
	g_autoptr(GArray) threads = programs->config.by_tid ? gp_proc_threads(pid) : NULL;

	if (!threads)
		return kernel_add_target(programs, pid, true);
	GP_EACH(pid_t, tid, threads)
		GP_TRY(kernel_add_target(programs, *tid, true));
	return NULL;
}

void kernel_end_pool(const struct kernel_programs *programs, unsigned gates, pid_t pid)
{
	struct pool_key pool = { GP_SCOPE_PROCESS, pid };

	for (unsigned i = 0; i < gates; i++) {
		struct span_key span = { pid, i | SHARED_SPAN };

		if (kernel_gate(programs, i)->scope != GP_SCOPE_PROCESS)
			continue;
		kernel_command(programs, COMMAND_CUT_SHARED, pid, i);
		bpf_map_delete_elem(bpf_map__fd(programs->bpf->maps.spans), &span);
	}
	bpf_map_delete_elem(bpf_map__fd(programs->bpf->maps.pools), &pool);
}

void kernel_cut_parked(const struct kernel_programs *programs, pid_t pid)
{
	int map = bpf_map__fd(programs->bpf->maps.coroutines);
	g_autoptr(GArray) keys = GP_ARRAY_OF(struct coroutine_key);
	struct coroutine_key key;

	/* The walk starts over whenever its key is resumed meanwhile, so it is bounded. */
	for (unsigned n = 0; programs->config.coroutines && n < 2 * GP_MAX_PARKED &&
			     !bpf_map_get_next_key(map, n ? &key : NULL, &key);
	     n++)
		if (!pid || PROGRAM_PID(key.program) == (uint32_t)pid)
			g_array_append_val(keys, key);
	GP_EACH(const struct coroutine_key, each, keys) {
		struct span_key span;

		if (bpf_map_lookup_and_delete_elem(map, each, &span))
			continue;
		for (unsigned i = 0; i < MAX_OPEN_SPANS && span.gate != NO_GATE; i++)
			span.gate =
				kernel_command(programs, COMMAND_CUT_PARKED, span.owner, span.gate);
	}
}

bool kernel_is_target(const struct kernel_programs *programs, pid_t id)
{
	struct target target;

	return bpf_map_lookup_elem(bpf_map__fd(programs->bpf->maps.targets), &id, &target) == 0;
}
