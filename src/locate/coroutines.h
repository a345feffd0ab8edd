/* The sites at which a span follows a C++ coroutine or a Rust future: see gate/coroutine.h. */
#pragma once

#include "locate/lookup.h"
#include "locate/match.h"

#define GP_ONLY_CREATOR                                                                            \
	"it is a coroutine or an async fn, and its spans hold only the call that creates it, "     \
	"not its body"

/* cxx_coroutines.c */
/* Takes out the inlined copies that are of a coroutine's body, and so start no call. */
void gp_drop_inlined_bodies(struct gp_object *object, struct gp_candidate *candidate,
			    struct gp_match *match);
/* Adds the bodies of the coroutines that the match's copies create, or else marks it. */
void gp_add_coroutine_bodies(struct gp_object *object, unsigned flags, struct gp_match *match);

/* futures.c */
/* Gives `lookup` a candidate, with its `future`, for each async fn that `name` means. */
void gp_lookup_add_futures(struct gp_object *object, const char *name, enum gp_lookup_depth depth,
			   struct gp_lookup *lookup);
/* Adds the polls of an async fn's body. */
struct gp_error *gp_add_future(struct gp_object *object, const struct gp_candidate *body,
			       unsigned flags, struct gp_match *match);

/* future_states.c */
/* Where a function that polls a future has the future's state, at its entry. */
bool gp_find_future_state(struct gp_object *object, uint64_t entry, struct gp_operand *out,
			  unsigned *stores);
/* Adds the sites of an inlined copy of that function. NULL where its polls cannot be found. */
struct gp_copy *gp_add_inlined_future(struct gp_object *object, uint64_t instance,
				      struct gp_match *match);
