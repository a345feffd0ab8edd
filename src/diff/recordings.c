/* Two recordings, symbol by symbol: what the samples taken in each say that it cost. */
#include "diff/diff.h"
#include "result/stacks.h"

#include <math.h>

enum {
	OLD,
	NEW,
	SIDES
};

struct symbol {
	const char *name, *object;
	struct gp_sampled cost[SIDES];
};

struct event {
	const char *name, *unit;
	uint64_t samples[SIDES];
	struct gp_sampled cost[SIDES];
	GHashTable *symbols; /* struct symbol, by name */
};

struct reading {
	struct gp_diff *diff;
	GPtrArray *events; /* struct event, of both sides */
	GPtrArray *own;	   /* the same, by this side's numbers */
	unsigned side;
};

static void event_free(void *event)
{
	g_hash_table_unref(((struct event *)event)->symbols);
	g_free(event);
}

static struct event *event_named(struct reading *reading, const struct gp_stack_event *about)
{
	struct event *event;

	for (unsigned i = 0; i < reading->events->len; i++)
		if (g_str_equal(((struct event *)reading->events->pdata[i])->name, about->name))
			return reading->events->pdata[i];
	event = g_new0(struct event, 1);
	event->name = gp_diff_keep(reading->diff, about->name);
	event->unit = gp_diff_keep(reading->diff, about->unit);
	event->symbols = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_ptr_array_add(reading->events, event);
	return event;
}

static void add_weight(struct gp_sampled *cost, struct gp_weight weight)
{
	cost->period += (double)weight.period;
	cost->squares += pow((double)weight.period, 2) / (double)MAX(weight.samples, 1);
}

/*
 * Two builds of a program rarely have the same file name, so objects tell only unnamed code
 * apart. Inlined code counts under the symbol that holds it, since inlining changes too.
 */
static void add_stack(void *context, const struct gp_weighed_stack *stack)
{
	struct reading *reading = context;
	struct event *event = reading->own->pdata[stack->event];
	size_t depth = 0;
	const struct gp_frame_function *function;
	g_autofree char *object = NULL;
	g_autofree char *name = NULL;
	struct symbol *symbol;

	while (depth + 1 < stack->n_frames && stack->frames[depth]->inlined)
		depth++;
	function = stack->frames[depth]->function;
	name = gp_stack_frame_name(stack->frames[depth]);
	symbol = g_hash_table_lookup(event->symbols, name);
	if (!symbol) {
		object = g_path_get_basename(function->object);
		symbol = g_new0(struct symbol, 1);
		symbol->name = gp_diff_keep(reading->diff, name);
		symbol->object = gp_diff_keep(reading->diff, object);
		g_hash_table_insert(event->symbols, g_steal_pointer(&name), symbol);
	}
	add_weight(&symbol->cost[reading->side], stack->weight);
	add_weight(&event->cost[reading->side], stack->weight);
	event->samples[reading->side] += stack->weight.samples;
}

static struct gp_error *read_side(struct gp_diff *diff, GPtrArray *events, unsigned which)
{
	struct gp_diff_side *side = which == OLD ? &diff->old : &diff->new;
	g_autoptr(gp_stacks) stacks = NULL;
	g_autoptr(GPtrArray) own = g_ptr_array_new();
	struct reading reading = { diff, events, own, which };
	const struct gp_recording_info *info;
	struct gp_error *error;

	GP_TRY(gp_stacks_load(side->path, NULL, &stacks));
	if (!stacks->recording)
		return gp_error_new(GP_ERROR_FORMAT, "give two results or two recordings",
				    "%s is a recording and %s is a result", diff->old.path,
				    side->path);
	/* A gate that is gone has no samples, which a limit must be able to fail on. */
	error = gp_stacks_narrow(stacks, diff->options.gate);
	if (error)
		gp_diff_warn(diff, "%s", gp_error_message(error));
	gp_error_free(error);
	for (unsigned i = 0; i < stacks->events->len; i++) {
		struct event *event = event_named(&reading, gp_stacks_event(stacks, i));

		g_ptr_array_add(own, event);
	}
	gp_stacks_visit(stacks, add_stack, &reading);
	info = gp_recording_info(stacks->recording);
	side->command = gp_diff_keep(diff, stacks->command);
	side->host = gp_diff_keep(diff, info->host);
	side->machine.arch = gp_diff_keep(diff, info->arch);
	side->machine.kernel = gp_diff_keep(diff, info->kernel);
	for (unsigned i = 0; i < stacks->warnings->len; i++)
		gp_diff_warn(diff, "%s: %s", side->path, (char *)stacks->warnings->pdata[i]);
	return NULL;
}

/* Real changes first, and then by size. */
static int compare_changes(const void *left, const void *right)
{
	const struct gp_change *a = left;
	const struct gp_change *b = right;
	double a_size = fabs(a->new_value - a->old_value);
	double b_size = fabs(b->new_value - b->old_value);

	if ((a->verdict == GP_VERDICT_SAME) != (b->verdict == GP_VERDICT_SAME))
		return a->verdict == GP_VERDICT_SAME ? 1 : -1;
	return a_size == b_size ? strcmp(a->subject, b->subject) : a_size < b_size ? 1 : -1;
}

static void compare_event(struct gp_diff *diff, const struct event *event)
{
	g_autofree char *summary =
		g_strdup_printf("%" G_GUINT64_FORMAT " samples, then %" G_GUINT64_FORMAT,
				event->samples[OLD], event->samples[NEW]);
	struct gp_change change = gp_change_unknown(NULL, event->name, event->unit);
	g_autoptr(GList) symbols = g_hash_table_get_values(event->symbols);
	unsigned peers = g_hash_table_size(event->symbols);

	gp_diff_begin_section(diff, event->name, summary);
	if (!event->samples[OLD] || !event->samples[NEW]) {
		change.reason = event->samples[OLD] ? "the new recording has no samples of it"
						    : "the old recording has no samples of it";
		change.old_value = event->samples[OLD] ? event->cost[OLD].period : NAN;
		change.new_value = event->samples[NEW] ? event->cost[NEW].period : NAN;
		gp_diff_add(diff, &change);
		return;
	}
	gp_compare_sampled(event->cost[OLD], event->cost[NEW], 1, diff->options.drift, &change);
	gp_diff_add(diff, &change);
	for (const GList *link = symbols; link; link = link->next) {
		const struct symbol *symbol = link->data;

		change.subject = symbol->name;
		change.detail = symbol->object;
		gp_compare_sampled(symbol->cost[OLD], symbol->cost[NEW], peers, diff->options.drift,
				   &change);
		gp_diff_add(diff, &change);
	}
	qsort(gp_diff_at(diff, diff->changes->len - peers), peers, sizeof(change), compare_changes);
}

struct gp_error *gp_diff_recordings(struct gp_diff *diff)
{
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func(event_free);

	GP_TRY(read_side(diff, events, OLD));
	GP_TRY(read_side(diff, events, NEW));
	for (unsigned i = 0; i < events->len; i++) {
		const struct event *event = events->pdata[i];

		if (event->samples[OLD] || event->samples[NEW])
			compare_event(diff, event);
	}
	return NULL;
}
