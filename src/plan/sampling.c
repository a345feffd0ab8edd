#include "plan/sampling.h"

#include "linux/proc.h"
#include "pmu/sampling.h"

#include <inttypes.h>
#include <string.h>

#define DEFAULT_FREQUENCY 4000
#define WAITS_FREQUENCY 2000
#define TRACE_PERIOD 16384	/* operations */
#define SHORTEST_TIMER_NS 10000 /* the kernel stretches anything shorter, and does not say */
#define ENDLESS_PERIOD (UINT64_C(1) << 46)
#define NS_PER_S 1000000000

static G_GNUC_PRINTF(2, 3) void note(struct gp_sampling *sampling, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_ptr_array_add(sampling->notes, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

static void subscription_free(void *data)
{
	struct gp_subscription *subscription = data;

	g_array_unref(subscription->readings);
	g_free(subscription);
}

static const struct perf_event_attr *encoding(const struct gp_event *event)
{
	return &gp_event_part(event, 0)->attr;
}

bool gp_same_source(const struct gp_subscription *a, const struct gp_subscription *b)
{
	return a->event->parts->len == b->event->parts->len &&
	       !memcmp(encoding(a->event), encoding(b->event), sizeof(struct perf_event_attr)) &&
	       a->event->config3 == b->event->config3 &&
	       !g_strcmp0(a->event->filter, b->event->filter);
}

static bool is_spe(const struct gp_event *event)
{
	return g_str_has_prefix(gp_event_part(event, 0)->pmu, "arm_spe");
}

/* The hardware writes its samples by itself, with no overflow for anything else to happen in. */
static struct gp_error *check_trace(const struct gp_sampling *sampling, struct gp_subscription *s)
{
	const char *lacking = NULL;

	if (sampling->gated || sampling->plan->contexts != GP_ALL_CONTEXTS)
		lacking = "gates or contexts";
	else if (s->stacks || s->user_regs || s->intr_regs)
		lacking = "stacks or registers";
	else if (s->frequency)
		lacking = "a frequency";
	if (lacking)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "record it plainly, with -c for its period",
				    "%s is written by the hardware, and cannot have %s",
				    s->event->name, lacking);
	for (unsigned i = 0; sampling->subscriptions->pdata[i] != s; i++) {
		const struct gp_subscription *other = sampling->subscriptions->pdata[i];

		if (other->traced && !other->ended && !gp_same_source(s, other))
			return gp_error_new(GP_ERROR_UNSUPPORTED, "give both the same terms",
					    "%s and %s need different settings of one SPE unit",
					    other->event->name, s->event->name);
	}
	return NULL;
}

static struct gp_error *choose_rate(struct gp_sampling *sampling, struct gp_subscription *s)
{
	const struct gp_event *event = s->event;
	uint64_t most = gp_max_sample_rate();
	g_autofree char *rounded = NULL;

	if (event->accompanies && !event->period && !event->frequency) {
		s->period = ENDLESS_PERIOD;
		s->frequency = 0;
	} else if (event->period || event->frequency) {
		s->period = event->period;
		s->frequency = event->period ? 0 : event->frequency;
	} else if (!s->period && !s->frequency) {
		if (event->tracepoint || encoding(event)->type == PERF_TYPE_BREAKPOINT)
			s->period = 1;
		else if (s->traced)
			s->period = TRACE_PERIOD;
		else
			s->frequency = MIN(DEFAULT_FREQUENCY, most);
	}
	if (s->frequency > most) {
		note(sampling,
		     "%s: %" PRIu64 " samples a second lowered to %" PRIu64
		     ", the sysctl kernel.perf_event_max_sample_rate",
		     event->name, s->frequency, most);
		s->frequency = most;
	}
	if (event->kind == GP_EVENT_CLOCK && s->frequency) {
		s->period = NS_PER_S / s->frequency;
		s->frequency = 0;
	}
	if (s->frequency)
		return NULL;
	if (s->period > INT64_MAX)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "%s: a period must be below 2^63",
				    event->name);
	if (event->kind == GP_EVENT_CLOCK && s->period < SHORTEST_TIMER_NS) {
		note(sampling, "%s: period %" PRIu64 " rounded to %d, the kernel's shortest timer",
		     event->name, s->period, SHORTEST_TIMER_NS);
		s->period = SHORTEST_TIMER_NS;
	}
	GP_TRY(gp_event_fit_period(event, &s->period, &rounded));
	if (rounded)
		note(sampling, "%s", rounded);
	return NULL;
}

