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

/* Which spans are counted depends on those before them, so they are not quite a fair sample. */
#define SAMPLE_DOUBT 2
#define FASTEST_PER_NS 16 /* instructions: four a cycle, at 4 GHz */
#define FEWEST_SPANS 8	  /* in a sample whose range says something of the rest */

static bool is_bounded(const struct gp_tally_count *count)
{
	return count->per_span && count->per_span->count >= FEWEST_SPANS &&
	       count->largest_partial <= count->per_span->max;
}

static uint64_t within_bounds(const struct gp_tally_count *count, long double total, uint64_t spans,
			      uint64_t unclosed)
{
	const struct gp_histogram *sample = count->per_span;

	if (is_bounded(count) && sample->count <= spans) {
		long double counted = gp_histogram_sum(sample), others = spans - sample->count;

		total = CLAMP(total, counted + others * sample->min,
			      counted + (others + unclosed) * sample->max);
	}
	return MAX((uint64_t)roundl(MIN(total, (long double)INT64_MAX)), count->total);
}

static bool is_partial(const struct gp_tally_count *count)
{
	return count->running_ns && count->running_ns < count->enabled_ns;
}

static long double scaled_by_time(const struct gp_tally_count *count)
{
	return (long double)count->total * count->enabled_ns / count->running_ns;
}

uint64_t gp_estimate_total(const struct gp_tally_count *count, uint64_t spans, uint64_t unclosed)
{
	return is_partial(count) ? within_bounds(count, scaled_by_time(count), spans, unclosed) : 0;
}

/*
 * The counted time can have been slowed tenfold, and scaling by it then comes out that far short.
 * Scaling by spans falls short only where the long ones were cut. So the larger is the better.
 */
uint64_t gp_estimate_slowed_total(const struct gp_tally_count *count, uint64_t spans,
				  uint64_t unclosed)
{
	const struct gp_histogram *sample = count->per_span;
	long double by_spans = 0;

	if (!is_partial(count))
		return 0;
	if (sample && sample->count >= FEWEST_SPANS)
		by_spans = gp_histogram_sum(sample) * spans / sample->count;
	return within_bounds(count, MAX(scaled_by_time(count), by_spans), spans, unclosed);
}

double gp_estimate_slowed_error(const struct gp_tally_count *count, uint64_t spans,
				uint64_t unclosed)
{
	const struct gp_histogram *sample = count->per_span;
	double added, most, error;

	if (!is_partial(count))
		return 0;
	added = (double)(gp_estimate_slowed_total(count, spans, unclosed) - count->total);
	most = FASTEST_PER_NS * (double)(count->enabled_ns - count->running_ns);
	error = MAX(SAMPLE_DOUBT * added, most - added);
	if (!is_bounded(count))
		return error;
	return MIN(error, (double)(sample->max - sample->min) *
					  (double)(spans - MIN(sample->count, spans)) +
				  (double)unclosed * (double)sample->max);
}
