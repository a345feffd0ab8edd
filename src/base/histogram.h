/* A sparse histogram of per-span values, in the buckets of bucket.h. Histograms merge exactly. */
#pragma once

#include "base/error.h"

struct gp_bucket {
	uint64_t floor;
	uint64_t count;
	uint64_t sum; /* so a bucket whose values are all alike gives that value back */
};

struct gp_histogram {
	GArray *buckets; /* struct gp_bucket, by rising floor */
	uint64_t count, min, max;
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