static struct gp_error *choose_stacks(struct gp_subscription *s)
{
	if (s->event->call_graph)
		GP_TRY(gp_sampling_read_call_graph(s->event->call_graph, s));
	if (s->event->max_stack)
		s->max_stack = MIN(s->event->max_stack, UINT16_MAX);
	if (s->event->stack_size && s->stack_bytes)
		s->stack_bytes = (MIN(s->event->stack_size, GP_MAX_STACK_BYTES) + 7) & ~7u;
	return NULL;
}

static struct gp_error *check_contexts(struct gp_sampling *sampling, const struct gp_event *event,
				       unsigned contexts)
{
	const unsigned hardirq = 1u << GP_CONTEXT_HARDIRQ;

	if (encoding(event)->exclude_kernel && !(contexts & (1u << GP_CONTEXT_TASK)))
		return gp_error_new(
			GP_ERROR_USAGE, "add task to --context, or sample the kernel too",
			"%s samples only user code, which is never an interrupt's", event->name);
	if (event->kind != GP_EVENT_CLOCK || !(contexts & hardirq) || contexts == GP_ALL_CONTEXTS)
		return NULL;
	if (contexts == hardirq)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED,
			"sample a hardware counter or a tracepoint, or count with "
			"'gateprof stat --context hardirq'",
			"%s cannot sample the hardirq context: it is driven by a timer, "
			"which never interrupts a hardirq",
			event->name);
	note(sampling, "%s: a timer never interrupts a hardirq, so that context gets no samples",
	     event->name);
	return NULL;
}

static struct gp_error *check_gates(struct gp_sampling *sampling, const struct gp_subscription *s)
{
	const struct gp_plan *plan = sampling->plan;
	unsigned seen = 0;

	if (sampling->keeps_all)
		return NULL;
	if (!sampling->gated)
		return check_contexts(sampling, s->event, plan->contexts);
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];

		if (!gp_gate_is_named(gate) ||
		    (s->index >= 0 && !(gate->rules.events >> s->index & 1)) ||
		    seen >> gate->rules.contexts & 1)
			continue;
		seen |= 1u << gate->rules.contexts;
		GP_TRY(check_contexts(sampling, s->event, gate->rules.contexts));
	}
	return NULL;
}

static struct gp_error *check_selection(const struct gp_target *target,
					const struct gp_event *event)
{
	if (!event->pid)
		return NULL;
	if (!gp_proc_process_of(event->pid))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "%s: there is no process %d",
				    event->name, event->pid);
	for (unsigned i = 0; target->pids && i < target->pids->len; i++)
		if (g_array_index(target->pids, pid_t, i) == event->pid)
			return NULL;
	if (target->machine || (target->tids && target->tids->len))
		return NULL;
	return gp_error_new(GP_ERROR_USAGE, "add -a, or name the process with -p",
			    "%s: process %d is not part of the target", event->name, event->pid);
}

static struct gp_error *check_sharing(const struct gp_sampling *sampling,
				      const struct gp_subscription *s)
{
	for (unsigned i = 0; s->shared && i < sampling->subscriptions->len; i++) {
		const struct gp_subscription *other = sampling->subscriptions->pdata[i];
		bool same_unit = encoding(other->event)->type == encoding(s->event)->type;

		if (other == s || !other->shared || other->ended)
			continue;
		if (gp_event_is_ibs(s->event) && same_unit && !gp_same_source(s, other))
			return gp_error_new(GP_ERROR_UNSUPPORTED,
					    "give both the same terms and modifiers, but for "
					    "period=, name=, pid=, thread= and gate=",
					    "%s and %s need different settings of one IBS unit",
					    other->event->name, s->event->name);
		if (gp_same_source(s, other) && (s->frequency || other->frequency))
			return gp_error_new(GP_ERROR_USAGE, "give each a period=",
					    "%s and %s share a sampler, which cannot follow a "
					    "frequency",
					    other->event->name, s->event->name);
	}
	return NULL;
}

static struct gp_error *check_source(const struct gp_event *event)
{
	if (event->kind == GP_EVENT_UNCORE)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "let another event's samples carry it: -e '{cycles,EVENT}:S'",
				    "%s counts a whole socket, and cannot sample", event->name);
	if (!event->parts->len)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "sample cpu-clock",
				    "%s cannot sample%s%s", event->name, event->missing ? ": " : "",
				    event->missing ? event->missing : "");
	if (event->kind == GP_EVENT_SAMPLER && !gp_event_is_ibs(event) && !is_spe(event))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "record it with perf",
				    "%s writes a hardware trace, which gateprof does not record",
				    event->name);
	return NULL;
}

