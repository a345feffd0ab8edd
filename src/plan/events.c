#include "plan/events.h"

#include "base/text.h"
#include "pmu/companions.h"
#include "pmu/group.h"
#include "pmu/metric_set.h"
#include "pmu/resolve.h"
#include "pmu/room.h"
#include "pmu/soft.h"
#include "pmu/tracefs.h"
#include "spec/metric.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_EVENTS                                                                             \
	"task-clock,page-faults,context-switches,cycles,instructions,branch-misses,cache-misses"

/* An event or a point with on= or off= terms. */
struct trigger {
	const struct gp_event_spec *spec;
	struct gp_event *event; /* NULL for a point */
};

struct builder {
	struct gp_plan *plan;
	const struct gp_events_request *request;
	GPtrArray *pmus;
	GPtrArray *lists; /* struct gp_event_list, which the triggers point into */
	GArray *triggers; /* struct trigger */
};

static bool has_keyword(const char *head)
{
	static const char *const keywords[] = { "syscall:", "kernel:", "tracepoint:", "usdt:",
						"watch:",   "event:",  "marker:" };

	for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++)
		if (g_ascii_strncasecmp(head, keywords[i], strlen(keywords[i])) == 0)
			return true;
	return false;
}

/* Whether a trigger that is no event is meant as a point, and not as a tracepoint gone wrong. */
static bool may_be_point(const char *head, const struct gp_error *error)
{
	g_autofree char *prefix = g_strndup(head, strcspn(head, ":"));
	g_autofree char *program = NULL;
	g_autoptr(GPtrArray) siblings = NULL;

	if (gp_error_code(error) == GP_ERROR_USAGE)
		return strstr(head, "::") != NULL;
	if (!strchr(head, ':') || strchr(prefix, '.'))
		return true;
	gp_error_free(gp_tracepoint_list(prefix, "*", &siblings));
	if (siblings)
		return !siblings->len;
	program = g_find_program_in_path(prefix);
	return program || g_str_has_prefix(prefix, "lib") || access(prefix, X_OK) == 0;
}

static struct gp_error *add_point(struct builder *builder, const struct gp_event_spec *spec)
{
	struct trigger trigger = { spec, NULL };

	for (unsigned i = 0; i < spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(spec->terms, struct gp_event_term, i);

		if (!term->value || !(gp_term_is(term, "on") || gp_term_is(term, "off") ||
				      gp_term_is(term, "name")))
			return gp_event_spec_blame(
				spec, term->at,
				gp_error_new(
					GP_ERROR_USAGE, NULL,
					"a point takes only on=EVENT, off=EVENT and name=NAME"));
	}
	g_array_append_val(builder->triggers, trigger);
	return NULL;
}

static struct gp_error *add_spec(struct builder *builder, const struct gp_event_spec *spec)
{
	GPtrArray *events = builder->plan->events;
	bool switches = gp_event_spec_switches(spec);
	bool is_point = has_keyword(spec->head) || strchr(spec->head, '%');
	g_autoptr(gp_error) error = NULL;
	unsigned first = events->len;

	if (is_point && !switches)
		return gp_event_spec_blame(
			spec, spec->head_at,
			gp_error_new(GP_ERROR_USAGE, "give it to --in or --on, or add /on=EVENT/",
				     "'%s' is a point, not an event", spec->head));
	if (is_point)
		return add_point(builder, spec);
	if (gp_soft_event_named(spec->head) >= 0)
		return gp_soft_event_resolve(spec, events);
	error = gp_event_resolve(builder->pmus, spec, events);
	if (error && switches && may_be_point(spec->head, error))
		return add_point(builder, spec);
	for (unsigned i = first; switches && i < events->len; i++)
		g_array_append_vals(builder->triggers, &(struct trigger){ spec, events->pdata[i] },
				    1);
	/* Triggers are dropped later, so this only keeps a wild glob from costing much. */
	if (!error && events->len > 4 * GP_MAX_EVENTS)
		return gp_event_spec_blame(
			spec, spec->at,
			gp_error_new(GP_ERROR_LIMIT, "name fewer events",
				     "%u events are named; a run takes %d at most", events->len - 1,
				     GP_MAX_EVENTS - 1));
	return g_steal_pointer(&error);
}

static struct gp_error *add_list(struct builder *builder, const char *text, const char *filter)
{
	GPtrArray *events = builder->plan->events;
	int first_group = gp_events_next_group(events);
	struct gp_event_list *list = NULL;
	unsigned first = events->len;
	bool filtered = false;

