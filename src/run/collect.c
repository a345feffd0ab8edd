#include "run/collect.h"

#include "engine/estimate.h"
#include "format/number.h"
#include "pmu/group.h"
#include "pmu/metric_set.h"
#include "pmu/soft.h"
#include "pmu/topology.h"
#include "run/collect_trees.h"
#include "values/type.h"

#include <inttypes.h>

struct collector {
	struct gp_result *result;
	const struct gp_plan *plan;
	unsigned index[GP_MAX_EVENTS]; /* of each of the plan's events, in the result */
	GPtrArray *rows;	       /* by gate; NULL for one that is not shown */
	bool has_soft_events;
	GHashTable *places; /* CPU -> struct gp_cpu_place */
};

static bool reads_values(const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->gates->len; i++) {
		const struct gp_gate_spec *gate = spec->gates->pdata[i];

		if (gate->shown->len || gate->key->len)
			return true;
	}
	return spec->by_values->len > 0;
}

static void add_metric_set(struct gp_result *result, const struct gp_metric_set *set)
{
	/* The plan has the set's events, so its formulas parse. */
	for (unsigned i = 0; i < set->figures->len; i++) {
		const struct gp_figure *figure = &g_array_index(set->figures, struct gp_figure, i);
		g_autofree char *definition = g_strconcat(figure->name, "=", figure->formula, NULL);

		gp_error_free(gp_result_add_metric(result, definition, figure->unit));
	}
	for (unsigned i = 0; i < set->notes->len; i++)
		gp_row_add_note(result->whole, "-M %s: %s", set->name,
				(char *)set->notes->pdata[i]);
}

struct gp_result *gp_result_for(const struct gp_plan *plan, const char *engine,
				char *const *command)
{
	struct gp_result *result = gp_result_new(engine, command);
	g_autofree char *date = gp_format_date(plan->target.since_s);

	result->target = g_intern_string(plan->target.name);
	result->tree_arguments = gp_tree_arguments(plan);
	result->date = g_intern_string(date);
	result->holds_memory = reads_values(plan->spec);
	for (unsigned i = 0; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		gp_result_add_event(
			result, (struct gp_result_event){
					.name = event->name,
					.unit = event->unit,
					.scale = event->scale,
					.covers = event->kind == GP_EVENT_UNCORE ? "socket" : NULL,
					.group = gp_event_schedule(plan->events, i),
					.is = gp_identity_of_event(event),
				});
	}
	for (unsigned i = 0; plan->metric_sets && i < plan->metric_sets->len; i++)
		add_metric_set(result, plan->metric_sets->pdata[i]);
	return result;
}

struct gp_error *gp_result_add_metrics(struct gp_result *result, const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->metrics->len; i++)
		GP_TRY(gp_result_add_metric(result, spec->metrics->pdata[i], NULL));
	return NULL;
}

/* Adds a captured value, cut to its type, in hexadecimal. */
static void add_number_label(GArray *labels, const char *name, const struct gp_capture *capture,
			     uint64_t value)
{
	uint64_t extended = gp_extend(value, capture->size, capture->is_signed);
	bool negative = capture->is_signed && (int64_t)extended < 0;
	char text[sizeof("-0x") + 16];

	g_snprintf(text, sizeof(text), "%s0x%" PRIx64, negative ? "-" : "",
		   negative ? -extended : extended);
	gp_labels_add(labels, g_intern_string(name), text);
}

/* A string that was cut ends in an ellipsis, after its last whole character. */
static char *string_text(const char *string)
{
	size_t length = strnlen(string, GP_STRING_BYTES + 1);
	bool was_cut = length > GP_STRING_BYTES;

	if (was_cut) {
		length = GP_STRING_BYTES;
		for (int i = 0; i < 3 && (string[length] & 0xc0) == 0x80; i++)
			length--;
	}
	return g_strdup_printf("%.*s%s", (int)length, string, was_cut ? "…" : "");
}

/* One slot's value, or its `string`. Either is NULL where it could not be read. */
static void add_value_label(GArray *labels, const char *name, const struct gp_gate *gate,
			    unsigned slot, const uint64_t *value, const char *string)
{
	const struct gp_capture *capture = &gate->rules.captures[slot];
	g_autofree char *text = NULL;

	if (value && capture->string) {
		text = string ? string_text(string) : NULL;
	} else if (value && !gate->types[slot]) {
		add_number_label(labels, name, capture, *value);
		return;
	} else if (value) {
		text = gp_data_type_format(gate->types[slot], *value);
		if (!text) {
			gp_labels_add_number(labels, name, (int64_t)*value);
			return;
		}
	}
	gp_labels_add(labels, name, text);
}

