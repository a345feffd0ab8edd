/* NOLINTBEGIN(misc-no-recursion): GP_DEEPEST_TREE bounds it */
#include "engine/inline/call_times.h"

#include <math.h>

/* Some clocks step as seldom as this, which rounds each timed call up or down at random. */
#define CLOCK_STEP_NS 10
/* A translation lies elsewhere than its original, so it can be this much slower or faster. */
#define PLACEMENT_ERROR 0.05
/* A sampled time is given with so many standard deviations. */
#define DEVIATIONS 2
/* Cut spans hardly bias a sample while they are less of it than this, by number and by time. */
#define HARMLESS_CUTS 0.1

/* All in nanoseconds. See struct gp_node_counts. */
struct node_times {
	double owned, error, lent, borrowed;
	double cut_spans, cut_ns; /* those whose end --budget left out, and those ends */
	double unseen_calls;
	bool is_sampled;
};

struct gp_call_times {
	const struct gp_channel *channel;
	GHashTable *nodes; /* struct gp_call_node -> struct node_times */
	double call_ns, tick_ns;
};

/* What a node and all below it come to. */
struct subtree {
	double error;	      /* but for that of sampling and of waiting */
	double waiting_error; /* which only the wall time has */
	double borrowed;      /* from the nodes above it */
};

struct gp_call_times *gp_call_times_new(const struct gp_channel *channel)
{
	struct gp_call_times *times = g_new(struct gp_call_times, 1);

	*times = (struct gp_call_times){ channel, g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	return times;
}

void gp_call_times_free(struct gp_call_times *times)
{
	g_hash_table_unref(times->nodes);
	g_free(times);
}

static double to_ns(int64_t work)
{
	return (double)work / (1U << GP_FRACTION_BITS);
}

static struct node_times *times_of(struct gp_call_times *times, const struct gp_call_node *node)
{
	struct node_times *found = g_hash_table_lookup(times->nodes, node);

	if (!found) {
		found = g_new0(struct node_times, 1);
		g_hash_table_insert(times->nodes, (void *)node, found);
	}
	return found;
}

void gp_call_times_add(struct gp_call_times *times, struct gp_call_node *node,
		       const struct gp_node_counts *counts)
{
	struct node_times *sum = times_of(times, node);

	sum->owned += to_ns(counts->self);
	sum->error += fabs(to_ns(counts->error));
	sum->lent += to_ns(counts->lent);
	sum->borrowed += to_ns(counts->borrowed);
	sum->is_sampled |= !!(counts->flags & GP_CALL_SAMPLED);
	if (counts->flags & GP_CALL_CUT) {
		sum->cut_spans += (double)counts->calls;
		sum->cut_ns += to_ns(counts->self);
	}
}

void gp_call_times_add_unseen(struct gp_call_times *times, struct gp_call_node *node, double calls)
{
	times_of(times, node)->unseen_calls += calls;
	node->lost_probes = true;
}

static bool is_clock(const struct gp_call_times *times, unsigned event)
{
	return !event || times->channel->control->clocks >> event & 1;
}

/* Calls of a function, which translations followed. */
static double followed_calls(const struct gp_call_node *node)
{
	return node->parent && node->object ? node->calls : 0;
}

/* Of an amount that was found by ticks. Even one that got no tick may have deserved one. */
static double sampling_error(const struct gp_call_times *times, double ns)
{
	return DEVIATIONS * sqrt(times->tick_ns * (MAX(ns, 0) + times->tick_ns / 4));
}

/*
 * The thread is preempted in the time that following adds, too, and that share of its wait is none
 * of the function's. `added_ns` is the most that this time may be. A system call may wait for
 * another thread whose calls are being followed, and so for as much longer as following has cost.
 */
static double waiting_error(const struct gp_call_times *times, const struct gp_call_node *node,
			    double gross_ns, double added_ns)
{
	const struct gp_arena *arena = times->channel->arena;
	uint32_t cpu_clocks = times->channel->control->clocks & ~1U;
	double waited_ns = cpu_clocks ? MAX(-node->amounts[__builtin_ctz(cpu_clocks)].self, 0) : 0;

	if (node->kind == GP_CALLS_SYSTEM && GP_PEEK(arena->threads) > 1 &&
	    !g_str_has_suffix(node->name, "sleep"))
		return MIN(waited_ns, (double)GP_PEEK(arena->overhead.cpu_ns));
	if (node->kind == GP_CALLS_SYSTEM || added_ns <= 0)
		return 0;
	return waited_ns * added_ns / MAX(gross_ns - waited_ns, added_ns);
}

/* Half of a call's cost falls before the entry's look at the ticks, and so in the caller. */
static struct subtree take_costs_off(struct gp_call_times *times, struct gp_call_node *node)
{
	const struct node_times own = *times_of(times, node);
	struct subtree sum = { .borrowed = own.borrowed - own.lent };
	double gross_ns = own.owned - own.lent + own.borrowed, calls = followed_calls(node);
	double cost_ns, error, waiting, self_sampled, total_sampled = 0;
	bool has_samples = own.is_sampled;

