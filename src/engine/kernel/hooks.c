/* Points in the kernel, and the programs that run whatever the gates: scheduler and interrupts. */
#include "engine/kernel/kernel.h"
#include "pmu/tracefs.h"

#define POOL_TICK_NS 1000000

/* x86 raises these by vector, and never through irq_handler_entry. A kernel has only some. */
static const char *const vectors[] = {
	"local_timer", "reschedule",	   "call_function",	  "call_function_single",
	"irq_work",    "x86_platform_ipi", "thermal_apic",	  "threshold_apic",
	"error_apic",  "spurious_apic",	   "deferred_error_apic",
};

static struct gp_error *attach_contexts(struct kernel *kernel)
{
	const struct gates_bpf *bpf = kernel->bpf;

	/* Exits first: an entry whose exit went unseen would leave the CPU inside for good. */
	GP_TRY(kernel_attach_raw(bpf->progs.on_softirq_exit, "softirq_exit", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_softirq_entry, "softirq_entry", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_hardirq_exit, "irq_handler_exit", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_line_entry, "irq_handler_entry", kernel->fds));
	for (size_t i = 0; i < G_N_ELEMENTS(vectors); i++) {
		g_autofree char *entry = g_strconcat(vectors[i], "_entry", NULL);
		g_autofree char *exit = g_strconcat(vectors[i], "_exit", NULL);
		g_autoptr(gp_error) absent =
			kernel_attach_raw(bpf->progs.on_hardirq_exit, exit, kernel->fds);

		if (absent && gp_error_code(absent) != GP_ERROR_NOT_FOUND)
			return g_steal_pointer(&absent);
		if (!absent)
			GP_TRY(kernel_attach_raw(bpf->progs.on_vector_entry, entry, kernel->fds));
	}
	return NULL;
}

static struct gp_error *attach_on_each_cpu(struct kernel *kernel, struct bpf_program *program,
					   struct perf_event_attr attr, uint64_t cookie)
{
	const GArray *cpus = kernel->plan->target.cpus;

	for (unsigned i = 0; i < cpus->len; i++)
		GP_TRY(kernel_attach_event(program, attr, -1, g_array_index(cpus, int, i), cookie,
					   kernel->fds));
	return NULL;
}

struct gp_error *kernel_attach_scheduler(struct kernel *kernel)
{
	const struct config *config = &kernel->config;
	const struct gates_bpf *bpf = kernel->bpf;
	struct perf_event_attr tick = { .type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_CPU_CLOCK,
					.sample_period = POOL_TICK_NS };

	GP_TRY(kernel_attach_raw(bpf->progs.on_switch, "sched_switch", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_fork, "sched_process_fork", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_task, "sched_process_exec", kernel->fds));
	GP_TRY(kernel_attach_raw(bpf->progs.on_task, "sched_process_exit", kernel->fds));
	/* Only recent kernels have this tracepoint. */
	gp_error_free(kernel_attach_raw(bpf->progs.on_task, "sched_exit_tp", kernel->fds));
	if (config->cgroup)
		GP_TRY(kernel_attach_raw(bpf->progs.on_task, "cgroup_attach_task", kernel->fds));
	if (config->n_contexts > 1)
		GP_TRY(attach_contexts(kernel));
	if (config->shared_scopes &&
	    (config->counters & ~config->occurrences || config->n_contexts > 1))
		GP_TRY(attach_on_each_cpu(kernel, bpf->progs.on_tick, tick, 0));
	return NULL;
}

static uint64_t id_of(const struct gp_event *tracepoint)
{
	return gp_event_part(tracepoint, 0)->attr.config;
}

/* A program attaches to a tracepoint only once, so all its uses share one site. */
static struct draft *tracepoint_draft(struct kernel *kernel, uint64_t id)
{
	struct draft *draft = g_hash_table_lookup(kernel->tracepoints, GUINT_TO_POINTER(id));

	if (!draft) {
		draft = kernel_draft_new(TRAP_TRACEPOINT);
		g_hash_table_insert(kernel->tracepoints, GUINT_TO_POINTER(id), draft);
	}
	return draft;
}

