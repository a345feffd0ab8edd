#include "engine/kernel/hooks.h"

#include "engine/kernel/links.h"
#include "engine/kernel/system_calls.h"
#include "pmu/tracefs.h"

struct kernel_hooks {
	const struct kernel_programs *programs;
	struct kernel_tables *tables;
	GArray *fds;
	GHashTable *
		tracepoints; /* id -> struct kernel_draft, which is committed once it is attached */
};

static uint64_t id_of(const struct gp_event *tracepoint)
{
	return gp_event_part(tracepoint, 0)->attr.config;
}

/* A program attaches to a tracepoint only once, so all its uses share one site. */
static struct kernel_draft *tracepoint_draft(struct kernel_hooks *hooks, uint64_t id)
{
	struct kernel_draft *draft = g_hash_table_lookup(hooks->tracepoints, GUINT_TO_POINTER(id));

	if (!draft) {
		draft = kernel_draft_new(TRAP_TRACEPOINT);
		g_hash_table_insert(hooks->tracepoints, GUINT_TO_POINTER(id), draft);
	}
	return draft;
}

static struct gp_error *attach_tracepoint(struct kernel_hooks *hooks, uint64_t id,
					  struct kernel_draft *draft)
{
	if (draft->id >= 0)
		return NULL;
	GP_TRY(kernel_commit(hooks->tables, draft));
	return kernel_attach_tracepoint(hooks->programs, hooks->programs->bpf->progs.on_tracepoint,
					id, draft->id, hooks->fds);
}

struct gp_error *kernel_calibrate_on(struct kernel_hooks *hooks, const char *system,
				     const char *name)
{
	g_autoptr(gp_tracepoint) tracepoint = NULL;
	struct kernel_draft *draft;

	GP_TRY(gp_tracepoint_open(system, name, &tracepoint));
	draft = tracepoint_draft(hooks, tracepoint->id);
	draft->site.step = STEP_CALIBRATE;
	return attach_tracepoint(hooks, tracepoint->id, draft);
}

/*
 * The column that counts the same occurrences as `trigger`, or 0. The trigger's program runs before
 * that counter rises, and event:EVENT@N fires after the Nth.
 */
static unsigned column_counting(const struct kernel_hooks *hooks, const struct gp_event *trigger)
{
	const struct perf_event_attr *fired = &gp_event_part(trigger, 0)->attr;

	for (unsigned i = 0; i < hooks->programs->plan->events->len; i++) {
		const struct gp_event *event = kernel_event(hooks->programs, i);
		const struct perf_event_attr *counted;

		if (hooks->programs->column_of[i] < COLUMN_COUNTERS ||
		    event->kind == GP_EVENT_CORE || event->filter)
			continue;
		counted = &gp_event_part(event, 0)->attr;
		if (counted->type == fired->type && counted->config == fired->config &&
		    counted->config1 == fired->config1 &&
		    counted->exclude_user <= fired->exclude_user &&
		    counted->exclude_kernel <= fired->exclude_kernel)
			return hooks->programs->column_of[i];
	}
	return 0;
}

/* rt_sigreturn forgets its own number, so only the tracepoint of all calls sees it return. */
static uint64_t exit_of(const struct gp_hook *system_call)
{
	g_autoptr(gp_tracepoint) any = NULL;

	if (g_str_has_suffix(system_call->end_event->tracepoint, "sigreturn"))
		gp_error_free(gp_tracepoint_open("raw_syscalls", "sys_exit", &any));
	return any ? any->id : id_of(system_call->end_event);
}

