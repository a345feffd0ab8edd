#include "engine/kernel/scheduler.h"

#include "engine/kernel/links.h"

#define POOL_TICK_NS 1000000

/* x86 raises these by vector, and never through irq_handler_entry. A kernel has only some. */
static const char *const vectors[] = {
	"local_timer", "reschedule",	   "call_function",	  "call_function_single",
	"irq_work",    "x86_platform_ipi", "thermal_apic",	  "threshold_apic",
	"error_apic",  "spurious_apic",	   "deferred_error_apic",
};

static struct gp_error *attach_contexts(const struct kernel_programs *programs, GArray *fds)
{
	const struct gates_bpf *bpf = programs->bpf;

	/* Exits first: an entry whose exit went unseen would leave the CPU inside for good. */
	GP_TRY(kernel_attach_raw(bpf->progs.on_softirq_exit, "softirq_exit", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_softirq_entry, "softirq_entry", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_hardirq_exit, "irq_handler_exit", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_line_entry, "irq_handler_entry", fds));
	for (size_t i = 0; i < G_N_ELEMENTS(vectors); i++) {
		g_autofree char *entry = g_strconcat(vectors[i], "_entry", NULL);
		g_autofree char *exit = g_strconcat(vectors[i], "_exit", NULL);
		g_autoptr(gp_error) absent =
			kernel_attach_raw(bpf->progs.on_hardirq_exit, exit, fds);

		if (absent && gp_error_code(absent) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&absent);
		if (!absent)
			GP_TRY(kernel_attach_raw(bpf->progs.on_vector_entry, entry, fds));
	}
	return NULL;
}

struct gp_error *kernel_attach_scheduler(const struct kernel_programs *programs, GArray *fds)
{
	const struct config *config = &programs->config;
	const struct gates_bpf *bpf = programs->bpf;
	struct perf_event_attr tick = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_CPU_CLOCK,
					.sample_period = POOL_TICK_NS };

	GP_TRY(kernel_attach_raw(bpf->progs.on_switch, "sched_switch", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_fork, "sched_process_fork", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_task, "sched_process_exec", fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_task, "sched_process_exit", fds));
	/* Only recent kernels have this tracepoint. */
	gp_error_free(kernel_attach_raw(bpf->progs.on_task, "sched_exit_tp", fds));
#ifdef __x86_64__
	if (programs->plan->probes_code)
		gp_error_free(kernel_attach_raw(bpf->progs.on_mapping_change, "ma_write", fds));
#endif
	if (config->cgroup)
		GP_TRY(kernel_attach_raw(bpf->progs.on_task, "cgroup_attach_task", fds));
	if (config->n_contexts > 1)
		GP_TRY(attach_contexts(programs, fds));
	if (config->shared_scopes &&
	    (config->counters & ~config->occurrences || config->n_contexts > 1))
		GP_TRY(kernel_attach_on_cpus(programs, bpf->progs.on_tick, tick, 0, fds));
	return NULL;
}
