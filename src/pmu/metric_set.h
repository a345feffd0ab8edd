/* A set of -M, as this machine can measure it. */
#pragma once

#include "base/error.h"
#include "pmu/formulas.h"

struct gp_metric_set {
	const char *name;
	GPtrArray *events; /* char *: each a list as after -e */
	GArray *figures;   /* struct gp_figure, whose strings are static or interned */
	GPtrArray *notes;  /* static text, for the reader of the figures */
};

/*
 * `name` is one of gp_metric_set_names. With `sockets`, the set also has the figures that come from
 * a whole socket's counters, if this user may read those. The other events are not tried.
 */
struct gp_error *gp_metric_set_new(const char *name, bool sockets, struct gp_metric_set **out);
void gp_metric_set_free(struct gp_metric_set *set);
GP_AUTOPTR(gp_metric_set)
