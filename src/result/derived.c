/* Figures that are worked out from a row's events: the built-in ones, -M and --metric. */
#include "base/array.h"
#include "result/result.h"
#include "spec/metric.h"

#include <math.h>

#define MOST_PERCENT 110 /* that is put down to the scatter of estimates */

enum formula {
	RATIO,
	PERCENT,
	DIFFERENCE
};

/* `left` and `right` are generic events, which a result may have under any name. */
static const struct rule {
	const char *name, *left, *right;
	enum formula formula;
	enum {
		ANYWHERE,
		IN_GATES,
		IN_WHOLE
	} where;
} rules[] = {
	{ "off-CPU time", GP_DURATION, "task-clock", DIFFERENCE, IN_GATES },
	{ "CPUs utilized", "task-clock", GP_DURATION, RATIO, IN_WHOLE },
	{ "IPC", "instructions", "cycles", RATIO },
	{ "branch miss rate", "branch-misses", "branches", PERCENT },
	{ "cache miss rate", "cache-misses", "cache-references", PERCENT },
	{ "L1 load miss rate", "L1-dcache-load-misses", "L1-dcache-loads", PERCENT },
	{ "LLC load miss rate", "LLC-load-misses", "LLC-loads", PERCENT },
	{ "dTLB load miss rate", "dTLB-load-misses", "dTLB-loads", PERCENT },
};

struct stored_metric {
	char *definition;
	const char *unit; /* interned; NULL for a --metric */
	char **inputs;	  /* the events, and then "spans" */
	struct gp_metric *parsed;
};

void gp_result_metric_free(void *data)
{
	struct stored_metric *metric = data;

	gp_metric_free(metric->parsed);
	g_strfreev(metric->inputs);
	g_free(metric->definition);
	g_free(metric);
}

const char *gp_result_metric_definition(const struct gp_result *result, unsigned index,
					const char **unit)
{
	const struct stored_metric *metric = result->metrics->pdata[index];

	*unit = metric->unit;
	return metric->definition;
}

/* -1 where there is none of that name. */
static int metric_index(const struct gp_result *result, const char *name)
{
	for (unsigned i = 0; i < result->metrics->len; i++)
		if (g_str_equal(((struct stored_metric *)result->metrics->pdata[i])->parsed->name,
				name))
			return (int)i;
	return -1;
}

struct gp_error *gp_result_add_metric(struct gp_result *result, const char *definition,
				      const char *unit)
{
	g_auto(GStrv) inputs = g_new0(char *, result->events->len + 2);
	struct gp_metric *parsed = NULL;
	struct stored_metric *metric;

	if (result->metrics->len >= GP_MAX_RESULT_EVENTS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "more than %d metrics",
				    GP_MAX_RESULT_EVENTS);
	for (unsigned i = 0; i < result->events->len; i++)
		inputs[i] = g_strdup(gp_result_event(result, i));
	inputs[result->events->len] = g_strdup("spans");
	GP_TRY(gp_metric_parse(definition, (const char *const *)inputs, &parsed));
	parsed->mixes_times = unit != NULL;
	if (metric_index(result, parsed->name) >= 0)
		g_ptr_array_remove_index(result->metrics, metric_index(result, parsed->name));
	metric = g_new(struct stored_metric, 1);
	*metric = (struct stored_metric){ g_strdup(definition), g_intern_string(unit),
					  g_steal_pointer(&inputs), parsed };
	g_ptr_array_add(result->metrics, metric);
	return NULL;
}

void gp_result_adopt_metrics(struct gp_result *result, const struct gp_result *other)
{
	for (unsigned i = 0; i < other->metrics->len; i++) {
		const struct stored_metric *metric = other->metrics->pdata[i];

		/* It parsed once, against events that this result has too. */
		if (metric_index(result, metric->parsed->name) < 0)
			gp_error_free(
				gp_result_add_metric(result, metric->definition, metric->unit));
	}
}

static struct gp_metric_input input_of(const struct gp_row *row, int event)
{
	const struct gp_value *value = gp_row_at(row, event);

	if (!gp_value_known(value))
		return (struct gp_metric_input){ .schedule = -1 };
	return (struct gp_metric_input){ true, (double)value->total, value->coverage,
					 gp_result_event_at(row->result, event)->group,
					 value->standing == GP_ESTIMATED };
}

static void add_figure(GArray *all, const char *name, const char *unit,
		       struct gp_metric_value figure)
{
	struct gp_derived_info info = { sizeof(info), name, unit, GP_MEASURED, NULL, figure.value };

	if (!figure.known) {
		info.standing = GP_NOT_COUNTED;
		info.reason = figure.reason;
		info.value = NAN;
	} else if (figure.estimated) {
		info.standing = GP_ESTIMATED;
		info.reason = "its events are estimates";
	}
	g_array_append_val(all, info);
}

static bool has_generic(const struct gp_row *row, unsigned event, const char *what)
{
	const char *own = gp_result_event_at(row->result, event)->is.what;

	/* Either clock gives a thread's time on a CPU. */
	return own && gp_value_known(gp_row_at(row, (int)event)) &&
	       (g_str_equal(own, what) ||
		(g_str_equal(own, "cpu-clock") && g_str_equal(what, "task-clock")));
}