static void draft_tracepoint(struct kernel_hooks *hooks, const struct gp_hook *hook)
{
	struct kernel_draft *draft = tracepoint_draft(hooks, id_of(hook->event));

	draft->site.system_call = strstr(hook->event->tracepoint, "syscalls:") != NULL;
	if (hook->effect == GP_EFFECT_SPAN) {
		struct kernel_draft *exit = tracepoint_draft(hooks, exit_of(hook));

		exit->site.system_call = true;
		gp_actions_add_hook(hooks->programs->plan, exit->actions, hook, true);
	}
	if (hook->point->kind == GP_POINT_EVENT)
		draft->site.own_column = column_counting(hooks, hook->event);
	gp_actions_add_hook(hooks->programs->plan, draft->actions, hook, false);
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

struct kernel_hooks *kernel_hooks_new(const struct kernel_programs *programs,
				      struct kernel_tables *tables, GArray *fds)
{
	struct kernel_hooks *hooks = g_new(struct kernel_hooks, 1);

	*hooks = (struct kernel_hooks){ programs, tables, fds,
					g_hash_table_new_full(NULL, NULL, NULL,
							      (GDestroyNotify)kernel_draft_free) };
	EACH_HOOK(hook, programs->plan) {
		if (hook->point->kind == GP_POINT_EVENT && hook->effect == GP_EFFECT_ON)
			kernel_gate(programs, hook->gate)->off_ticks_always = true;
		if (hook->event && hook->event->kind == GP_EVENT_TRACEPOINT)
			draft_tracepoint(hooks, hook);
	}
	return hooks;
}

void kernel_hooks_free(struct kernel_hooks *hooks)
{
	g_hash_table_unref(hooks->tracepoints);
	g_free(hooks);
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

static struct gp_error *attach_kprobes(struct kernel_hooks *hooks, const struct gp_hook *first)
{
	const struct gp_point *point = first->point;
	g_autoptr(GPtrArray) drafts =
		g_ptr_array_new_with_free_func((GDestroyNotify)kernel_draft_free);
	struct kernel_draft *entry = kernel_draft_new(TRAP_KPROBE),
			    *exit = kernel_draft_new(TRAP_KRETPROBE);

	g_ptr_array_add(drafts, entry);
	g_ptr_array_add(drafts, exit);
	EACH_HOOK(hook, hooks->programs->plan) {
		if (!coincide(first, hook))
			continue;
		if (hook->effect == GP_EFFECT_SPAN)
			gp_actions_add_hook(hooks->programs->plan, exit->actions, hook, true);
		gp_actions_add_hook(hooks->programs->plan,
				    (hook->point->is_return ? exit : entry)->actions, hook, false);
	}
	if (exit->actions->len)
		entry->site.trap = TRAP_KPROBE_HIJACK;
	/* The probe attached last runs first, so the entry can see whether its return was caught.
	 */
	for (unsigned i = 0; i < drafts->len; i++) {
		struct kernel_draft *draft = g_ptr_array_index(drafts, i);

		if (!draft->actions->len)
			continue;
		GP_TRY(kernel_commit(hooks->tables, draft));
		GP_TRY(kernel_attach_kprobe(hooks->programs, point->name, point->offset,
					    draft == exit, draft->id, hooks->fds));
	}
	return NULL;
}

static struct gp_error *attach_counted_event(struct kernel_hooks *hooks,
					     const struct gp_hook *first)
{
	struct perf_event_attr attr = gp_event_part(first->event, 0)->attr;
	struct kernel_draft *draft = kernel_draft_new(TRAP_TRACEPOINT);
	struct gp_error *error;

	EACH_HOOK(hook, hooks->programs->plan)
		if (coincide(first, hook))
			gp_actions_add_hook(hooks->programs->plan, draft->actions, hook, false);
	draft->site.own_column = column_counting(hooks, first->event);
	attr.freq = 0;
	attr.sample_period = kernel_overflows(first->event) ? first->point->every : 1;
	error = kernel_commit(hooks->tables, draft);
	if (!error)
		error = kernel_attach_on_cpus(hooks->programs, hooks->programs->bpf->progs.on_event,
					      attr, draft->id, hooks->fds);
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

static struct gp_error *dispatch(struct kernel_hooks *hooks, const struct gp_event *event)
{
	uint32_t *slot =
		event ? kernel_system_call_slot(hooks->programs->board, event->tracepoint) : NULL;
	struct kernel_draft *draft =
		slot ? g_hash_table_lookup(hooks->tracepoints, GUINT_TO_POINTER(id_of(event)))
		     : NULL;

	if (!draft || draft->id >= 0)
		return NULL;
	GP_TRY(kernel_commit(hooks->tables, draft));
	*slot = 1 + draft->id;
	return NULL;
}

static struct gp_error *dispatch_system_calls(struct kernel_hooks *hooks)
{
	EACH_HOOK(hook, hooks->programs->plan) {
		if (hook->point->kind != GP_POINT_SYSCALL)
			continue;
		GP_TRY(dispatch(hooks, hook->event));
		GP_TRY(dispatch(hooks, hook->end_event));
	}
	return kernel_attach_system_calls(hooks->programs, hooks->fds);
}

struct gp_error *kernel_attach_hooks(struct kernel_hooks *hooks)
{
	GHashTableIter tracepoints;
	void *id, *draft;

	if (kernel_dispatches_system_calls(hooks->programs->plan))
		GP_TRY(dispatch_system_calls(hooks));
	g_hash_table_iter_init(&tracepoints, hooks->tracepoints);
	while (g_hash_table_iter_next(&tracepoints, &id, &draft))
		GP_TRY(attach_tracepoint(hooks, GPOINTER_TO_UINT(id), draft));
	EACH_HOOK(hook, hooks->programs->plan) {
		bool in_code = hook->point->kind == GP_POINT_KERNEL;

		if (!in_code && (!hook->event || hook->event->kind == GP_EVENT_TRACEPOINT))
			continue;
		if (is_first_of_its_site(hooks->programs->plan, hook))
			GP_TRY(in_code ? attach_kprobes(hooks, hook)
				       : attach_counted_event(hooks, hook));
	}
	return NULL;
}
