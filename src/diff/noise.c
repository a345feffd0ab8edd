/*
 * Telling a change from noise.
 *
 * The spans of one run are not independent draws. They share a clock frequency, a sibling
 * hyperthread and an address-space layout, so a run knows its own mean to 0.1% and the next run
 * still differs by 5%. A t-test over spans would call every pair of runs different. So a margin
 * has three parts, which add in quadrature:
 *
 *	chance	what the data show: the spread between runs (-r), or else within the one run
 *	drift	what they cannot show, because each side's runs were made close together
 *	floor	what the instrument cannot resolve: the values' uncertainty, a time slice
 *
 * Disturbance only ever adds. A timing is therefore compared where it is least disturbed: in the
 * faster half of its runs, at its "quiet" span, under which lies 2% of the time. Weighing by time
 * passes over early returns, which a plain low percentile would mistake for the work. That is
 * blind to a change in the tail, so the mean is compared too, with the wider drift that it has.
 *
 * Counts such as page faults are a property of the program, not of the machine, and have no
 * drift. Where spans differ from one another, the mean's interval could still hide one more in
 * each. Galton's rank order test catches that: pair the two sides' spans by rank; if both come
 * from one distribution, the number of pairs that rose is uniform, so 39 in 40 rising is no luck.
 */
#include "diff/noise.h"

#include "pmu/soft.h"

#include <fnmatch.h>
#include <math.h>

#define QUIET_SHARE 0.02
#define QUIET_DRIFT 0.09 /* half way, in ratio, to a change of 20% */
#define LEAST_DRIFT 0.03
#define SAMPLED_DRIFT 0.15
#define MEAN_DRIFT_FACTOR 6 /* of one run's mean over its quiet spans' */
#define RUNS_MEAN_DRIFT_FACTOR 2
#define ENOUGH_RUNS 3
#define COST_UNCERTAINTY 0.25
#define TIME_SLICE_NS 1e6
#define RANK_PAIRS 200
#define Z_95 1.959964

enum nature {
	REPEATABLE, /* the same work gives the same count */
	MACHINE,    /* it depends on the machine's state, as time does */
	SCHEDULED,  /* it depends on what else is running */
};

/* The first match counts. */
static const struct {
	const char *pattern;
	enum nature nature;
} natures[] = {
	{ GP_SOFT_PREFIX "*", REPEATABLE },
	{ "*context-switches*", SCHEDULED },
	{ "*migrations*", SCHEDULED },
	{ "major-faults*", SCHEDULED },
	{ "sched:*", SCHEDULED },
	{ "irq*:*", SCHEDULED },
	{ "timer:*", SCHEDULED },
	{ "*cycles*", MACHINE },
	{ "*miss*", MACHINE },
	{ "*faults*", REPEATABLE },
	{ "*instructions*", REPEATABLE },
	{ "branches*", REPEATABLE },
	{ "mem:*", REPEATABLE },
	{ "*:????*", REPEATABLE }, /* a tracepoint, not a modifier */
};

struct estimate {
	double value;
	double variance; /* of `value` */
	double freedom;
};

/* One event in one row. */
struct side {
	const struct gp_row *row;
	const struct gp_value *value;
	const struct gp_result_event *event;
};

static struct side side_of(const struct gp_row *row, const char *event)
{
	int index = gp_result_event_index(row->result, event);

	return (struct side){ row, gp_row_at(row, index),
			      index < 0 ? NULL : gp_result_event_at(row->result, index) };
}

static bool is_uniform(const struct side *side)
{
	const struct gp_histogram *spans = side->value->per_span;

	return spans && spans->count >= 10 &&
	       gp_histogram_quantile(spans, 0.1) == gp_histogram_quantile(spans, 0.9);
}

static enum nature nature_of(const struct side *old, const struct side *new)
{
	if (*old->event->unit || MIN(old->value->coverage, new->value->coverage) < 1)
		return MACHINE;
	for (size_t i = 0; i < G_N_ELEMENTS(natures); i++)
		if (fnmatch(natures[i].pattern,
			    old->event->is.what ? old->event->is.what : old->event->name, 0) == 0)
			return natures[i].nature;
	return is_uniform(old) && is_uniform(new) ? REPEATABLE : MACHINE;
}