	GP_TRY(gp_event_list_parse(text, &list));
	g_ptr_array_add(builder->lists, list);
	for (unsigned i = 0; i < list->specs->len; i++) {
		struct gp_event_spec *spec = list->specs->pdata[i];

		if (spec->group >= 0)
			spec->group += first_group;
		GP_TRY(add_spec(builder, spec));
	}
	for (unsigned i = first; filter && i < events->len; i++) {
		struct gp_event *event = events->pdata[i];

		if (event->kind == GP_EVENT_TRACEPOINT) {
			event->filter = g_strdup(filter);
			filtered = true;
		}
	}
	if (filter && !filtered)
		return gp_error_new(GP_ERROR_USAGE, "put it right after the tracepoint's -e",
				    "--filter needs a tracepoint, and '%s' has none", text);
	return NULL;
}

/* Drops the events from `first` on that an earlier one of the same name counts already. */
static void drop_repeats(GPtrArray *events, unsigned first)
{
	for (unsigned i = events->len; i-- > first;)
		for (unsigned j = 0; j < first; j++)
			if (g_str_equal(((struct gp_event *)events->pdata[i])->name,
					((struct gp_event *)events->pdata[j])->name)) {
				g_ptr_array_remove_index(events, i);
				break;
			}
}

/* Whether check_uncore() will let a socket's counters into this run. */
static bool suits_sockets(const struct gp_plan *plan)
{
	bool suits =
		!(plan->by & ~GP_BY_CPU) && !plan->target.cgroup && !plan->spec->by_values->len;

	for (unsigned i = 0; i <= plan->spec->gates->len; i++) {
		const struct gp_gate_spec *gate = i < plan->spec->gates->len
							  ? plan->spec->gates->pdata[i]
							  : plan->spec->defaults;

		suits &= !gate->not_in->len &&
			 (!gate->contexts || gate->contexts == GP_ALL_CONTEXTS);
	}
	return suits;
}

static struct gp_error *add_metric_sets(struct builder *builder)
{
	struct gp_plan *plan = builder->plan;

	plan->metric_sets = g_ptr_array_new_with_free_func((GDestroyNotify)gp_metric_set_free);
	for (unsigned i = 0; gp_metric_set_names[i]; i++) {
		struct gp_metric_set *set = NULL;
		struct gp_error *error;

		if (!(builder->request->metric_sets >> i & 1))
			continue;
		error = gp_metric_set_new(gp_metric_set_names[i], suits_sockets(plan), &set);
		if (error)
			return gp_error_prefix(error, "-M %s", gp_metric_set_names[i]);
		g_ptr_array_add(plan->metric_sets, set);
		for (unsigned j = 0; j < set->events->len; j++) {
			unsigned first = plan->events->len;

			GP_TRY(add_list(builder, set->events->pdata[j], NULL));
			drop_repeats(plan->events, first);
		}
	}
	return NULL;
}

/* The event that an on= or off= term names: by its name, else by what precedes its terms. */
static struct gp_error *find_target(const GPtrArray *events, const struct trigger *trigger,
				    const struct gp_event_term *term, struct gp_event **out)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(term->value);
	size_t length = strlen(term->value);
	g_autofree char *hint = NULL;
	unsigned alike = 0;

	for (unsigned i = 1; i < events->len; i++) {
		struct gp_event *event = events->pdata[i];

		if (g_str_equal(event->name, term->value)) {
			*out = event;
			return NULL;
		}
		if (g_ascii_strncasecmp(event->text, term->value, length) == 0 &&
		    strchr("/:", event->text[length]) && !alike++)
			*out = event;
		gp_nearest_offer(nearest, event->name, NULL);
	}
	if (alike == 1)
		return NULL;
	hint = alike ? NULL : gp_nearest_hint(nearest);
	return gp_event_spec_blame(
		trigger->spec, term->at,
		gp_error_new(GP_ERROR_NOT_FOUND,
			     hint ? hint : "name the event to switch, as in cycles/name=part/",
			     "%s event is named '%s'", alike ? "more than one" : "no",
			     term->value));
}

static struct gp_error *point_of(const struct trigger *trigger, char **out)
{
	static const char *const own[] = { "on", "off", "name", "period", "gate", NULL };
	const struct gp_event_spec *spec = trigger->spec;
	const struct gp_event *event = trigger->event;
	g_autofree char *text = NULL;