int gp_row_find_generic(const struct gp_row *row, const char *what)
{
	for (unsigned i = 0; i < row->result->events->len; i++)
		if (has_generic(row, i, what))
			return (int)i;
	return -1;
}

static bool count_same_code(const struct gp_row *row, unsigned left, unsigned right)
{
	const struct gp_identity *a = &gp_result_event_at(row->result, left)->is;
	const struct gp_identity *b = &gp_result_event_at(row->result, right)->is;

	return a->levels == b->levels && a->cores == b->cores &&
	       gp_row_covers(row, left) == gp_row_covers(row, right);
}

/* Finds a rule's two events where they count the same code, as instructions:u and cycles:u do. */
static bool find_pair(const struct gp_row *row, const struct rule *rule, int *left, int *right)
{
	int events = (int)row->result->events->len;

	for (*left = 0; *left < events; ++*left)
		for (*right = 0; *right < events && has_generic(row, *left, rule->left); ++*right)
			if (has_generic(row, *right, rule->right) &&
			    count_same_code(row, *left, *right))
				return true;
	return false;
}

static void apply_rule(GArray *all, const struct gp_row *row, const struct rule *rule)
{
	static const char *const units[] = { [RATIO] = "", [PERCENT] = "%", [DIFFERENCE] = "ns" };
	struct gp_metric_value figure = { .reason = "its events did not cover the same time" };
	struct gp_metric_input left, right;
	int left_index, right_index;

	if (rule->where == (gp_row_is_whole(row) ? IN_GATES : IN_WHOLE) ||
	    !find_pair(row, rule, &left_index, &right_index))
		return;
	left = input_of(row, left_index);
	right = input_of(row, right_index);
	if (right.value <= 0 || (rule->where != ANYWHERE && row->parent))
		return;
	figure.known = gp_metric_same_time(&left, &right);
	figure.estimated = left.estimated || right.estimated;
	if (rule->formula == DIFFERENCE)
		figure.value = MAX(left.value - right.value, 0);
	else
		figure.value = left.value / right.value * (rule->formula == PERCENT ? 100 : 1);
	add_figure(all, rule->name, units[rule->formula], figure);
}

static void apply_metric(GArray *all, const struct gp_row *row, const struct stored_metric *metric)
{
	unsigned events = g_strv_length(metric->inputs) - 1;
	g_autofree struct gp_metric_input *inputs = g_new(struct gp_metric_input, events + 1);

	for (unsigned i = 0; i < events; i++)
		inputs[i] = input_of(row, gp_result_event_index(row->result, metric->inputs[i]));
	inputs[events] = (struct gp_metric_input){ !row->missing && !gp_row_is_whole(row),
						   row->spans, 1, -1 };
	add_figure(all, metric->parsed->name, metric->unit ? metric->unit : "",
		   gp_metric_evaluate(metric->parsed, inputs));
}

/* The figures of -M topdown, on any CPU. Together they are all of the pipeline's slots. */
static bool is_topdown_share(const struct gp_derived_info *figure)
{
	static const char *const names[] = {
		"retiring",	    "bad speculation", "frontend bound",
		"backend bound",    "SMT contention",  "not stalled",
		"frontend stalled", "backend stalled", NULL
	};

	return g_strv_contains(names, figure->name);
}

static bool is_percentage(const struct gp_derived_info *figure)
{
	return figure->standing != GP_NOT_COUNTED && g_str_equal(figure->unit, "%");
}

static void withhold(struct gp_derived_info *figure, const char *reason)
{
	figure->standing = GP_NOT_COUNTED;
	figure->reason = reason;
	figure->value = NAN;
}

/*
 * Events that take turns see different moments of the program. Where the figures then contradict
 * each other, those moments were too unlike to compare.
 */
static void withhold_impossible_shares(GArray *all)
{
	double topdown = 0;

	GP_EACH(const struct gp_derived_info, figure, all)
		if (is_percentage(figure) && is_topdown_share(figure))
			topdown += figure->value;
	GP_EACH(struct gp_derived_info, figure, all) {
		if (!is_percentage(figure))
			continue;
		if (is_topdown_share(figure) && topdown > MOST_PERCENT)
			withhold(figure, "the shares add up to far more than 100%: their events "
					 "took turns, or the spans are too short");
		else if (figure->standing == GP_ESTIMATED && figure->value > MOST_PERCENT)
			withhold(figure, "its events took turns, and give more than 100%");
	}
}

GArray *gp_row_derive(const struct gp_row *row)
{
	GArray *all = g_array_new(FALSE, FALSE, sizeof(struct gp_derived_info));

	for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
		if (metric_index(row->result, rules[i].name) < 0)
			apply_rule(all, row, &rules[i]);
	for (unsigned i = 0; i < row->result->metrics->len; i++)
		apply_metric(all, row, row->result->metrics->pdata[i]);
	withhold_impossible_shares(all);
	return all;
}

double gp_result_overhead_share(const struct gp_result *result)
{
	double own_ns = result->target_cpu_ns - result->overhead_ns;

	if (result->overhead_ns == 0)
		return 0;
	return own_ns > 0 ? result->overhead_ns / own_ns : NAN;
}