double gp_spans_in_total(const struct gp_row *row, const char *event)
{
	return row->spans + (event && g_str_has_prefix(event, GP_SOFT_PREFIX) ? row->unclosed : 0);
}

static double spans_in_total(const struct side *side)
{
	return gp_spans_in_total(side->row, side->event ? side->event->name : NULL);
}

static double spans_of(const struct side *side)
{
	return gp_row_is_whole(side->row) ? 1 : MAX(spans_in_total(side), 1);
}

static double uncertainty_per_span(const struct side *side)
{
	return side->value->uncertainty / spans_of(side);
}

static struct estimate mean_of(const struct side *side)
{
	const struct gp_histogram *spans = side->value->per_span;
	long double squares = 0;
	long double mean;
	double scale = side->event->scale;

	if (!spans || !spans->count)
		return (struct estimate){ (double)side->value->total / spans_of(side), 0,
					  INFINITY };
	mean = gp_histogram_sum(spans) / spans->count;
	for (unsigned i = 0; i < spans->n_buckets; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(spans, i);

		squares += bucket->count * powl(gp_histogram_typical(spans, bucket) - mean, 2);
	}
	squares /= (long double)MAX(spans->count - 1, 1) * spans->count;
	/* What unclosed spans add to the total belongs to no span, unless they are counted too. */
	mean = spans_in_total(side) < side->row->spans + side->row->unclosed
		       ? mean * scale
		       : side->value->total / spans_of(side);
	return (struct estimate){ (double)mean, (double)squares * scale * scale,
				  (double)MAX(spans->count - 1, 1) };
}

/* The value under which lie the spans that make up `share` of the total. */
static double weighted_quantile(const struct side *side, double share)
{
	const struct gp_histogram *spans = side->value->per_span;
	long double left = share * gp_histogram_sum(spans);
	const struct gp_bucket *bucket = gp_histogram_bucket(spans, 0);

	for (unsigned i = 1; i < spans->n_buckets && left > bucket->sum; i++) {
		left -= bucket->sum;
		bucket = gp_histogram_bucket(spans, i);
	}
	return (double)gp_histogram_typical(spans, bucket) * side->event->scale;
}

/* It is as doubtful as the distribution is steep there, as between a short path and a long one. */
static struct estimate quiet_of(const struct side *side)
{
	double reach;

	if (!side->value->per_span)
		return mean_of(side);
	reach = weighted_quantile(side, 1.5 * QUIET_SHARE) -
		weighted_quantile(side, QUIET_SHARE / 1.5);
	return (struct estimate){ weighted_quantile(side, QUIET_SHARE), pow(reach / Z_95, 2),
				  INFINITY };
}

/* The ranks that the median could have had by chance give its interval, whatever the shape. */
static struct estimate median_of(const struct side *side)
{
	const struct gp_histogram *spans = side->value->per_span;
	double reach, width;

	if (!spans)
		return mean_of(side);
	reach = MIN(Z_95 / 2 / sqrt((double)spans->count), 0.5);
	width = (double)(gp_histogram_quantile(spans, 0.5 + reach) -
			 gp_histogram_quantile(spans, 0.5 - reach));
	return (struct estimate){ (double)gp_histogram_quantile(spans, 0.5) * side->event->scale,
				  pow(width * side->event->scale / Z_95, 2), INFINITY };
}

static struct estimate spans_counted(const struct side *side)
{
	return (struct estimate){ side->row->spans, 0, INFINITY };
}

static struct estimate total_per_span(const struct side *side)
{
	return (struct estimate){ (double)(side->value->total / spans_of(side)), 0, INFINITY };
}

typedef struct estimate (*statistic)(const struct side *side);

static int compare_doubles(const void *left, const void *right)
{
	return (*(const double *)left > *(const double *)right) -
	       (*(const double *)left < *(const double *)right);
}