void gp_labels_add_shown(GArray *labels, const struct gp_gate *gate,
			 const struct gp_captured *captured)
{
	for (unsigned slot = 0; captured && slot < GP_MAX_CAPTURES && gate->shown_as[slot];
	     slot++) {
		const struct gp_string *string =
			&captured->strings[gate->rules.captures[slot].string_slot];
		uint64_t value = captured->slots[slot];

		add_value_label(labels, gate->shown_as[slot], gate, slot,
				captured->unreadable >> slot & 1 ? NULL : &value,
				string->unreadable ? NULL : string->text);
	}
}

static const struct gp_gate *gate_of(const struct collector *collector, uint32_t gate)
{
	return gate < collector->plan->gates->len ? collector->plan->gates->pdata[gate] : NULL;
}

static void add_count(struct gp_row *row, unsigned event, const struct gp_tally_count *count,
		      uint64_t estimate, double cost, const struct gp_gate *gate)
{
	struct gp_reading reading = {
		.raw = count->raw,
		.total = count->total,
		.enabled_ns = count->enabled_ns,
		.running_ns = count->running_ns,
		.skew_ns = count->skew_ns,
		.estimate = estimate,
		.cost = cost,
		.uncertainty = count->uncertainty,
		.reason = row->mark ? row->mark : count->reason,
		.per_span = count->per_span && count->per_span->count ? count->per_span : NULL,
	};
	struct gp_value *value = gp_row_count(row, event, &reading);

	if (event && gate && gate->rules.scope != GP_SCOPE_THREAD &&
	    !gp_result_event_at(row->result, event)->covers)
		value->covers = gp_scope_names[gate->rules.scope];
}

static uint64_t estimate_of(const struct gp_event *event, const struct gp_tally_row *row,
			    const struct gp_tally_count *count)
{
	if (gp_event_soft_index(event) >= 0)
		return gp_estimate_slowed_total(count, row->spans, row->unclosed);
	return gp_estimate_total(count, row->spans, row->unclosed);
}

/* `from` is NULL where the engine has nothing to say: a gate then never opened. */
static void fill(const struct collector *collector, struct gp_row *row, const struct gp_gate *gate,
		 const struct gp_tally_row *from)
{
	const struct gp_tally_count none = { .counted = gate };
	uint32_t filled = 0;

	for (unsigned i = 0; i < collector->plan->events->len; i++) {
		const struct gp_event *event = collector->plan->events->pdata[i];
		const struct gp_tally_count *count = from ? &from->counts[i] : &none;
		unsigned index = collector->index[i];

		/* Two gates can each have an event of one name. */
		if ((gate && !(gate->rules.events >> i & 1)) || filled >> index & 1)
			continue;
		filled |= 1U << index;
		if (event->missing)
			gp_row_miss(row, index, GP_NOT_SUPPORTED, event->missing);
		else if (row->missing)
			gp_row_miss(row, index, GP_NOT_COUNTED, row->missing);
		else if (!gate && gp_event_soft_index(event) >= 0)
			gp_row_miss(row, index, GP_NOT_COUNTED, "it is counted only inside gates");
		else if (count->counted)
			add_count(row, index, count, from ? estimate_of(event, from, count) : 0,
				  from ? from->cost[i] : 0, gate);
		else
			gp_row_miss(row, index, GP_NOT_COUNTED,
				    count->reason ? count->reason : "it was not measured here");
		if (event->incomplete && gp_value_known(gp_row_at(row, index)))
			gp_value_judge(gp_row_slot(row, index), event->incomplete);
		if (collector->has_soft_events && gp_event_soft_index(event) < 0 &&
		    gp_value_known(gp_row_at(row, index)))
			gp_value_judge(gp_row_slot(row, index), GP_SOFT_SLOWED);
	}
	if (!from || row->missing)
		return;
	row->mark = row->mark ?: g_intern_string(from->mark);
	row->spans += (double)from->spans;
	row->unclosed += (double)from->unclosed;
	row->missed += (double)from->missed;
	row->rejected += (double)from->rejected;
	row->undelivered += (double)from->undelivered;
	row->overlapped += (double)from->overlapped;
	if (from->tree)
		gp_collect_tree(row, collector->plan, collector->index, from->tree);
}

