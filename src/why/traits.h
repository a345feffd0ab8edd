/* What the slow spans have in common, and the typical ones do not. */
#pragma once

#include "why/activity.h"

struct gp_trait {
	const char *kind;	 /* "value", "caller", "thread" or "moment" */
	char *text;		 /* "arg0 = 0x3", "called by load" */
	double shares[GP_SIDES]; /* of each side's spans */
};

/* The spans lie between these times. */
struct gp_traits *gp_traits_new(uint64_t first_ns, uint64_t last_ns);
void gp_traits_free(struct gp_traits *traits);

/* `comm` and `caller` may be NULL, and last as long as `traits`. */
void gp_traits_add(struct gp_traits *traits, enum gp_side side, const struct gp_recorded_span *span,
		   const char *comm, const char *caller);
/* Those (struct gp_trait) that tell the sides apart, at most one of each kind or value. */
GArray *gp_traits_find(const struct gp_traits *traits);
