#include "engine/kernel/targets.h"

#include "linux/proc.h"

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

bool kernel_is_target(const struct kernel_programs *programs, pid_t id)
{
	struct target target;

	return bpf_map_lookup_elem(bpf_map__fd(programs->bpf->maps.targets), &id, &target) == 0;
}
