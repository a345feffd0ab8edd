/* From a tally, in the plan's numbering, to a result, in names and units. */
#pragma once

#include "run/spans.h"

/* In a span's counts: this event was not measured. */
#define GP_NOT_MEASURED UINT64_MAX

/* A result with the plan's events, and no values. */
struct gp_result *gp_result_for(const struct gp_plan *plan, const char *engine,
				char *const *command);
struct gp_error *gp_result_add_metrics(struct gp_result *result, const struct gp_spec *spec);

/* Fills a result that gp_result_for() made. The tally's whole run may be changed. */
void gp_collect(struct gp_result *result, const struct gp_plan *plan, struct gp_tally *tally,
		const struct gp_span_log *spans);

/* Adds the values that a span has for its gate's --show. */
void gp_labels_add_shown(GArray *labels, const struct gp_gate *gate,
			 const struct gp_captured *captured);
