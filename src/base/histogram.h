/* A sparse histogram of per-span values, in the buckets of bucket.h. Histograms merge exactly. */
#pragma once

#include "base/bucket.h"
#include "base/error.h"

struct gp_bucket {
	uint64_t floor;
	uint64_t count;
	uint64_t sum; /* so a bucket whose values are all alike gives that value back */
};

struct gp_histogram {
	uint64_t count, min, max;
	unsigned n_buckets;
	/* By rising floor: see gp_histogram_bucket(). Most of a large --by have only one. */
	union {
		struct gp_bucket only;
		struct gp_bucket *many; /* with room for the next power of two */
	};
};

struct gp_histogram *gp_histogram_new(void);
void gp_histogram_free(struct gp_histogram *histogram);
GP_AUTOPTR(gp_histogram)

/* Adds a bucket's worth of values, which lay between `min` and `max`. */
void gp_histogram_add(struct gp_histogram *histogram, struct gp_bucket bucket, uint64_t min,
		      uint64_t max);
void gp_histogram_merge(struct gp_histogram *into, const struct gp_histogram *from);

/* The value of nearest rank, for a `share` from 0 to 1. The histogram must not be empty. */
uint64_t gp_histogram_quantile(const struct gp_histogram *histogram, double share);
/* The same by rank, from 1. */
uint64_t gp_histogram_at_rank(const struct gp_histogram *histogram, uint64_t rank);
long double gp_histogram_sum(const struct gp_histogram *histogram);

/* What was added to `before` to make `now`. */
struct gp_histogram *gp_histogram_since(const struct gp_histogram *now,
					const struct gp_histogram *before);

static inline struct gp_bucket *gp_histogram_bucket(const struct gp_histogram *histogram,
						    unsigned index)
{
	return histogram->n_buckets > 1 ? &histogram->many[index]
					: (struct gp_bucket *)&histogram->only;
}

/* The value that stands for all in a bucket: their mean. */
uint64_t gp_histogram_typical(const struct gp_histogram *histogram, const struct gp_bucket *bucket);
