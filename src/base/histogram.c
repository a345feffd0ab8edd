#include "base/histogram.h"

#include <math.h>

struct gp_histogram *gp_histogram_new(void)
{
	return g_new0(struct gp_histogram, 1);
}

void gp_histogram_free(struct gp_histogram *histogram)
{
	if (histogram && histogram->n_buckets > 1)
		g_free(histogram->many);
	g_free(histogram);
}

/* The index of the first bucket whose floor is not below `floor`. */
static unsigned find_bucket(const struct gp_histogram *histogram, uint64_t floor)
{
	const struct gp_bucket *first = gp_histogram_bucket(histogram, 0), *low = first;
	unsigned count = histogram->n_buckets;

	/* Each keyed span comes here, and a branch on its duration would seldom be predicted. */
	for (; count > 1; count -= count / 2)
		low += low[count / 2 - 1].floor < floor ? count / 2 : 0;
	return low - first + (count && low->floor < floor);
}

static void insert_bucket(struct gp_histogram *histogram, unsigned index, struct gp_bucket bucket)
{
	size_t count = histogram->n_buckets++;
	struct gp_bucket only = histogram->only;

	if (!count) {
		histogram->only = bucket;
		return;
	}
	if (!(count & (count - 1)))
		histogram->many =
			g_renew(struct gp_bucket, count > 1 ? histogram->many : NULL, 2 * count);
	if (count == 1)
		histogram->many[0] = only;
	memmove(histogram->many + index + 1, histogram->many + index,
		(count - index) * sizeof(bucket));
	histogram->many[index] = bucket;
}

void gp_histogram_add(struct gp_histogram *histogram, struct gp_bucket bucket, uint64_t min,
		      uint64_t max)
{
	unsigned index = find_bucket(histogram, bucket.floor);

	if (!bucket.count)
		return;
	histogram->min = histogram->count ? MIN(histogram->min, min) : min;
	histogram->max = MAX(histogram->max, max);
	histogram->count += bucket.count;
	if (index == histogram->n_buckets ||
	    gp_histogram_bucket(histogram, index)->floor != bucket.floor) {
		insert_bucket(histogram, index, bucket);
		return;
	}
	gp_histogram_bucket(histogram, index)->count += bucket.count;
	gp_histogram_bucket(histogram, index)->sum += bucket.sum;
}

void gp_histogram_merge(struct gp_histogram *into, const struct gp_histogram *from)
{
	for (unsigned i = 0; i < from->n_buckets; i++)
		gp_histogram_add(into, *gp_histogram_bucket(from, i), from->min, from->max);
}

uint64_t gp_histogram_typical(const struct gp_histogram *histogram, const struct gp_bucket *bucket)
{
	uint64_t mean = bucket->sum / bucket->count;
	uint64_t width = bucket->floor >> GP_BUCKET_BITS;

	/* A sum that wrapped, or was read a moment apart from its count, must not leave the bucket.
	 */
	if (mean < bucket->floor)
		mean = bucket->floor;
	else if (mean - bucket->floor > width)
		mean = bucket->floor + width;
	return CLAMP(mean, histogram->min, histogram->max);
}

struct gp_histogram *gp_histogram_since(const struct gp_histogram *now,
					const struct gp_histogram *before)
{
	struct gp_histogram *since = gp_histogram_new();

	for (unsigned i = 0; i < now->n_buckets; i++) {
		struct gp_bucket bucket = *gp_histogram_bucket(now, i);
		unsigned index = find_bucket(before, bucket.floor);
		uint64_t typical;

		if (index < before->n_buckets &&
		    gp_histogram_bucket(before, index)->floor == bucket.floor) {
			bucket.count -=
				MIN(bucket.count, gp_histogram_bucket(before, index)->count);
			bucket.sum -= gp_histogram_bucket(before, index)->sum;
		}
		if (!bucket.count)
			continue;
		typical = gp_histogram_typical(now, &bucket);
		gp_histogram_add(since, bucket, typical, typical);
	}
	/* A new extreme is known exactly; any other, only to its bucket. */
	if (since->count && (!before->count || now->min < before->min))
		since->min = now->min;
	if (since->count && now->max > before->max)
		since->max = now->max;
	return since;
}

uint64_t gp_histogram_at_rank(const struct gp_histogram *histogram, uint64_t rank)
{
	uint64_t seen = 0;

	if (rank <= 1)
		return histogram->min;
	for (unsigned i = 0; rank < histogram->count && i < histogram->n_buckets; i++) {
		seen += gp_histogram_bucket(histogram, i)->count;
		if (seen >= rank)
			return gp_histogram_typical(histogram, gp_histogram_bucket(histogram, i));
	}
	return histogram->max;
}

uint64_t gp_histogram_quantile(const struct gp_histogram *histogram, double share)
{
	/* 0.9 is a little more than nine tenths in binary, which must not cost a rank. */
	long double rank = ceill((long double)share * histogram->count * (1 - 1e-15L));

	return gp_histogram_at_rank(histogram, (uint64_t)rank);
}

long double gp_histogram_sum(const struct gp_histogram *histogram)
{
	long double sum = 0;

	for (unsigned i = 0; i < histogram->n_buckets; i++)
		sum += gp_histogram_bucket(histogram, i)->sum;
	return sum;
}