/* The statistic in each run that has it, rising. */
static GArray *in_each_run(const struct side *side, statistic of)
{
	const GPtrArray *runs = side->row->result->runs;
	GArray *values = g_array_new(FALSE, FALSE, sizeof(double));

	for (unsigned i = 0; i < runs->len; i++) {
		const struct gp_row *row = gp_row_twin(runs->pdata[i], side->row);
		struct side run =
			row && side->event ? side_of(row, side->event->name) : (struct side){ row };

		if (row && (!side->event || (gp_value_known(run.value) &&
					     (spans_in_total(&run) > 0 || gp_row_is_whole(row))))) {
			struct estimate estimate = of(&run);

			g_array_append_val(values, estimate.value);
		}
	}
	g_array_sort(values, compare_doubles);
	return values;
}

/* The mean of the first `kept` values, with Yuen's variance, in which the rest equal the last kept.
 */
static struct estimate trimmed_mean(const GArray *sorted, unsigned kept)
{
	const double *values = &g_array_index(sorted, double, 0);
	double sum = 0, squares = 0, centre;

	for (unsigned i = 0; i < kept; i++)
		sum += values[i];
	centre = (sum + (sorted->len - kept) * values[kept - 1]) / sorted->len;
	for (unsigned i = 0; i < sorted->len; i++)
		squares += pow(values[MIN(i, kept - 1)] - centre, 2);
	return (struct estimate){ sum / kept, squares / kept / (kept - 1), kept - 1 };
}

/* Sets *range to how far apart the runs were, as a ratio; or to infinity with too few to tell. */
static struct estimate over_runs(const struct side *side, statistic of, bool faster_half,
				 double *range)
{
	g_autoptr(GArray) values = in_each_run(side, of);
	unsigned count = values->len;

	*range = INFINITY;
	if (count < ENOUGH_RUNS)
		return of(side);
	if (g_array_index(values, double, 0) > 0)
		*range = g_array_index(values, double, count - 1) /
				 g_array_index(values, double, 0) -
			 1;
	return trimmed_mean(values, faster_half ? (count + 1) / 2 : count);
}

/* Student's t at 97.5%: a table where it falls steeply, and then the first terms of its series. */
static double t_95(double freedom)
{
	static const double table[] = { 12.706, 4.303, 3.182, 2.776, 2.571 };
	unsigned below = (unsigned)CLAMP(freedom, 1, 5);

	if (freedom >= 5)
		return Z_95 + 2.372 / freedom + 3.3 / (freedom * freedom);
	return table[below - 1] * pow(table[below] / table[below - 1], MAX(freedom - below, 0));
}

/* Welch's interval. */
static double chance(struct estimate old, struct estimate new)
{
	double variance = old.variance + new.variance;
	double spread = pow(old.variance, 2) / old.freedom + pow(new.variance, 2) / new.freedom;

	return t_95(spread > 0 ? variance * variance / spread : INFINITY) * sqrt(variance);
}

static void conclude(struct gp_change *change)
{
	change->verdict = change->low > 0    ? GP_VERDICT_MORE
			  : change->high < 0 ? GP_VERDICT_LESS
					     : GP_VERDICT_SAME;
}

static void settle(struct gp_change *change, const char *basis, double old, double new,
		   double margin)
{
	/* Two equal means may still differ in their last bit. */
	margin = MAX(margin, 1e-12 * old * (old != new));
	change->basis = basis;
	change->old_value = old;
	change->new_value = new;
	change->low = MAX(new - old - margin, -old);
	change->high = new - old + margin;
	conclude(change);
}

/* Narrows the interval to Galton's, where that shows a shift of nearly every span. */
static void pair_by_rank(const struct side *old, const struct side *new, struct gp_change *change)
{
	double difference = change->new_value - change->old_value;
	double shifts[RANK_PAIRS];
	double low, high;

	for (unsigned i = 0; i < RANK_PAIRS; i++) {
		double share = (i + 0.5) / RANK_PAIRS;

		shifts[i] = (double)gp_histogram_quantile(new->value->per_span, share) -
			    (double)gp_histogram_quantile(old->value->per_span, share);
	}
	qsort(shifts, RANK_PAIRS, sizeof(double), compare_doubles);
	low = shifts[RANK_PAIRS / 40] * old->event->scale;
	high = shifts[RANK_PAIRS - 1 - RANK_PAIRS / 40] * old->event->scale;
	if (low > 0 || high < 0) {
		change->low = MAX(change->low, MIN(low, difference));
		change->high = MIN(change->high, MAX(high, difference));
	}
	conclude(change);
}

