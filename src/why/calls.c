#include "why/calls.h"

#include "base/array.h"
#include "result/call_log.h"
#include "why/survey.h"

#include <math.h>

#define LEAST_SHARE 0.05
/* A time that grew is put down to the calls alone if they make this much of its ratio's logarithm.
 */
#define MOSTLY 0.75
#define NOTABLY_MORE 1.5

#define REMEDY "'gateprof why --tree' measures one, and so does 'gateprof tree --top 20 --json'"

struct comparison {
	struct gp_why_calls *why;
	double least_ns;
	/* By the slow spans' rings. Their counts are then lower bounds, which can prove only more
	 * calls. */
	double lost_calls;
};

static void add_log(struct gp_call_tree *tree, const struct gp_call_log *log)
{
	g_autoptr(GPtrArray) callers = g_ptr_array_new();

	g_ptr_array_add(callers, tree->root);
	tree->root->calls++;
	tree->root->amounts[0].self += (double)log->duration_ns;
	for (unsigned i = 0; i < log->calls->len; i++) {
		const struct gp_logged_call *call = gp_call_log_at(log, i);
		struct gp_call_node *caller = callers->pdata[call->depth - 1];
		struct gp_call_key key = *gp_call_log_function(log, call);
		struct gp_call_node *node;

		/* The tree saw the start of a call that only the ring lost. */
		key.kind = log->lost && key.kind == GP_CALLS_UNCOUNTED ? GP_CALLS_PLAIN : key.kind;
		node = gp_call_node_child(caller, key);
		if (!node) {
			i += call->below;
			continue;
		}
		g_ptr_array_set_size(callers, (int)call->depth);
		g_ptr_array_add(callers, node);
		node->calls++;
		node->amounts[0].self += (double)call->duration_ns;
		node->amounts[0].self_error += gp_call_log_error_ns(log, 1);
		caller->amounts[0].self -= (double)call->duration_ns;
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static double count_calls_below(const struct gp_call_node *node)
{
	double calls = 0;

	for (unsigned i = 0; i < node->children->len; i++) {
		const struct gp_call_node *child = node->children->pdata[i];

		calls += child->calls + count_calls_below(child);
	}
	return calls;
}

/*
 * The calls that a ring lost are still in the gate's tree. No node there can owe more calls or time
 * to the other spans than those had altogether, so what it has beyond that is the slow spans'.
 */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static void add_lost_calls(struct gp_call_node *slow, const struct gp_call_node *all,
			   double other_calls, double other_ns)
{
	for (unsigned i = 0; i < all->children->len; i++) {
		const struct gp_call_node *theirs = all->children->pdata[i];
		double least_ns = theirs->amounts[0].total - other_ns;
		struct gp_call_node *ours =
			least_ns > 0 ? gp_call_node_child(slow, gp_call_node_key(theirs)) : NULL;

		if (!ours)
			continue;
		ours->calls = MAX(ours->calls, theirs->calls - other_calls);
		ours->amounts[0].total = MAX(ours->amounts[0].total, least_ns);
		add_lost_calls(ours, theirs, other_calls, other_ns);
	}
}

static struct gp_call_cause compare_node(const struct gp_why_calls *why,
					 const struct gp_call_node *slow,
					 const struct gp_call_node *all)
{
	double slow_spans = (double)why->spans[GP_SLOW], others = (double)why->spans[GP_TYPICAL];
	struct gp_call_cause cause = { all };

	cause.error_ns[GP_SLOW] = slow->amounts[0].total_error / slow_spans;
	cause.error_ns[GP_TYPICAL] =
		(all->amounts[0].total_error + slow->amounts[0].total_error) / others;
	cause.calls[GP_SLOW] = slow->calls / slow_spans;
	cause.calls[GP_TYPICAL] = MAX(all->calls - slow->calls, 0) / others;
	cause.total_ns[GP_SLOW] = slow->amounts[0].total / slow_spans;
	if (cause.calls[GP_TYPICAL] > 0)
		cause.total_ns[GP_TYPICAL] =
			MAX(all->amounts[0].total - slow->amounts[0].total, 0) / others;
	cause.extra_ns = cause.total_ns[GP_SLOW] - cause.total_ns[GP_TYPICAL];
	cause.is_estimate =
		cause.error_ns[GP_SLOW] + cause.error_ns[GP_TYPICAL] > cause.extra_ns / 10 ||
		gp_call_node_mark(why->gate, all);
	return cause;
}

/* The counts are exact. The other spans' time is a difference, and may have vanished in its error.
 */
static enum gp_call_change change_of(const struct gp_call_cause *cause)
{
	double calls_ratio = cause->calls[GP_SLOW] / cause->calls[GP_TYPICAL];
	double typical_ns = cause->total_ns[GP_TYPICAL] + cause->error_ns[GP_TYPICAL];

	if (!(calls_ratio >= NOTABLY_MORE))
		return GP_SLOWER_CALLS;
	if (isinf(calls_ratio) || typical_ns <= 0 ||
	    log(calls_ratio) >= MOSTLY * log(cause->total_ns[GP_SLOW] / typical_ns))
		return GP_MORE_CALLS;
	return GP_MORE_AND_SLOWER_CALLS;
}

/*
 * More calls are blamed on the outermost function that had them, since its callees only follow.
 * Slower calls are blamed on the innermost. Returns the extra time that was explained.
 */
/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_TREE bounds it */
static double blame(const struct comparison *comparison, const struct gp_call_node *slow,
		    const struct gp_call_node *all)
{
	struct gp_call_cause cause = compare_node(comparison->why, slow, all);
	double below_ns = 0;

	if (cause.extra_ns < comparison->least_ns)
		return 0;
	cause.change = change_of(&cause);
	cause.is_bounded = comparison->lost_calls > 0;
	if (cause.is_bounded && cause.change == GP_MORE_AND_SLOWER_CALLS)
		cause.change = GP_MORE_CALLS;
	for (unsigned i = 0; cause.change != GP_MORE_CALLS && i < slow->children->len; i++) {
		const struct gp_call_node *twin = gp_call_node_twin(all, slow->children->pdata[i]);

		if (twin && gp_call_kind_has_self(twin->kind))
			below_ns += blame(comparison, slow->children->pdata[i], twin);
	}
	cause.extra_ns -= below_ns;
	cause.total_ns[GP_SLOW] -= below_ns;
	cause.is_estimate |= cause.is_bounded;
	if (cause.extra_ns < comparison->least_ns ||
	    (cause.is_bounded && cause.change != GP_MORE_CALLS))
		return below_ns;
	g_array_append_val(comparison->why->causes, cause);
	return below_ns + cause.extra_ns;
}

static int largest_first(const void *left, const void *right)
{
	return GP_COMPARE(((const struct gp_call_cause *)right)->extra_ns,
			  ((const struct gp_call_cause *)left)->extra_ns);
}

static void add_note(struct gp_why_calls *why, const char *note)
{
	if (note && !g_ptr_array_find_with_equal_func(why->notes, note, g_str_equal, NULL))
		g_ptr_array_add(why->notes, g_strdup(note));
}

static void compare_spans(struct gp_why_calls *why, uint64_t slower_than_ns)
{
	const struct gp_row *gate = why->gate;
	struct gp_histogram *durations = gp_row_at(gate, 0)->per_span;
	double tail_ns = durations ? (double)gp_start_of_tail(durations) : INFINITY;
	g_autoptr(gp_call_tree) slow = gp_call_tree_new(gate->name, 1);
	struct comparison comparison = { why };
	struct gp_call_cause whole;

	for (unsigned i = 0; i < gate->top->len; i++) {
		const struct gp_result_span *span = gate->top->pdata[i];

		if (!span->calls || (slower_than_ns ? span->calls->duration_ns <= slower_than_ns
						    : !(gp_span_get(span, 0) > tail_ns)))
			continue;
		add_log(slow, span->calls);
		add_note(why, span->calls->lost
				      ? "a slow span's ring of calls overran, so the slow spans' "
					"counts are lower bounds, and the others' upper bounds"
				      : span->calls->mark);
		comparison.lost_calls += (double)span->calls->lost;
	}
	gp_call_tree_finish(slow);
	why->spans[GP_SLOW] = (uint64_t)slow->root->calls;
	why->spans[GP_TYPICAL] = (uint64_t)MAX(gate->tree->root->calls - slow->root->calls, 0);
	if (!why->spans[GP_SLOW] || !why->spans[GP_TYPICAL])
		return;
	if (comparison.lost_calls > 0)
		add_lost_calls(slow->root, gate->tree->root,
			       MAX(count_calls_below(gate->tree->root) -
					   count_calls_below(slow->root) - comparison.lost_calls,
				   0),
			       gate->tree->root->amounts[0].total - slow->root->amounts[0].total);
	whole = compare_node(why, slow->root, gate->tree->root);
	memcpy(why->mean_ns, whole.total_ns, sizeof(why->mean_ns));
	comparison.least_ns = MAX(LEAST_SHARE * whole.extra_ns, 1);
	blame(&comparison, slow->root, gate->tree->root);
	g_array_sort(why->causes, largest_first);
	add_note(why, gp_call_node_mark(gate, gate->tree->root));
	if (why->spans[GP_SLOW] == gate->top->len)
		add_note(why,
			 "every span that was kept is slow, so the others may hold slow ones too");
}

/* What its kept spans take beyond the mean. */
static double excess_ns(const struct gp_row *gate)
{
	double sum = 0;

	for (unsigned i = 0; i < gate->top->len; i++)
		sum += gp_span_get(gate->top->pdata[i], 0) - gp_row_duration(gate) / gate->spans;
	return sum;
}

static const struct gp_row *choose_gate(const struct gp_result *result, const char *wanted)
{
	const struct gp_row *gate, *chosen = NULL;

	for (size_t i = 0; (gate = gp_result_gate(result, i)); i++)
		if (gate->tree && (!wanted || g_str_equal(wanted, gate->name)) &&
		    (!chosen || excess_ns(gate) > excess_ns(chosen)))
			chosen = gate;
	return chosen;
}

struct gp_error *gp_why_calls_new(const struct gp_result *result,
				  const struct gp_why_options *options, struct gp_why_calls **out)
{
	const struct gp_row *gate = choose_gate(result, options->gate);
	struct gp_why_calls *why;

	if (!gate && options->gate && gp_result_has_trees(result))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
				    "the result has no tree of a gate '%s'", options->gate);
	if (!gate || (gate->spans > 0 && !gate->top->len))
		return gp_error_new(
			GP_ERROR_USAGE, REMEDY,
			"a result can be explained only if it has a tree and kept spans");
	if (result->runs->len > 1)
		return gp_error_new(GP_ERROR_USAGE, "measure it without -r",
				    "the spans that a mean of runs kept are no part of its tree");
	*out = why = g_new0(struct gp_why_calls, 1);
	why->gate = gate;
	why->causes = GP_ARRAY_OF(struct gp_call_cause);
	why->notes = g_ptr_array_new_with_free_func(g_free);
	add_note(why, gate->missing);
	compare_spans(why, options->slower_than_ns);
	return NULL;
}

void gp_why_calls_free(struct gp_why_calls *why)
{
	g_array_unref(why->causes);
	g_ptr_array_unref(why->notes);
	g_free(why);
}
