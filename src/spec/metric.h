/* --metric NAME=EXPRESSION: a figure derived from events. -M names sets of such figures. */
#pragma once

#include "base/error.h"

/* Ended by NULL. src/pmu/formulas.c has what each means on each CPU. */
extern const char *const gp_metric_set_names[];

struct gp_metric {
	char *name;
	char *expression;
	bool mixes_times; /* inputs that took turns on the counters give an estimate, and not
			     nothing */
	GArray *steps;	  /* private */
};

/*
 * `inputs`, ended by NULL, are the names that the expression may use: the run's events, and
 * whatever else the caller can give, such as "spans". They decide where a name like page-faults
 * or msr/tsc/ ends.
 */
struct gp_error *gp_metric_parse(const char *text, const char *const *inputs,
				 struct gp_metric **out);
void gp_metric_free(struct gp_metric *metric);
GP_AUTOPTR(gp_metric)

struct gp_metric_input {
	bool known;
	double value;	 /* in its unit, scaled for coverage */
	double coverage; /* 1 where it ran all the time */
	int schedule;	 /* gp_event_schedule(), or -1 */
	bool estimated;	 /* for any reason, coverage included */
};

struct gp_metric_value {
	bool known;
	double value;
	bool estimated;
	const char *reason; /* static; why it is not known */
};

/*
 * `inputs` are in the order of gp_metric_parse()'s. The figure is withheld where an input is
 * missing, a divisor is 0, or the inputs did not cover the same time.
 */
struct gp_metric_value gp_metric_evaluate(const struct gp_metric *metric,
					  const struct gp_metric_input *inputs);

/* That last rule by itself, for built-in ratios such as IPC. */
bool gp_metric_same_time(const struct gp_metric_input *a, const struct gp_metric_input *b);