static struct estimate count_of(const struct side *side, bool same_work)
{
	double range;
	struct estimate mean = over_runs(side, mean_of, false, &range);
	double poisson = mean.value / spans_of(side);

	if (side->row->result->runs->len >= ENOUGH_RUNS)
		return mean;
	/* Start-up takes a few more or fewer of everything, as the address space is laid out. */
	if (!side->value->per_span)
		return (struct estimate){ mean.value, poisson, INFINITY };
	/* Where the same work was done, that some spans are larger than others is not noise. */
	if (same_work && poisson < mean.variance)
		return (struct estimate){ mean.value, poisson, INFINITY };
	return mean;
}

static void compare_counts(const struct side *old, const struct side *new, const char *basis,
			   struct gp_change *change)
{
	bool same_work = old->row->spans == new->row->spans;
	struct estimate before = count_of(old, same_work);
	struct estimate after = count_of(new, same_work);
	double error = uncertainty_per_span(old) + uncertainty_per_span(new);
	/* One stray event in a run, such as the first touch of a page that moved. */
	double stray = spans_of(old) > 2 ? 2 / MIN(spans_of(old), spans_of(new)) : 0;

	settle(change, basis, before.value, after.value,
	       hypot(chance(before, after), stray) + error);
	if (old->value->per_span && new->value->per_span && error == 0 &&
	    spans_in_total(old) == old->row->spans &&spans_in_total(new) == new->row->spans)
		pair_by_rank(old, new, change);
}

/* The same spans give the same soft counts, so any difference is real unless the runs differ. */
static bool compare_exactly(const struct side *old, const struct side *new,
			    struct gp_change *change)
{
	struct estimate before, after;
	double old_range, new_range;

	if (!g_str_has_prefix(old->event->name, GP_SOFT_PREFIX) || change->reason ||
	    spans_in_total(old) != spans_in_total(new))
		return false;
	before = over_runs(old, total_per_span, false, &old_range);
	after = over_runs(new, total_per_span, false, &new_range);
	settle(change, "mean", before.value, after.value, chance(before, after));
	return true;
}

/* One run's wall time holds any waiting for a CPU or a disk, and has nothing to tell it by. */
static double unexplained_wait(const struct side *side)
{
	const struct gp_result *result = side->row->result;
	const struct gp_value *busy =
		gp_row_at(side->row, gp_row_find_generic(side->row, "task-clock"));

	if (!result->gates->len || result->runs->len >= ENOUGH_RUNS ||
	    !g_str_equal(side->event->name, GP_DURATION))
		return 0;
	return (double)MAX(side->value->total -
				   (gp_value_known(busy) ? busy->total : side->value->total / 4),
			   0);
}

/* What a difference must exceed, however tight the data are. */
static double floor_of(const struct side *side, enum nature nature, bool is_mean)
{
	double least = side->value->cost * side->event->scale * COST_UNCERTAINTY;

	if (nature == SCHEDULED) {
		double slices = gp_row_duration(side->row) / TIME_SLICE_NS;

		return least + (is_mean ? (slices + 5) / spans_of(side) : 0);
	}
	if (g_str_equal(side->event->unit, "ns"))
		return least +
		       (gp_row_is_whole(side->row) ? TIME_SLICE_NS + unexplained_wait(side) : 2);
	return least + side->event->scale;
}

static void compare_disturbed(const struct side *old, const struct side *new, statistic of,
			      double drift, struct gp_change *change)
{
	enum nature nature = nature_of(old, new);
	/* A run without gates has only its total, which must then serve as the sharper test. */
	bool is_mean = of == mean_of && old->row->result->gates->len;
	double old_range, new_range;
	struct estimate before = over_runs(old, of, true, &old_range);
	struct estimate after = over_runs(new, of, true, &new_range);
	double range = MAX(old_range, new_range);
	/* One side's cost may have been taken too high, and the other's too low. */
	double least =
		MAX(MAX(floor_of(old, nature, of == mean_of), floor_of(new, nature, of == mean_of)),
		    uncertainty_per_span(old) + uncertainty_per_span(new));

	if (drift <= 0)
		drift = CLAMP(3 * range, LEAST_DRIFT, QUIET_DRIFT);
	if (is_mean)
		drift *= isinf(range) ? MEAN_DRIFT_FACTOR : RUNS_MEAN_DRIFT_FACTOR;
	/* What a counter did while it was not running is a guess. */
	drift += (1 - MIN(old->value->coverage, new->value->coverage)) * QUIET_DRIFT;
	settle(change, change->basis, before.value, after.value,
	       hypot(hypot(chance(before, after), drift * MIN(before.value, after.value)), least));
}

