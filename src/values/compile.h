/*
 * From a value as the source names it, such as `str(req->url)`, to the steps that read it at one
 * site. See gate/program.h.
 */
#pragma once

#include "gate/program.h"
#include "locate/site.h"
#include "pmu/tracefs.h"
#include "spec/condition.h"
#include "values/type.h"

/* Where a value is read. What does not apply there is NULL. */
struct gp_value_site {
	struct gp_types *types;
	const struct gp_point *point;
	bool is_return;

	/* In a program's code. A return has a copy, but no one site. */
	struct gp_object *object;
	const struct gp_copy *copy;
	const struct gp_site *site;
	struct gp_object *program;  /* whose names a library's points can use too */
	const GPtrArray *libraries; /* struct gp_object: those whose globals may be meant */

	/* In the kernel. */
	const struct btf *btf;
	const struct gp_tracepoint *tracepoint;
};

/*
 * Appends the steps that put the value in `slot`, and for str() its text in the string numbered
 * `string`. An error has its caret, after `option`, and leaves the program as it was.
 */
struct gp_error *gp_value_compile(const struct gp_value_site *site, const char *option,
				  const struct gp_expression *value, unsigned slot, unsigned string,
				  struct gp_value_program *program,
				  const struct gp_data_type **type);

/* Calls `each` with the name of every field of `whole`; with NULL, of every value at the site. */
void gp_value_list(const struct gp_value_site *site, const struct gp_expression *whole,
		   void (*each)(void *context, const char *name), void *context);