	for (unsigned i = 0; i < node->children->len; i++) {
		struct gp_call_node *child = node->children->pdata[i];
		struct subtree below = take_costs_off(times, child);

		sum.error += below.error;
		sum.waiting_error += below.waiting_error;
		sum.borrowed += below.borrowed;
		calls += followed_calls(child) * (child->kind == GP_CALLS_RECURSIVE ? 2 : 1);
		has_samples |= times_of(times, child)->is_sampled;
	}
	cost_ns = gp_call_kind_has_self(node->kind) ? calls * times->call_ns / 2 : 0;
	error = own.error + cost_ns * GP_CALL_COST_ERROR_PERCENT / 100 +
		CLOCK_STEP_NS * sqrt(node->calls);
	waiting = waiting_error(times, node, gross_ns, cost_ns + own.error);
	if (node->kind != GP_CALLS_SYSTEM && node->name != gp_left_out_key().name)
		error += PLACEMENT_ERROR * MAX(gross_ns - cost_ns, 0);
	sum.error += error;
	sum.waiting_error += waiting;
	self_sampled = has_samples || own.lent > 0
			       ? sampling_error(times, own.borrowed + MIN(own.lent, gross_ns))
			       : 0;
	if (own.is_sampled || sum.borrowed > 1)
		total_sampled = sampling_error(times, sum.borrowed);
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		if (!is_clock(times, event))
			continue;
		node->amounts[event].self += gross_ns - cost_ns;
		node->amounts[event].self_error = error + self_sampled + (event ? 0 : waiting);
		node->amounts[event].measured_total_error =
			MAX(round(sum.error + total_sampled + (event ? 0 : sum.waiting_error)), 1);
	}
	return sum;
}

/* How much of a child's total is open to doubt. */
static double leeway(const struct gp_call_amount *amount)
{
	return CLAMP(amount->total, 0, amount->measured_total_error);
}

/*
 * With costs taken off and samples given away, a part can come out below 0. Raising each such part
 * would raise every total, so the difference comes off the parts beside it, as far as their errors
 * allow. `total` is what the node must come to.
 */
static void make_positive(struct gp_call_node *node, unsigned event, double total)
{
	struct gp_call_amount *own = &node->amounts[event];
	double own_leeway = CLAMP(own->self, 0, own->self_error), leeways = own_leeway;
	double excess = MAX(own->self, 0) - total, share;

	for (unsigned i = 0; i < node->children->len; i++) {
		const struct gp_call_node *child = node->children->pdata[i];

		excess += MAX(child->amounts[event].total, 0);
		leeways += leeway(&child->amounts[event]);
	}
	share = leeways > 0 ? CLAMP(excess / leeways, 0, 1) : 0;
	own->self = MAX(own->self, 0) - share * own_leeway;
	for (unsigned i = 0; i < node->children->len; i++) {
		struct gp_call_node *child = node->children->pdata[i];
		const struct gp_call_amount *amount = &child->amounts[event];

		make_positive(child, event, MAX(amount->total, 0) - share * leeway(amount));
	}
}

