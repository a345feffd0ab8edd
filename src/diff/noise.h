/* Telling a change from noise. */
#pragma once

#include "result/result.h"

#include <gateprof/diff.h>

/*
 * Compares an event in two rows, in both of which it is known, and in a gate has spans. Fills the
 * basis, values, bounds and verdict of one or two changes, and returns how many. A `drift` of 0
 * is the default.
 */
unsigned gp_compare_event(const struct gp_row *old, const struct gp_row *new, const char *event,
			  double drift, struct gp_change changes[2]);
void gp_compare_spans(const struct gp_row *old, const struct gp_row *new, struct gp_change *change);
/* A part of an event's total in each row, such as one callee's. `error` is that of both parts. */
void gp_compare_parts(const struct gp_row *old, const struct gp_row *new, const double parts[2],
		      double error, double drift, struct gp_change *change);

/* A sum of periods, and of their squares. */
struct gp_sampled {
	double period, squares;
};

/* `peers` is how many symbols are compared at once, any of which could differ by luck. */
void gp_compare_sampled(struct gp_sampled old, struct gp_sampled new, unsigned peers, double drift,
			struct gp_change *change);

/*
 * The spans that an event's total is divided by. A soft count is exact up to the cut of an unclosed
 * span, such as a main() that calls exit(), so those spans count too. `event` may be NULL.
 */
double gp_spans_in_total(const struct gp_row *row, const char *event);
