/* Where Go's runtime suspends and resumes goroutines. */
#pragma once

#include "locate/site.h"

/*
 * Appends struct gp_site: SUSPEND, RESUME and ABANDON, and a LANDING for panics. It appends
 * none unless it finds all that the runtime has, which takes Go 1.17 on x86-64 and 1.18 on arm64.
 */
void gp_locate_go_switches(struct gp_object *object, GArray *sites);

/* Whether the register that has the running goroutine's descriptor keeps it all through a copy. */
bool gp_go_keeps_descriptor(struct gp_object *object, const struct gp_copy *copy);