static void add_place(const struct collector *collector, GArray *labels, uint32_t cpu)
{
	struct gp_cpu_place *place = g_hash_table_lookup(collector->places, GUINT_TO_POINTER(cpu));
	unsigned keys = collector->plan->spec->keys;
	char text[64];

	if (!place) {
		place = g_new(struct gp_cpu_place, 1);
		*place = gp_cpu_place((int)cpu);
		g_hash_table_insert(collector->places, GUINT_TO_POINTER(cpu), place);
	}
	g_snprintf(text, sizeof(text), "S%d", place->socket);
	if (keys & GP_SPLIT_SOCKET)
		gp_labels_add(labels, "socket", text);
	g_snprintf(text, sizeof(text), "S%d-D%d-C%d", place->socket, place->die, place->core);
	if (keys & GP_SPLIT_CORE)
		gp_labels_add(labels, "core", text);
	if (keys & GP_SPLIT_CPU)
		gp_labels_add_number(labels, "cpu", cpu);
}

static GArray *labels_of(const struct collector *collector, const struct gp_gate *gate,
			 const struct gp_tally_key *key)
{
	const struct gp_spec *spec = collector->plan->spec;
	const char *context = gp_context_names[MIN(key->context, GP_CONTEXTS - 1)];
	GArray *labels = gp_labels_new();

	if (spec->keys & GP_SPLIT_PROCESS)
		gp_labels_add_number(labels, "process", key->pid);
	if (spec->keys & GP_SPLIT_THREAD)
		gp_labels_add_number(labels, "thread", key->tid);
	if (collector->plan->by & GP_BY_CPU)
		add_place(collector, labels, key->cpu);
	if (spec->keys & GP_SPLIT_CONTEXT)
		gp_labels_add(labels, "context", context);
	if (spec->keys & GP_SPLIT_IRQ)
		gp_labels_add(labels, "irq", key->irq ? key->irq : context);
	if (gate && spec->keys & GP_SPLIT_CALLER)
		gp_labels_add(labels, "caller", key->caller);
	for (unsigned i = 0; gate && i < spec->by_values->len; i++) {
		const struct gp_value_spec *value = spec->by_values->pdata[i];

		if (gate->rules.by_slots[i] != GP_NO_SLOT)
			add_value_label(labels, value->text, gate, gate->rules.by_slots[i],
					key->unreadable >> i & 1 ? NULL : &key->values[i],
					key->texts[i]);
	}
	return labels;
}

static struct gp_row *row_of(const struct collector *collector, uint32_t gate)
{
	return gate < collector->rows->len ? collector->rows->pdata[gate]
					   : collector->result->whole;
}

/* A gate is no surer of its count than its guards are of theirs. */
static const char *mark_of(const struct gp_plan *plan, const struct gp_gate *gate)
{
	uint64_t guards = gate->needs | gate->paused_by;

	for (unsigned i = 0; guards && !gate->mark && i < plan->gates->len; i++) {
		const struct gp_gate *guard = plan->gates->pdata[i];

		if (guard->mark && guard->guard >= 0 && guards >> guard->guard & 1)
			return guard->mark;
	}
	return gate->mark;
}

static void add_part(void *context, const struct gp_tally_row *from)
{
	const struct collector *collector = context;
	const struct gp_gate *gate = gate_of(collector, from->gate);
	struct gp_row *parent = row_of(collector, from->gate);
	g_autoptr(GArray) labels = from->keyed ? labels_of(collector, gate, &from->key) : NULL;
	struct gp_row *part;

	if (!parent || parent->missing || !labels || !labels->len)
		return;
	part = gp_row_part_keyed(parent, labels);
	part->mark = gate ? mark_of(collector->plan, gate) : NULL;
	if (!part->comm)
		part->comm = g_strdup(from->key.comm);
	fill(collector, part, gate, from);
}

static bool shows_in_vain(const struct gp_plan *plan, const struct gp_gate *gate)
{
	bool shows = gate->keying.role ? gate->keying.options->shown->len > 0 : !!gate->shown_as[0];

	return shows && plan->spec->purpose == GP_FOR_STAT && !plan->top && !plan->spec->spans_path;
}