static struct gp_error *attach_tracepoint(struct kernel *kernel, uint64_t id, struct draft *draft)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT, .config = id };

	if (draft->attached)
		return NULL;
	draft->attached = true;
	GP_TRY(kernel_commit(kernel, draft));
	/* An event on one CPU runs the program on all. */
	return kernel_attach_event(kernel->bpf->progs.on_tracepoint, attr, -1,
				   g_array_index(kernel->plan->target.cpus, int, 0), draft->id,
				   kernel->fds);
}

struct gp_error *kernel_calibrate_on(struct kernel *kernel, const char *system, const char *name)
{
	g_autoptr(gp_tracepoint) tracepoint = NULL;
	struct draft *draft;

	GP_TRY(gp_tracepoint_open(system, name, &tracepoint));
	draft = tracepoint_draft(kernel, tracepoint->id);
	draft->site.step = STEP_CALIBRATE;
	return attach_tracepoint(kernel, tracepoint->id, draft);
}

/*
 * The column that counts the same occurrences as `trigger`, or 0. The trigger's program runs before
 * that counter rises, and event:EVENT@N fires after the Nth.
 */
static unsigned column_counting(const struct kernel *kernel, const struct gp_event *trigger)
{
	const struct perf_event_attr *fired = &gp_event_part(trigger, 0)->attr;

	for (unsigned i = 0; i < kernel->plan->events->len; i++) {
		const struct gp_event *event = kernel_event(kernel, i);
		const struct perf_event_attr *counted;

		if (kernel->column_of[i] < COLUMN_COUNTERS || event->kind == GP_EVENT_CORE ||
		    event->filter)
			continue;
		counted = &gp_event_part(event, 0)->attr;
		if (counted->type == fired->type && counted->config == fired->config &&
		    counted->config1 == fired->config1 &&
		    counted->exclude_user <= fired->exclude_user &&
		    counted->exclude_kernel <= fired->exclude_kernel)
			return kernel->column_of[i];
	}
	return 0;
}

bool kernel_overflows(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CORE || event->kind == GP_EVENT_CLOCK;
}

/* rt_sigreturn forgets its own number, so only the tracepoint of all calls sees it return. */
static uint64_t exit_of(const struct gp_hook *system_call)
{
	g_autoptr(gp_tracepoint) any = NULL;

	if (g_str_has_suffix(system_call->end_event->tracepoint, "sigreturn"))
		gp_error_free(gp_tracepoint_open("raw_syscalls", "sys_exit", &any));
	return any ? any->id : id_of(system_call->end_event);
}

static void draft_tracepoint(struct kernel *kernel, const struct gp_hook *hook)
{
	struct draft *draft = tracepoint_draft(kernel, id_of(hook->event));

	draft->site.system_call = strstr(hook->event->tracepoint, "syscalls:") != NULL;
	if (hook->effect == GP_EFFECT_SPAN) {
		struct draft *exit = tracepoint_draft(kernel, exit_of(hook));

		exit->site.system_call = true;
		gp_actions_add_hook(kernel->plan, exit->actions, hook, true);
	}
	if (hook->point->kind == GP_POINT_EVENT)
		draft->site.own_column = column_counting(kernel, hook->event);
	gp_actions_add_hook(kernel->plan, draft->actions, hook, false);
}

struct gp_error *kernel_check_hooks(const struct gp_plan *plan)
{
	EACH_HOOK(hook, plan) {
		const struct gp_event *event = hook->event;

		if (event && (event->kind == GP_EVENT_DURATION || event->kind == GP_EVENT_UNCORE ||
			      event->kind == GP_EVENT_SAMPLER))
			return gp_error_new(GP_ERROR_UNSUPPORTED,
					    "use a software event, a tracepoint or a core counter",
					    "'%s' cannot fire a point", event->name);
		if (event && event->filter)
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, "use --if on its fields",
				"--filter does not apply to '%s', which is a point here",
				event->name);
	}
	return NULL;
}

struct gp_error *kernel_draft_hooks(struct kernel *kernel)
{
	EACH_HOOK(hook, kernel->plan) {
		if (hook->point->kind == GP_POINT_EVENT && hook->effect == GP_EFFECT_ON)
			TABLE_ITEM(kernel->gates, struct gate, hook->gate)->off_ticks_always = true;
		if (hook->point->kind == GP_POINT_WATCH)
			kernel_draft_watch(kernel, hook);
		else if (hook->event && hook->event->kind == GP_EVENT_TRACEPOINT)
			draft_tracepoint(kernel, hook);
	}
	return NULL;
}