static struct gp_error *complete(struct gp_sampling *sampling, struct gp_subscription *s)
{
	GP_TRY(check_source(s->event));
	if (s->event->user_only && !s->event->accompanies)
		note(sampling,
		     "%s: only user code is sampled; the kernel takes root, CAP_PERFMON or "
		     "kernel.perf_event_paranoid below 2",
		     s->event->name);
	if (s->event->incomplete)
		note(sampling, "%s: %s", s->event->name, s->event->incomplete);
	if (s->event->most_precise && s->event->kind == GP_EVENT_CORE &&
	    !encoding(s->event)->precise_ip)
		note(sampling,
		     "%s: this machine cannot sample it precisely, so a sample may name a later "
		     "instruction",
		     s->event->name);
	s->traced = is_spe(s->event);
	s->shared = gp_event_is_ibs(s->event) || s->traced || sampling->plan->spec->share_sampler;
	GP_TRY(choose_rate(sampling, s));
	GP_TRY(choose_stacks(s));
	/* perf's unwinder reads a file's tables through them. */
	sampling->data_maps |=
		s->stacks == GP_STACKS_DWARF || s->traced || sampling->fields & PERF_SAMPLE_ADDR;
	GP_TRY(gp_sampling_read_registers(sampling->plan->spec, s));
	GP_TRY(s->traced ? check_trace(sampling, s) : check_gates(sampling, s));
	/* An event that is added later may name a process that the target has started. */
	if (s->index >= 0)
		GP_TRY(check_selection(&sampling->plan->target, s->event));
	return check_sharing(sampling, s);
}

static struct gp_subscription *append(struct gp_sampling *sampling, const struct gp_event *event,
				      int index)
{
	struct gp_subscription *s = g_memdup2(&sampling->defaults, sizeof(*s));

	s->event = event;
	s->index = index;
	s->readings = g_array_new(false, false, sizeof(unsigned));
	g_ptr_array_add(sampling->subscriptions, s);
	return s;
}

/* The subscription whose samples carry this event: its group's leader, on :S or for an uncore. */
static struct gp_subscription *carrier_of(const struct gp_sampling *sampling,
					  const struct gp_event *event)
{
	for (unsigned i = 0; event->group >= 0 && i < sampling->subscriptions->len; i++) {
		struct gp_subscription *leader = sampling->subscriptions->pdata[i];

		if (leader->event->group == event->group)
			return leader->event->read_group || event->kind == GP_EVENT_UNCORE ? leader
											   : NULL;
	}
	return NULL;
}

static struct gp_error *subscribe_events(struct gp_sampling *sampling)
{
	const GPtrArray *events = sampling->plan->events;

	for (unsigned i = 1; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];
		struct gp_subscription *carrier = carrier_of(sampling, event);

		if (!carrier) {
			GP_TRY(complete(sampling, append(sampling, event, (int)i)));
		} else if (event->kind == GP_EVENT_SAMPLER || !event->parts->len) {
			return gp_error_new(GP_ERROR_UNSUPPORTED, "take it out of the :S group",
					    "%s cannot be read as a counter", event->name);
		} else {
			/* A reading is the sampler's, and other periods would not match it. */
			carrier->shared = false;
			g_array_append_val(carrier->readings, i);
		}
	}
	if (!sampling->subscriptions->len)
		return gp_error_new(GP_ERROR_USAGE, "sample cpu-clock", "no event can sample");
	return NULL;
}

static struct gp_error *subscribe_default(struct gp_sampling *sampling)
{
	struct gp_subscription *s;
	g_autoptr(gp_error) no_cycles = gp_sampling_add(sampling, "cycles", &s);

	return no_cycles ? gp_sampling_add(sampling, "cpu-clock", &s) : NULL;
}

static bool wants_off_cpu(const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->gates->len; i++)
		if (((const struct gp_gate_spec *)spec->gates->pdata[i])->selection.slower_than_ns)
			return true;
	return spec->off_cpu;
}

/* A switch away from the thread gives the stack, and the record of the switch back the time. */
static struct gp_error *subscribe_off_cpu(struct gp_sampling *sampling)
{
	struct gp_event *event;