	if (!event) {
		*out = g_strdup(spec->head);
		return NULL;
	}
	if (event->frequency || event->filter)
		return gp_event_spec_blame(spec, spec->at,
					   gp_error_new(GP_ERROR_UNSUPPORTED,
							"use period=, or --on POINT with --if",
							"a trigger cannot have freq= or --filter"));
	text = gp_event_spec_text(spec, event->tracepoint ? event->tracepoint : spec->head, own);
	if (g_strcmp0(text, event->tracepoint) == 0 && event->period <= 1)
		*out = g_strconcat("tracepoint:", text, NULL);
	else
		*out = g_strdup_printf("event:%s@%" PRIu64, text, MAX(event->period, 1));
	return NULL;
}

static void clear_switch(void *data)
{
	struct gp_switch *change = data;

	g_free(change->point);
	g_free(change->trigger);
	g_free(change->target);
}

/* Appends a switch for each of a trigger's terms, and to `targets` the event that it switches. */
static struct gp_error *add_switches(const GPtrArray *events, const struct trigger *trigger,
				     GArray *switches, GPtrArray *targets)
{
	const struct gp_event_term *name = gp_event_spec_term(trigger->spec, "name");

	for (unsigned i = 0; i < trigger->spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(trigger->spec->terms, struct gp_event_term, i);
		struct gp_switch change = { .on = gp_term_is(term, "on") };
		struct gp_event *target = NULL;

		if (!change.on && !gp_term_is(term, "off"))
			continue;
		GP_TRY(find_target(events, trigger, term, &target));
		g_assert(target);
		GP_TRY(point_of(trigger, &change.point));
		change.target = g_strdup(target->name);
		change.trigger = g_strdup(trigger->event ? trigger->event->name
					  : name	 ? name->value
							 : trigger->spec->head);
		g_array_append_val(switches, change);
		g_ptr_array_add(targets, target);
	}
	return NULL;
}

/* The target's bit, and those of the group that it leads. */
static uint32_t switched_with(const GPtrArray *events, const struct gp_event *target)
{
	uint32_t members = 0, own = 0;

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		if (event == target)
			own = UINT32_C(1) << i;
		if (target->group >= 0 && event->group == target->group)
			members |= UINT32_C(1) << i;
	}
	return members & (own - 1) ? own : members | own;
}

/* Triggers that nothing switches only fire; duration_time is always first, and only there. */
static void drop_uncounted(struct builder *builder, GPtrArray *targets)
{
	GPtrArray *events = builder->plan->events;

	for (unsigned i = 0; i < builder->triggers->len; i++) {
		struct gp_event *event = g_array_index(builder->triggers, struct trigger, i).event;

		if (event && !g_ptr_array_find(targets, event, NULL))
			g_ptr_array_remove(events, event);
	}
	for (unsigned i = events->len; i-- > 1;) {
		const struct gp_event *event = events->pdata[i];

		if (event->kind == GP_EVENT_DURATION && !g_ptr_array_find(targets, event, NULL))
			g_ptr_array_remove_index(events, i);
	}
}

/* Results are keyed by name, so an event that is asked for twice becomes NAME#2. */
static struct gp_error *make_names_unique(GPtrArray *events)
{
	g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < events->len; i++) {
		struct gp_event *event = events->pdata[i];
		bool is_given = !g_str_equal(event->name, event->text);

		for (unsigned n = 2; g_hash_table_contains(names, event->name); n++) {
			if (is_given)
				return gp_error_new(GP_ERROR_USAGE, "give each its own name=",
						    "two events are named '%s'", event->name);
			g_free(event->name);
			event->name = g_strdup_printf("%s#%u", event->text, n);
		}
		g_hash_table_add(names, event->name);
	}
	return NULL;
}

static bool is_precise(const struct gp_event *event)
{
	return gp_event_part(event, 0)->attr.precise_ip;
}

static struct gp_error *check_use(const struct builder *builder, struct gp_event *event)
{
	const struct gp_events_request *request = builder->request;
	bool sampling = request->sampling;