/* Whether two hooks fire at the same moment, so that one site must put their actions in order. */
static bool coincide(const struct gp_hook *a, const struct gp_hook *b)
{
	const struct gp_point *p = a->point, *q = b->point;

	if (p->kind != q->kind || !g_str_equal(p->name, q->name))
		return false;
	return p->kind == GP_POINT_KERNEL ? p->offset == q->offset
					  : !kernel_overflows(a->event) || p->every == q->every;
}

static struct gp_error *attach_kprobes(struct kernel *kernel, const struct gp_hook *first)
{
	const struct gp_point *point = first->point;
	g_autoptr(GPtrArray) drafts =
		g_ptr_array_new_with_free_func((GDestroyNotify)kernel_draft_free);
	struct draft *entry = kernel_draft_new(TRAP_KPROBE),
		     *exit = kernel_draft_new(TRAP_KRETPROBE);

	g_ptr_array_add(drafts, entry);
	g_ptr_array_add(drafts, exit);
	EACH_HOOK(hook, kernel->plan) {
		if (!coincide(first, hook))
			continue;
		if (hook->effect == GP_EFFECT_SPAN)
			gp_actions_add_hook(kernel->plan, exit->actions, hook, true);
		gp_actions_add_hook(kernel->plan, (hook->point->is_return ? exit : entry)->actions,
				    hook, false);
	}
	if (exit->actions->len)
		entry->site.trap = TRAP_KPROBE_HIJACK;
	/* The probe attached last runs first, so the entry can see whether its return was caught.
	 */
	for (unsigned i = 0; i < drafts->len; i++) {
		struct draft *draft = g_ptr_array_index(drafts, i);

		if (!draft->actions->len)
			continue;
		GP_TRY(kernel_commit(kernel, draft));
		GP_TRY(kernel_attach_kprobe(kernel, point->name, point->offset, draft == exit,
					    draft->id, kernel->fds));
	}
	return NULL;
}

static struct gp_error *attach_counted_event(struct kernel *kernel, const struct gp_hook *first)
{
	struct perf_event_attr attr = gp_event_part(first->event, 0)->attr;
	struct draft *draft = kernel_draft_new(TRAP_TRACEPOINT);
	struct gp_error *error;

	EACH_HOOK(hook, kernel->plan)
		if (coincide(first, hook))
			gp_actions_add_hook(kernel->plan, draft->actions, hook, false);
	draft->site.own_column = column_counting(kernel, first->event);
	attr.freq = 0;
	attr.sample_period = kernel_overflows(first->event) ? first->point->every : 1;
	error = kernel_commit(kernel, draft);
	if (!error)
		error = attach_on_each_cpu(kernel, kernel->bpf->progs.on_event, attr, draft->id);
	kernel_draft_free(draft);
	return error ? gp_error_prefix(error, "%s", first->point->text) : NULL;
}

static bool is_first_of_its_site(const struct gp_plan *plan, const struct gp_hook *this)
{
	EACH_HOOK(hook, plan)
		if (hook < this && coincide(this, hook))
			return false;
	return true;
}

struct gp_error *kernel_attach_hooks(struct kernel *kernel)
{
	GHashTableIter tracepoints;
	void *id, *draft;

	if (kernel_dispatches_system_calls(kernel->plan))
		GP_TRY(kernel_attach_system_calls(kernel));
	g_hash_table_iter_init(&tracepoints, kernel->tracepoints);
	while (g_hash_table_iter_next(&tracepoints, &id, &draft))
		GP_TRY(attach_tracepoint(kernel, GPOINTER_TO_UINT(id), draft));
	EACH_HOOK(hook, kernel->plan) {
		bool in_code = hook->point->kind == GP_POINT_KERNEL;

		if (!in_code && (!hook->event || hook->event->kind == GP_EVENT_TRACEPOINT))
			continue;
		if (is_first_of_its_site(kernel->plan, hook))
			GP_TRY(in_code ? attach_kprobes(kernel, hook)
				       : attach_counted_event(kernel, hook));
	}
	return NULL;
}
