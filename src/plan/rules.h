/* From a gate's options to its rules: which values a span keeps, where from, and of what type. */
#pragma once

#include "plan/plan.h"
#include "pmu/tracefs.h"

struct btf;
struct gp_programs;

/* What is known about the point at one end of a gate. */
struct gp_end {
	const struct gp_point *point; /* NULL: the gate has no such end */
	bool is_return;
	bool is_one_of_many; /* other points, with records of their own, fire at this end too */
	const struct gp_tracepoint *tracepoint;
	bool typed; /* else every value is a long */
	struct gp_signature signature;

	/* What the names in values are looked up in. A point in code has a match once it is found.
	 */
	const struct gp_match *match;
	struct gp_object *object, *program;
	const GPtrArray *libraries;
	const struct gp_point *hooked; /* in the kernel: the point, or what its glob matched */
	struct btf **btf;	       /* for gp_kernel_btf() */
};

/* Whether the gate reads arguments or a result at all. */
bool gp_rules_read_values(const struct gp_gate_spec *options, const GPtrArray *by_values);

/*
 * Sets the gate's rules but for their events, its `shown_as`, its values' types and its features.
 * It borrows text from `options`. `*warning` may be set to a flaw in a condition, for the caller to
 * free.
 */
struct gp_error *gp_rules_make(struct gp_programs *programs, const struct gp_gate_spec *options,
			       const GPtrArray *by_values, const struct gp_end *open,
			       const struct gp_end *close, struct gp_gate *gate, char **warning);