	if (gp_event_soft_index(event) >= 0)
		return NULL;
	if (!sampling && event->kind == GP_EVENT_SAMPLER)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use 'gateprof record'",
				    "it only samples, and cannot be read as a counter");
	if (event->needs_pebs && !request->dry_run && (!sampling || !is_precise(event)))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use 'gateprof record --mem'",
				    "it counts only while it is sampled, with ':p' or ':P'");
	if (!sampling && (event->pid || event->thread))
		return gp_error_new(GP_ERROR_USAGE, "use -p, -t or --by thread",
				    "pid= and thread= are for 'gateprof record'");
	return gp_event_probe(event, builder->plan->target.machine);
}

static struct gp_error *check_events(const struct builder *builder)
{
	const GPtrArray *events = builder->plan->events;
	const struct gp_events_request *request = builder->request;
	bool named = request->n_options || request->sampling || request->metric_sets;

	for (unsigned i = 1; i < events->len; i++) {
		struct gp_event *event = events->pdata[i];
		g_autoptr(gp_error) error = check_use(builder, event);
		/* With no right to whole CPUs, -a would measure nothing at all. */
		bool hopeless = error && builder->plan->target.machine &&
				gp_error_code(error) == GP_ERROR_PERMISSION;

		if (!error)
			continue;
		if (!request->dry_run && (named || hopeless))
			return gp_error_prefix(g_steal_pointer(&error), "cannot open '%s'",
					       event->name);
		event->missing = g_strdup(gp_error_message(error));
	}
	return NULL;
}

static struct gp_error *check_soft_gate(const struct gp_event *soft,
					const struct gp_gate_spec *gate)
{
	if (!(gate->contexts >> GP_CONTEXT_TASK & 1))
		return gp_error_new(GP_ERROR_UNSUPPORTED, "add 'task' to --context",
				    "'%s' counts user code, and none runs in an interrupt",
				    soft->name);
	if (gate->scope != GP_SCOPE_THREAD)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "gate the function that the other threads run, or follow the "
				    "work to them with --key and --work",
				    "'%s' cannot have --scope %s: a thread counts only inside its "
				    "own spans, and no other can be made to start as one opens",
				    soft->name, gp_scope_names[gate->scope]);
	return NULL;
}

static struct gp_error *check_soft(const struct gp_plan *plan)
{
	const struct gp_event *soft = gp_events_find_soft(plan->events);

	if (!soft)
		return NULL;
	if (plan->spec->purpose != GP_FOR_STAT && plan->spec->purpose != GP_FOR_TREE)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "use 'gateprof stat'",
				    "'%s' is counted only by stat and tree", soft->name);
	if (plan->target.machine)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "give a command after '--', or use -p",
				    "'%s' is not counted for the whole machine", soft->name);
	for (unsigned i = 0; i < plan->spec->gates->len; i++)
		GP_TRY(check_soft_gate(soft, plan->spec->gates->pdata[i]));
	return plan->spec->gates->len ? NULL : check_soft_gate(soft, plan->spec->defaults);
}

static const char *default_list(const struct builder *builder)
{
	g_autoptr(gp_event) cycles = NULL;
	g_autoptr(gp_error) error = NULL;

	if (builder->request->metric_sets)
		return "task-clock";
	if (!builder->request->sampling)
		return DEFAULT_EVENTS;
	error = gp_event_from_text("cycles", &cycles);
	if (!error)
		error = gp_event_probe(cycles, builder->plan->target.machine);
	return error ? "cpu-clock" : "cycles";
}

struct gp_error *gp_plan_events(struct gp_plan *plan, const struct gp_events_request *request,
				GArray **switches)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) lists =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_list_free);
	g_autoptr(GArray) triggers = g_array_new(FALSE, FALSE, sizeof(struct trigger));
	g_autoptr(GArray) changes = g_array_new(FALSE, FALSE, sizeof(struct gp_switch));
	g_autoptr(GPtrArray) targets = g_ptr_array_new();
	struct builder builder = { plan, request, pmus, lists, triggers };

	g_array_set_clear_func(changes, clear_switch);
	g_clear_pointer(&plan->events, g_ptr_array_unref);
	plan->events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	g_ptr_array_add(plan->events, gp_event_new("duration_time", GP_EVENT_DURATION));
	if (!request->n_options)
		GP_TRY(add_list(&builder, default_list(&builder), NULL));
	for (size_t i = 0; i < request->n_options; i++)
		GP_TRY(add_list(&builder, request->options[i].list, request->options[i].filter));
	if (request->metric_sets)
		GP_TRY(add_metric_sets(&builder));
	for (unsigned i = 0; i < triggers->len; i++)
		GP_TRY(add_switches(plan->events, &g_array_index(triggers, struct trigger, i),
				    changes, targets));
	drop_uncounted(&builder, targets);
	GP_TRY(gp_events_lead_with_slots(plan->events));
	if (plan->events->len > GP_MAX_EVENTS)
		return gp_error_new(GP_ERROR_LIMIT, "name fewer events",
				    "%u events are named; a run takes %d at most",
				    plan->events->len - 1, GP_MAX_EVENTS - 1);
	for (unsigned i = 0; i < changes->len; i++)
		g_array_index(changes, struct gp_switch, i).events =
			switched_with(plan->events, targets->pdata[i]);
	GP_TRY(make_names_unique(plan->events));
	GP_TRY(check_soft(plan));
	GP_TRY(check_events(&builder));
	if (!request->sampling)
		gp_events_pair_cycles(plan->events);
	gp_events_loosen(plan->events);
	*switches = g_steal_pointer(&changes);
	return NULL;
}