/* What the unseen calls of a leaf took has been counted as its caller's own. */
static void estimate_unprobed(struct gp_call_times *times, struct gp_call_node *parent)
{
	for (unsigned i = 0; i < parent->children->len; i++) {
		struct gp_call_node *node = parent->children->pdata[i];
		double unseen = times_of(times, node)->unseen_calls;

		estimate_unprobed(times, node);
		if (!node->lost_probes || node->calls <= 0)
			continue;
		for (unsigned event = 0; event < node->tree->n_events; event++) {
			struct gp_call_amount *own = &node->amounts[event],
					      *callers = &parent->amounts[event];
			double moved =
				CLAMP(own->self * unseen / node->calls, 0, MAX(callers->self, 0));

			own->self += moved;
			callers->self -= moved;
			callers->self_error += MAX(callers->self, 0) + moved;
		}
		node->calls = round(node->calls + unseen);
		node->mark = unseen > 0 ? "--budget took its probes out, so this is scaled up from "
					  "its earlier calls"
					: "--budget took its probes out, and its later calls are "
					  "part of its caller";
	}
}

static void scale_up(struct gp_call_node *node, double calls, const double *amounts)
{
	if (node->parent) {
		node->calls = round(node->calls * calls);
		node->mark = node->mark
				     ?: "--budget left some spans out, so this is scaled up from "
					"the rest";
	}
	for (unsigned event = 0; event < node->tree->n_events; event++) {
		struct gp_call_amount *amount = &node->amounts[event];

		amount->self *= amounts[event];
		amount->self_error =
			amount->self_error * amounts[event] + !node->parent * amount->self;
		amount->measured_total_error *= node->parent ? amounts[event] : 1;
	}
	for (unsigned i = 0; i < node->children->len; i++)
		scale_up(node->children->pdata[i], calls, amounts);
}

static void mark_as_partial(struct gp_call_node *parent, const struct gp_call_node *left_out)
{
	for (unsigned i = 0; i < parent->children->len; i++) {
		struct gp_call_node *node = parent->children->pdata[i];

		if (node != left_out && !node->mark)
			node->mark = "--budget left part of the time out, and this is only what "
				     "was seen in the rest";
		mark_as_partial(node, left_out);
	}
}

/*
 * Whole spans are a fair sample of the others. The start of a span says nothing about its end, but
 * the first few are often cut, since all their code has yet to be translated.
 */
static void allow_for_budget(struct gp_call_times *times, struct gp_call_tree *tree)
{
	struct gp_call_node *root = tree->root;
	struct gp_call_node *left_out = gp_call_node_child(root, gp_left_out_key());
	const struct node_times *cuts = times_of(times, left_out);
	double whole_spans = root->calls - left_out->calls;
	double followed_ns = root->amounts[0].total - left_out->amounts[0].total;
	double factors[GP_AGENT_EVENTS] = { 0 };

	if (left_out->calls <= 0 || root->amounts[0].total <= 0)
		return;
	tree->followed_share = MAX(1 - left_out->amounts[0].total / root->amounts[0].total, 1e-6);
	if (whole_spans <= 0 || cuts->cut_spans > HARMLESS_CUTS * whole_spans ||
	    cuts->cut_ns > HARMLESS_CUTS * followed_ns) {
		mark_as_partial(root, left_out);
		root->amounts[0].self_error += left_out->amounts[0].total;
		return;
	}
	for (unsigned event = 0; event < tree->n_events; event++) {
		double followed = root->amounts[event].total - left_out->amounts[event].total;

		factors[event] = followed > 0 ? root->amounts[event].total / followed : 1;
		left_out->amounts[event].self = 0;
	}
	scale_up(root, root->calls / (whole_spans + cuts->cut_spans), factors);
	left_out->calls = 0;
}

void gp_call_times_settle(struct gp_call_times *times, struct gp_call_tree *tree, double tick_ns)
{
	times->call_ns =
		to_ns((int64_t)(GP_PEEK(times->channel->arena->tree_costs.call) & UINT32_MAX));
	times->tick_ns = tick_ns;
	take_costs_off(times, tree->root);
	gp_call_tree_finish(tree);
	for (unsigned event = 0; event < tree->n_events; event++)
		if (is_clock(times, event))
			make_positive(tree->root, event, MAX(tree->root->amounts[event].total, 0));
	estimate_unprobed(times, tree->root);
	gp_call_tree_finish(tree);
	allow_for_budget(times, tree);
	gp_call_tree_tidy(tree);
}
/* NOLINTEND(misc-no-recursion) */