unsigned gp_compare_event(const struct gp_row *old_row, const struct gp_row *new_row,
			  const char *event, double drift, struct gp_change changes[2])
{
	struct side old = side_of(old_row, event);
	struct side new = side_of(new_row, event);
	const char *basis = gp_row_is_whole(old_row) ? "total" : "mean";
	unsigned count = 0;

	if (compare_exactly(&old, &new, changes))
		return 1;
	if (nature_of(&old, &new) == REPEATABLE) {
		compare_counts(&old, &new, basis, changes);
		return 1;
	}
	if (old.value->per_span && new.value->per_span) {
		bool scheduled = nature_of(&old, &new) == SCHEDULED;

		changes[count].basis = scheduled ? "p50" : "quiet";
		compare_disturbed(&old, &new, scheduled ? median_of : quiet_of, drift,
				  &changes[count++]);
	}
	changes[count].basis = basis;
	compare_disturbed(&old, &new, mean_of, drift, &changes[count++]);
	return count;
}

void gp_compare_spans(const struct gp_row *old, const struct gp_row *new, struct gp_change *change)
{
	double range;
	struct estimate before = over_runs(&(struct side){ old }, spans_counted, false, &range);
	struct estimate after = over_runs(&(struct side){ new }, spans_counted, false, &range);

	settle(change, "total", before.value, after.value, chance(before, after));
}

void gp_compare_parts(const struct gp_row *old_row, const struct gp_row *new_row,
		      const double parts[2], double error, double drift, struct gp_change *change)
{
	struct side old = side_of(old_row, change->event), new = side_of(new_row, change->event);
	enum nature nature = old.event && new.event ? nature_of(&old, &new) : MACHINE;
	double before = parts[0] / spans_of(&old), after = parts[1] / spans_of(&new);
	double spans = MIN(spans_of(&old), spans_of(&new));
	bool has_runs = MIN(old_row->result->runs->len, new_row->result->runs->len) >= ENOUGH_RUNS;
	/* A part has no histogram to tell one interruption by. */
	double stray = g_str_equal(change->unit, "ns") ? TIME_SLICE_NS
						       : 2 + Z_95 * sqrt(parts[0] + parts[1]);

	if (g_str_has_prefix(change->event, GP_SOFT_PREFIX) && !change->reason &&
	    spans_in_total(&old) == spans_in_total(&new) && old_row->result->runs->len < 2)
		stray = 0;
	drift = nature == REPEATABLE
			? 0
			: (drift > 0 ? drift : QUIET_DRIFT) *
				  (has_runs ? RUNS_MEAN_DRIFT_FACTOR : MEAN_DRIFT_FACTOR);
	settle(change, "mean", before, after,
	       hypot(drift * MIN(before, after), stray / spans) + error / spans);
}

/* The z that chance exceeds, on either side, in a `share` of trials. */
static double z_beyond(double share)
{
	double z = Z_95;

	while (erfc(z / G_SQRT2) > share)
		z += 0.01;
	return z;
}

void gp_compare_sampled(struct gp_sampled old, struct gp_sampled new, unsigned peers, double drift,
			struct gp_change *change)
{
	/* Samples arrive as a Poisson process, and Bonferroni shares the 5% out among the peers. */
	double luck = z_beyond(0.05 / MAX(peers, 1)) * sqrt(old.squares + new.squares);

	settle(change, "total", old.period, new.period,
	       hypot(luck, (drift > 0 ? drift : SAMPLED_DRIFT) * MIN(old.period, new.period)));
}