static struct gp_error *false_for(const struct gp_event *event, const char *what,
				  const char *remedy)
{
	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy,
			    "'%s' counts a whole socket, so its value for %s would be false",
			    event->name, what);
}

static struct gp_error *check_uncore(struct gp_plan *plan, unsigned index)
{
	const struct gp_event *event = plan->events->pdata[index];

	if (plan->by & (GP_BY_THREAD | GP_BY_PROCESS))
		return false_for(event, "one thread or process", "use --per-socket or --per-core");
	if ((plan->by & (GP_BY_CONTEXT | GP_BY_IRQ)) ||
	    (plan->contexts && plan->contexts != GP_ALL_CONTEXTS))
		return false_for(event, "one context", "measure it in a run without contexts");
	if (plan->target.cgroup)
		return false_for(event, "one cgroup", "measure it in a run without -G");
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];

		if (gate->guard >= 0 || !(gate->rules.events >> index & 1))
			continue;
		if (gate->rules.contexts && gate->rules.contexts != GP_ALL_CONTEXTS)
			return false_for(event, "one context", "give it a gate without --context");
		if (gate->paused_by)
			return false_for(event, "a span with pauses",
					 "give it a gate without --not-in");
		plan->wants_all_spans = true;
	}
	plan->wants_all_spans |= plan->may_grow;
	plan->wants_spans |= plan->wants_all_spans;
	return NULL;
}

/* Whether an earlier event is of the same kind, so that --share-sampler gives both one sampler. */
static bool has_twin(const GPtrArray *events, unsigned index)
{
	const struct gp_event *event = events->pdata[index];

	for (unsigned i = 1; i < index; i++)
		if (gp_event_takes_counter(events->pdata[i]) &&
		    !memcmp(&gp_event_part(events->pdata[i], 0)->attr,
			    &gp_event_part(event, 0)->attr, sizeof(struct perf_event_attr)))
			return true;
	return false;
}

/*
 * In a recording, an engine counts each sampled event as well, which takes a second counter. The
 * samples come first, and an event that needs PEBS would count nothing.
 */
static void choose_counted(const struct gp_plan *plan)
{
	g_autoptr(GPtrArray) samplers_and_counters = g_ptr_array_new();
	bool crowded;

	for (unsigned i = 0; i < plan->events->len; i++) {
		struct gp_event *event = plan->events->pdata[i];

		event->only_samples = event->needs_pebs || event->accompanies;
		if (!gp_event_takes_counter(event))
			continue;
		if (!plan->spec->share_sampler || !has_twin(plan->events, i))
			g_ptr_array_add(samplers_and_counters, event);
		if (!event->only_samples)
			g_ptr_array_add(samplers_and_counters, event);
	}
	crowded =
		gp_plan_needs_probes(plan) && gp_events_room(samplers_and_counters) == GP_ROOM_NONE;
	for (unsigned i = 0; crowded && i < plan->events->len; i++) {
		struct gp_event *event = plan->events->pdata[i];

		event->only_samples |= gp_event_takes_counter(event);
	}
}

struct gp_error *gp_plan_check_events(struct gp_plan *plan)
{
	if (plan->spec->purpose == GP_FOR_RECORD)
		choose_counted(plan);
	for (unsigned i = 0; i < plan->events->len; i++)
		if (((const struct gp_event *)plan->events->pdata[i])->kind == GP_EVENT_UNCORE)
			GP_TRY(check_uncore(plan, i));
	return NULL;
}
