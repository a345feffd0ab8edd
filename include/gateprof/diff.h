/*
 * Comparing two results gate by gate, or two recordings symbol by symbol. Each change comes with a
 * 95% confidence interval, and is called a change only if that excludes zero.
 */
#ifndef GATEPROF_DIFF_H
#define GATEPROF_DIFF_H

#include <gateprof/result.h>

struct gp_diff;

struct gp_diff_options {
	size_t size;
	/* How far this machine's timings wander between identical runs: 0.02 for 2%. */
	double drift;	  /* 0 for the default */
	const char *gate; /* compares this gate alone; or NULL */
};

/* Two results or two recordings. `options` may be NULL. */
GP_API struct gp_error *gp_diff_files(const char *old_path, const char *new_path,
				      const struct gp_diff_options *options, struct gp_diff **out);
/* The results must outlive the diff. */
GP_API struct gp_error *gp_diff_results(const struct gp_result *old_result,
					const struct gp_result *new_result,
					const struct gp_diff_options *options,
					struct gp_diff **out);
GP_API void gp_diff_free(struct gp_diff *diff);

enum gp_verdict {
	GP_VERDICT_MISSING, /* one side has nothing to compare */
	GP_VERDICT_SAME,    /* within the noise */
	GP_VERDICT_LESS,
	GP_VERDICT_MORE,
};

/* It belongs to the diff, and may gain fields at its end. Numbers are NaN where missing. */
struct gp_change {
	const char *subject; /* a gate or a symbol; NULL for the whole run or all samples */
	const char *detail;  /* a part's keys, or a symbol's object; or NULL */
	const char *event, *unit;
	const char *basis; /* "mean", "p50" or "quiet" span, or "total" */
	enum gp_verdict verdict;
	const char *reason; /* why it is missing, or is an estimate; or NULL */
	double old_value, new_value;
	double low, high; /* bounds on new_value - old_value */
	double coverage;  /* the lesser of the two sides' */
	bool failed;	  /* a limit */
};

/* These return NULL past the last. */
GP_API const struct gp_change *gp_diff_change(const struct gp_diff *diff, size_t index);
GP_API const char *gp_diff_warning(const struct gp_diff *diff, size_t index);
/* Why a limit failed. */
GP_API const char *gp_diff_failure(const struct gp_diff *diff, size_t index);

/*
 * Holds the diff against limits such as "page-faults=5%" or "parse:cycles=2%,spans=0%". A rise
 * that is real and above its limit is a failure, and so is having nothing to check. Only a
 * malformed limit is an error.
 */
GP_API struct gp_error *gp_diff_check(struct gp_diff *diff, const char *limits);

/* Reads "5%" or "0.5 %" as a share. */
GP_API struct gp_error *gp_parse_percent(const char *text, double *share);

/* As a table, JSON or Markdown. */
GP_API char *gp_diff_format(const struct gp_diff *diff, const struct gp_view_options *options);
/* Writes that text and commits it, as gp_result_write() does. */
GP_API struct gp_error *gp_diff_write(const struct gp_diff *diff,
				      const struct gp_view_options *options,
				      struct gp_output *output);

#endif
