/*
 * A node's extra time is its mean in slow spans less its mean in typical ones. The choice goes down
 * from each state for as long as one callee holds nearly all of that. Where the time spreads over
 * several callees, the question is whether those are causes of their own or parts of one:
 *
 *	handle > rehash > {hash, memset}	always in the same calls: the cause is rehash
 *	handle > rare > {reload, compact}	each in calls of its own: two causes
 *
 * What no cause holds is left unexplained, and so is whatever has too few samples to be believed.
 */
#include "why/causes.h"

#include "base/array.h"

#include <math.h>

#define NEARLY_ALL 0.95
#define LEAST_SHARE 0.04
#define FEWEST_SAMPLES 4
#define Z_95 1.96

struct choice {
	const uint64_t *spans;
	double least_ns;
	double typical_ns; /* on the CPU, in all */
	GArray *causes;
};

static double mean_ns(const struct choice *choice, const struct gp_activity *activity,
		      enum gp_side side)
{
	return choice->spans[side] ? activity->spent[side].ns / (double)choice->spans[side] : 0;
}

static double extra_of(const struct choice *choice, const struct gp_activity *activity)
{
	return mean_ns(choice, activity, GP_SLOW) - mean_ns(choice, activity, GP_TYPICAL);
}

static double margin_of(const struct choice *choice, const struct gp_activity *activity)
{
	const struct gp_spent *slow = &activity->spent[GP_SLOW];
	double variance = 0;

	/* With no gate there is one span, and only the luck of the samples. */
	if (choice->spans[GP_SLOW] == 1)
		return activity->state < GP_PREEMPTED ? Z_95 * slow->ns / sqrt((double)slow->pieces)
						      : 0;
	for (int side = 0; side < GP_SIDES; side++) {
		double count = (double)choice->spans[side], mean = mean_ns(choice, activity, side);

		if (count > 1)
			variance += MAX(activity->spent[side].squares / count - mean * mean, 0) /
				    (count - 1);
	}
	return Z_95 * sqrt(variance);
}

static bool is_only_in_slow(const struct gp_activity *activity)
{
	return activity->spent[GP_TYPICAL].spans <= activity->spent[GP_SLOW].spans / 50;
}

/*
 * A span that was held up unseen, as by a hypervisor, gets one late sample in whatever it was
 * running. So for code that typical spans run too, the first sample of each slow span is no
 * evidence.
 */
static bool is_credible(const struct choice *choice, const struct gp_activity *activity)
{
	const struct gp_spent *slow = &activity->spent[GP_SLOW];
	double evidence = (double)slow->pieces, expected = 0;

	if (activity->state >= GP_PREEMPTED || !activity->function || choice->spans[GP_SLOW] == 1)
		return true;
	if (choice->spans[GP_TYPICAL])
		expected = (double)activity->spent[GP_TYPICAL].pieces *
			   (double)choice->spans[GP_SLOW] / (double)choice->spans[GP_TYPICAL];
	if (!is_only_in_slow(activity))
		evidence -= (double)slow->spans;
	return evidence >= FEWEST_SAMPLES &&
	       evidence - expected >= MAX(3 * sqrt(expected), (double)slow->spans / 4);
}

static bool stands_apart(const struct choice *choice, const struct gp_activity *outer,
			 const struct gp_activity *inner)
{
	bool is_whole_call = !outer->parent || !outer->parent->parent ||
			     outer->spent[GP_TYPICAL].ns > 0.9 * choice->typical_ns;

	if (is_whole_call || inner->state >= GP_PREEMPTED || choice->spans[GP_SLOW] == 1 ||
	    (is_only_in_slow(inner) && !is_only_in_slow(outer)))
		return true;
	return inner->pairs_here > 0.8 * inner->pairs &&
	       inner->spent[GP_SLOW].spans < outer->spent[GP_SLOW].spans * 9 / 10;
}

/* Returns the extra time that the causes within `activity` hold. */
static double choose(struct choice *choice, const struct gp_activity *activity)
{
	double whole_ns = extra_of(choice, activity), held_ns = 0, rest_ns;

	for (unsigned i = 0; i < activity->children->len;) {
		const struct gp_activity *inner = activity->children->pdata[i++];

		if (extra_of(choice, inner) >= NEARLY_ALL * whole_ns) {
			activity = inner;
			i = 0;
		}
	}
	for (unsigned i = 0; i < activity->children->len; i++) {
		const struct gp_activity *inner = activity->children->pdata[i];

		if (extra_of(choice, inner) >= choice->least_ns &&
		    stands_apart(choice, activity, inner))
			held_ns += choose(choice, inner);
	}
	rest_ns = extra_of(choice, activity) - held_ns;
	if (rest_ns < choice->least_ns || !is_credible(choice, activity) ||
	    (!activity->parent && activity->state == GP_RUNNING && activity->children->len))
		return held_ns;

	struct gp_cause cause = { activity, rest_ns, margin_of(choice, activity) };

	if (choice->typical_ns > 0 && activity->function)
		cause.found = is_only_in_slow(activity) ? GP_FOUND_ONLY_IN_SLOW : GP_FOUND_LONGER;
	g_array_append_val(choice->causes, cause);
	return held_ns + rest_ns;
}

static int by_falling_extra(const void *a, const void *b)
{
	return GP_COMPARE(((const struct gp_cause *)b)->extra_ns,
			  ((const struct gp_cause *)a)->extra_ns);
}

GArray *gp_causes_choose(struct gp_activities *tree, const uint64_t spans[GP_SIDES],
			 double extra_ns)
{
	const GPtrArray *roots = gp_activities_roots(tree);
	struct choice choice = { spans, LEAST_SHARE * extra_ns, 0, GP_ARRAY_OF(struct gp_cause) };
	struct gp_cause others = { NULL };

	for (unsigned i = 0; i < roots->len; i++) {
		const struct gp_activity *root = roots->pdata[i];

		if (root->state == GP_RUNNING && !*root->what)
			choice.typical_ns = root->spent[GP_TYPICAL].ns;
	}
	for (unsigned i = 0; i < roots->len && extra_ns > 0; i++) {
		const struct gp_activity *root = roots->pdata[i];

		if (extra_of(&choice, root) >= choice.least_ns) {
			choose(&choice, root);
		} else if (root->state == GP_PREEMPTED) {
			others.extra_ns += extra_of(&choice, root);
			others.margin_ns = hypot(others.margin_ns, margin_of(&choice, root));
		}
	}
	if (extra_ns > 0 && others.extra_ns >= choice.least_ns) {
		others.activity =
			gp_activities_place(tree, GP_PREEMPTED, "various threads", NULL, 0)
				->activity;
		g_array_append_val(choice.causes, others);
	}
	g_array_sort(choice.causes, by_falling_extra);
	return choice.causes;
}
