/*
 * The usual estimate scales what was counted by the time enabled over the time running. It has no
 * bias, but for short spans it is noisy: one interrupt, or one turn of another guest on this CPU,
 * can last as long as hundreds of spans, and counts as if it had been their work.
 *
 * The spans that were counted throughout are a sample of the rest, and put bounds on it: if each of
 * 400 came to between 990 and 1,010, the other 600 hardly add up to more than 606,000. The bounds
 * hold only if no span that was counted in part has already shown itself to be larger, as one that
 * is too long ever to be counted throughout will.
 */
#include "engine/estimate.h"

#include <math.h>

/* The time that was counted may have been slowed threefold, and the scale is then as far off. */
#define UNBOUNDED_DOUBT 2
#define FEWEST_SPANS 8 /* in a sample whose range says something of the rest */

static bool is_bounded(const struct gp_tally_count *count)
{
	return count->per_span && count->per_span->count >= FEWEST_SPANS &&
	       count->largest_partial <= count->per_span->max;
}

double gp_estimate_doubt(const struct gp_tally_count *count)
{
	const struct gp_histogram *sample = count->per_span;

	if (!is_bounded(count) || !sample->max)
		return UNBOUNDED_DOUBT;
	return MIN((double)(sample->max - sample->min) * (double)sample->count /
			   (double)gp_histogram_sum(sample),
		   UNBOUNDED_DOUBT);
}

uint64_t gp_estimate_total(const struct gp_tally_count *count, uint64_t spans, uint64_t unclosed)
{
	const struct gp_histogram *sample = count->per_span;
	long double total, counted, others;

	if (!count->running_ns || count->running_ns >= count->enabled_ns)
		return 0;
	total = (long double)count->total * count->enabled_ns / count->running_ns;
	if (is_bounded(count) && sample->count <= spans) {
		counted = gp_histogram_sum(sample);
		others = spans - sample->count;
		total = CLAMP(total, counted + others * sample->min,
			      counted + (others + unclosed) * sample->max);
	}
	return MAX((uint64_t)roundl(MIN(total, (long double)INT64_MAX)), count->total);
}