/* Where an engine saw nothing of a gate and knows that it could not have, that is no zero. */
static const char *why_not_placed(const struct gp_tally_row *row)
{
	if (!row || row->spans || row->unclosed || row->missed || row->rejected ||
	    row->counts[0].counted)
		return NULL;
	return row->counts[0].reason;
}

static bool tests_memory(const struct gp_rules *rules)
{
	return (rules->at_open.count || rules->at_close.count) &&
	       (rules->computed[0] || rules->computed[1] || rules->n_strings);
}

static struct gp_row *add_gate(const struct collector *collector, unsigned index,
			       const struct gp_tally *tally)
{
	const struct gp_gate *gate = gate_of(collector, index);
	g_autofree char *why = gp_plan_why_missing(collector->plan, index);
	struct gp_row *row = gp_result_gate_named(collector->result, gate->name);

	row->gate_id = gate->id;
	row->missing = g_intern_string(gate->unprobed ? gp_notes_find(gate->notes, GP_NOTE_UNPROBED)
						      : why);
	row->mark = row->missing ? NULL : mark_of(collector->plan, gate);
	for (unsigned i = 0; !row->missing && gp_notes_text(gate->notes, i); i++)
		gp_row_add_note(row, "%s", gp_notes_text(gate->notes, i));
	if (!row->missing)
		row->missing = g_intern_string(why_not_placed(gp_tally_find(tally, index, NULL)));
	if (shows_in_vain(collector->plan, gate))
		gp_row_add_note(row, "the values of --show are listed by --top N or --spans FILE");
	fill(collector, row, gate, gp_tally_find(tally, index, NULL));
	if (row->missed > 0 && tests_memory(&gate->rules))
		gp_row_add_note(row,
				"a span is missed where --if needs a value that is unreadable");
	return row;
}

/* What a guard's reader must know, the readers of the gates that depend on it must know. */
static void add_note(const struct collector *collector, uint32_t index, const char *text)
{
	const struct gp_gate *about = gate_of(collector, index);
	const struct gp_row *row = row_of(collector, index);

	if ((about && about->removed) || (row && !g_strcmp0(row->missing, text)))
		return;
	if (row)
		gp_row_add_note(row_of(collector, index), "%s", text);
	else if (about && about->keying.is_helper)
		gp_row_add_note(row_of(collector, about->keying.gate), "%s: %s", about->name, text);
	else if (about && about->left_out)
		gp_row_add_note(collector->result->whole, "%s: %s", about->name, text);
	for (unsigned i = 0; about && about->guard >= 0 && i < collector->rows->len; i++) {
		const struct gp_gate *gate = gate_of(collector, i);

		if (row_of(collector, i) && (gate->needs | gate->paused_by) >> about->guard & 1)
			gp_row_add_note(row_of(collector, i), "%s: %s", about->name, text);
	}
}

static void add_soft_notes(const struct collector *collector)
{
	g_autofree char *cpu = gp_soft_cpu_note();

	gp_row_add_note(collector->result->whole, "%s", cpu);
	if (gp_plan_features(collector->plan, true) & GP_FEATURE_CONTEXTS)
		gp_row_add_note(collector->result->whole,
				"soft events count only the task; any other event of this run "
				"includes the interrupts that fell in its spans");
	if (collector->plan->top || collector->plan->wants_spans)
		gp_row_add_note(
			collector->result->whole,
			"the times of single spans include the work of counting in software");
}

static void add_notes(const struct collector *collector, const struct gp_tally *tally)
{
	g_autoptr(GString) user_only = g_string_new(NULL);

	for (unsigned i = 0; i < collector->rows->len; i++) {
		const struct gp_gate *gate = gate_of(collector, i);
		g_autofree char *why =
			gate->left_out ? gp_plan_why_missing(collector->plan, i) : NULL;

		if (why)
			add_note(collector, i, why);
		for (unsigned j = 0; !why && !row_of(collector, i) && gp_notes_text(gate->notes, j);
		     j++)
			add_note(collector, i, gp_notes_text(gate->notes, j));
	}
	for (unsigned i = 0; i < tally->notes->len; i++)
		add_note(collector, g_array_index(tally->notes, struct gp_tally_note, i).gate,
			 g_array_index(tally->notes, struct gp_tally_note, i).text);
	for (unsigned i = 0; i < collector->plan->events->len; i++) {
		const struct gp_event *event = collector->plan->events->pdata[i];

		if (event->user_only && !event->missing && event->kind != GP_EVENT_CLOCK &&
		    event->kind != GP_EVENT_SWITCHES)
			g_string_append_printf(user_only, "%s%s", user_only->len ? ", " : "",
					       event->name);
	}
	if (user_only->len)
		gp_row_add_note(collector->result->whole,
				"counted in user space only, for lack of privilege: %s",
				user_only->str);
}