	GP_TRY(gp_event_from_text("context-switches/name=offcpu-time/", &event));
	g_ptr_array_add(sampling->own_events, event);
	GP_TRY(gp_event_probe(event, sampling->plan->target.machine));
	if (event->user_only)
		note(sampling, "time off the CPU has no stacks: a thread sleeps in the kernel, "
			       "which this user may not sample");

	struct gp_subscription *s = append(sampling, event, -1);

	s->off_cpu = true;
	s->period = 1;
	s->frequency = 0;
	return s->stacks ? NULL : gp_sampling_read_call_graph("auto", s);
}

/* The recorder makes the samples of time off the CPU itself, so their event never fires. */
static struct gp_error *subscribe_waits(struct gp_sampling *sampling)
{
	struct gp_subscription *s;

	GP_TRY(gp_sampling_read_call_graph("auto", &sampling->defaults));
	if (!sampling->defaults.period && !sampling->defaults.frequency)
		sampling->defaults.frequency = WAITS_FREQUENCY;
	GP_TRY(gp_sampling_add(sampling, "cpu-clock", &s));
	/* Where the kernel may not be sampled, these show what its time went to. */
	if (encoding(s->event)->exclude_kernel)
		GP_TRY(gp_sampling_add(sampling, "page-faults/period=64/u", &s));
	GP_TRY(gp_sampling_add(sampling, "dummy/name=offcpu-time,period=1/u", &s));
	s->off_cpu = true;
	return NULL;
}

static void note_shared_rate(struct gp_sampling *sampling, const struct gp_subscription *s)
{
	if (!s->shared || !sampling->plan->target.machine || (!s->event->pid && !s->event->thread))
		return;
	for (unsigned i = 0; i < sampling->subscriptions->len; i++) {
		const struct gp_subscription *other = sampling->subscriptions->pdata[i];

		if (gp_same_source(s, other) && other->period <= s->period && other != s &&
		    !other->event->pid && !other->event->thread)
			return;
	}
	note(sampling, "%s: its period sets the interrupt rate for everything on the CPUs",
	     s->event->name);
}

struct gp_error *gp_sampling_new(const struct gp_plan *plan, struct gp_sampling **out)
{
	g_autoptr(gp_sampling) sampling = g_new0(struct gp_sampling, 1);

	sampling->plan = plan;
	sampling->keeps_all = plan->spec->purpose != GP_FOR_RECORD || plan->spec->waits;
	sampling->gated = plan->spec->gates->len || plan->gates->len;
	sampling->subscriptions = g_ptr_array_new_with_free_func(subscription_free);
	sampling->notes = g_ptr_array_new_with_free_func(g_free);
	sampling->own_events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	GP_TRY(gp_sampling_read_flags(sampling, plan->spec));
	if (!sampling->keeps_all && (plan->spec->keys || plan->spec->by_values->len ||
				     plan->spec->top || (plan->spec->json && !plan->spec->dry_run)))
		note(sampling, "--by, --top and --json do not change a recording: 'gateprof "
			       "report' sorts it, lists the slowest spans and writes JSON");
	if (plan->spec->waits)
		GP_TRY(subscribe_waits(sampling));
	else
		GP_TRY(sampling->keeps_all ? subscribe_default(sampling)
					   : subscribe_events(sampling));
	if (!plan->spec->waits &&
	    (sampling->keeps_all ? plan->spec->off_cpu : wants_off_cpu(plan->spec)))
		GP_TRY(subscribe_off_cpu(sampling));
	for (unsigned i = 0; i < sampling->subscriptions->len; i++)
		note_shared_rate(sampling, sampling->subscriptions->pdata[i]);
	*out = g_steal_pointer(&sampling);
	return NULL;
}

void gp_sampling_free(struct gp_sampling *sampling)
{
	if (!sampling)
		return;
	g_ptr_array_unref(sampling->subscriptions);
	g_ptr_array_unref(sampling->notes);
	g_ptr_array_unref(sampling->own_events);
	g_free(sampling);
}

struct gp_error *gp_sampling_add(struct gp_sampling *sampling, const char *text,
				 struct gp_subscription **out)
{
	struct gp_event *event;

	GP_TRY(gp_event_from_text(text, &event));
	g_ptr_array_add(sampling->own_events, event);
	GP_TRY(check_source(event));
	GP_TRY(gp_event_probe(event, sampling->plan->target.machine));
	*out = append(sampling, event, -1);

	struct gp_error *error = complete(sampling, *out);

	if (error)
		g_ptr_array_remove(sampling->subscriptions, *out);
	else
		note_shared_rate(sampling, *out);
	return error;
}
