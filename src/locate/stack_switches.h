/* Where a runtime suspends and resumes its stackful coroutines: see gate/coroutine.h. */
#pragma once

#include "locate/site.h"

struct gp_stack_switches {
	GArray *sites; /* struct gp_site: SUSPEND, RESUME and ABANDON; in Go, a LANDING too */
	/*
	 * Some know a coroutine only by its stack pointer, in a runtime that may copy several
	 * coroutines to and from one stack.
	 */
	bool may_confuse;
};

/* The object owns the result. The first call scans its code, at about a millisecond a megabyte. */
const struct gp_stack_switches *gp_locate_stack_switches(struct gp_object *object);

/* Whether one of `sites` acts before the gates' actions at its address, and not after them. */
bool gp_stack_switch_comes_first(const GArray *sites, const struct gp_site *site);
