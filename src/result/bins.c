/* From a histogram's hundreds of buckets to the few bins, with round bounds, that a person reads.
 */
#include "result/result.h"

#include <math.h>
#include <string.h>

#define SPARE_BINS 5 /* for rounding and for the tails */

/* Ladders of round numbers within a decade, finest first. */
static const struct {
	unsigned length;
	double rungs[10];
} ladders[] = {
	{ 10, { 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8 } },
	{ 6, { 1, 1.5, 2, 3, 5, 7 } },
	{ 3, { 1, 2, 5 } },
	{ 2, { 1, 3 } },
	{ 1, { 1 } },
};

static void add_bound(GArray *bounds, double bound)
{
	if (!bounds->len || bound > g_array_index(bounds, double, bounds->len - 1))
		g_array_append_val(bounds, bound);
}

static void climb(GArray *bounds, unsigned ladder, double min, double max)
{
	double below = 0;

	for (unsigned i = 0; below <= max; i++) {
		unsigned decade = i / ladders[ladder].length;
		double rung =
			round(ladders[ladder].rungs[i % ladders[ladder].length] * pow(10, decade));

		if (rung > min) {
			add_bound(bounds, below);
			add_bound(bounds, rung);
		}
		below = rung;
	}
}

/* The least of 1, 2, 5, 10, 20 ... that is not below `least`. */
static double round_step(double least)
{
	double decade = pow(10, floor(log10(MAX(least, 1))));

	if (least <= decade)
		return decade;
	return decade * (least <= 2 * decade ? 2 : least <= 5 * decade ? 5 : 10);
}

/* Even bins from `low` to `high`, one for what lies below, and one a decade for the tail. */
static void step_evenly(GArray *bounds, const struct gp_histogram *histogram, double low,
			double high, size_t room, bool exact)
{
	/* A bin that is narrower than the buckets would show their edges, not the values. */
	double step =
		round_step(MAX((high - low) / (double)(room - SPARE_BINS), exact ? 1 : high / 64));
	double first = floor(low / step) * step;
	double max = (double)histogram->max;

	add_bound(bounds, MIN(first, (double)histogram->min));
	for (unsigned i = 0; first + i * step <= high + step; i++)
		add_bound(bounds, first + i * step);
	for (int power = (int)ceil(log10(1.5 * (high + step))); pow(10, power) <= max; power++)
		add_bound(bounds, pow(10, power));
	add_bound(bounds, max + 1);
}

static void choose_bounds(GArray *bounds, const struct gp_histogram *histogram, size_t room,
			  bool is_time)
{
	double low = (double)gp_histogram_quantile(histogram, 0.02);
	double high = (double)gp_histogram_quantile(histogram, 0.9);

	if (room > SPARE_BINS && (high <= 2 * low || high - low < (double)room - SPARE_BINS)) {
		step_evenly(bounds, histogram, low, high, room,
			    high < (is_time ? GP_EXACT_TIMES : GP_EXACT_COUNTS));
		return;
	}
	for (unsigned i = 0; i < G_N_ELEMENTS(ladders); i++) {
		g_array_set_size(bounds, 0);
		climb(bounds, i, (double)histogram->min, (double)histogram->max);
		if (bounds->len <= room + 1)
			return;
	}
}

size_t gp_row_histogram(const struct gp_row *row, const char *event, struct gp_bin *bins,
			size_t room)
{
	int index = gp_result_event_index(row->result, event);
	const struct gp_value *value = gp_row_at(row, index);
	g_autoptr(GArray) bounds = g_array_new(FALSE, FALSE, sizeof(double));
	const struct gp_result_event *about;
	const double *bound;
	size_t count;
	size_t bin = 0;

	if (!room || !gp_value_known(value) || !value->per_span)
		return 0;
	about = gp_result_event_at(row->result, index);
	choose_bounds(bounds, value->per_span, room, g_str_equal(about->unit, "ns"));
	bound = &g_array_index(bounds, double, 0);
	count = MIN(bounds->len - 1, room);
	for (size_t i = 0; i < count; i++)
		bins[i] = (struct gp_bin){
			.low = bound[i] * about->scale,
			.high = bound[i + 1 < count ? i + 1 : bounds->len - 1] * about->scale,
		};
	for (unsigned i = 0; count && i < value->per_span->n_buckets; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(value->per_span, i);

		while (bin + 1 < count &&
		       (double)gp_histogram_typical(value->per_span, bucket) >= bound[bin + 1])
			bin++;
		bins[bin].spans += bucket->count;
		bins[bin].total += (double)bucket->sum * about->scale;
	}
	/* The least value's bucket may mostly lie past the first bound. */
	while (count > 1 && !bins[0].spans) {
		bins[1].low = bins[0].low;
		memmove(bins, bins + 1, --count * sizeof(*bins));
	}
	return count;
}