/* Each CPU, core and socket was there for the whole run: their durations do not add up. */
static void time_places(const struct collector *collector)
{
	struct gp_row *whole = collector->result->whole;

	for (unsigned i = 0; collector->plan->by == GP_BY_CPU && i < whole->parts->len; i++)
		if (!gp_value_known(gp_row_at(whole->parts->pdata[i], 0)) &&
		    !gp_row_at(whole, 0)->per_span)
			*gp_row_slot(whole->parts->pdata[i], 0) = *gp_row_at(whole, 0);
}

static void subtract(struct gp_tally_count *whole, const struct gp_tally_count *part)
{
	if (!part->counted)
		*whole = (struct gp_tally_count){ .reason = part->reason,
						  .per_span = whole->per_span };
	whole->total -= MIN(whole->total, part->total);
	whole->uncertainty += part->uncertainty;
}

/* --not-in with no gate. */
static void leave_out(const struct collector *collector, struct gp_tally *tally)
{
	for (unsigned i = 0; i < tally->rows->len; i++) {
		const struct gp_tally_row *row = tally->rows->pdata[i];
		const struct gp_gate *gate = gate_of(collector, row->gate);
		struct gp_tally_row *whole;

		if (!gate || !gate->left_out)
			continue;
		whole = gp_tally_find(tally, GP_WHOLE, row->keyed ? &row->key : NULL);
		for (unsigned event = 0; whole && event < collector->plan->events->len; event++)
			subtract(&whole->counts[event], &row->counts[event]);
		if (whole && whole->counts[0].counted)
			whole->counts[0].reason =
				"time left out in several threads at once is taken off for each";
		gp_row_add_note(collector->result->whole, "what happened inside %s is left out",
				gate->name);
	}
}

/* A gate has one span at a time, which then runs from one request's --on to another's --off. */
static void mark_overlaps(const struct gp_plan *plan, struct gp_tally *tally)
{
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];
		const struct gp_tally_row *gate = gp_tally_find(tally, row->gate, NULL);

		if (!gate || !gate->overlapped || row->counts[0].reason)
			continue;
		if (((const struct gp_gate *)plan->gates->pdata[row->gate])->keying.role)
			row->counts[0].reason =
				"--on fired for a --key that was open, so a span may "
				"pair one request's start with another's end";
		else
			row->counts[0].reason = "--on fired while the gate was open, so a span may "
						"pair one request's start with another's end; "
						"--key VALUE tells requests apart";
	}
}

void gp_collect(struct gp_result *result, const struct gp_plan *plan, struct gp_tally *tally,
		const struct gp_span_log *spans)
{
	g_autoptr(GPtrArray) rows = g_ptr_array_new();
	g_autoptr(GHashTable) places = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	struct collector collector = { result, plan, .rows = rows, .places = places };

	mark_overlaps(plan, tally);
	collector.has_soft_events = gp_events_find_soft(plan->events);
	for (unsigned i = 0; i < plan->events->len; i++)
		collector.index[i] = gp_result_event_index(
			result, ((const struct gp_event *)plan->events->pdata[i])->name);
	result->overhead_ns = (double)(tally->overhead_ns + tally->switch_cost_ns);
	result->target_cpu_ns = (double)tally->target_cpu_ns;
	leave_out(&collector, tally);
	fill(&collector, result->whole, NULL, gp_tally_find(tally, GP_WHOLE, NULL));
	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];
		bool shown = gp_gate_is_named(gate) && !gate->left_out && !gate->removed;

		g_ptr_array_add(rows, shown ? add_gate(&collector, i, tally) : NULL);
		if (shown)
			gp_span_log_top(spans, i, rows->pdata[i]);
	}
	gp_tally_drain(tally, add_part, &collector);
	time_places(&collector);
	add_notes(&collector, tally);
	if (collector.has_soft_events)
		add_soft_notes(&collector);
	gp_result_finish(result);
}
