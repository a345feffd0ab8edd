/*
 * Which spans a gate takes, by their number and their duration. Freestanding: BPF and the agent
 * include it.
 *
 * An engine calls gp_select_opening() and gp_select_closing(), each after the condition of --if at
 * that end has passed, and looks at no field here itself. So an option that is added to this file
 * works in every engine that has GP_FEATURE_SELECTION.
 */
#pragma once

#include "gate/inline.h"

/* Every field is a uint64_t, and 0 where its option was not given. */
struct gp_selection {
	uint64_t skip, every, calls, slower_than_ns;
};

/* How far a gate has got. All the threads of the target share it. */
struct gp_selection_state {
	uint64_t eligible; /* openings that passed --if; counted only for --skip and --every */
	uint64_t taken;	   /* closings that passed all but --calls; counted only for --calls */
};

static inline bool gp_selection_is_given(const struct gp_selection *selection)
{
	return __builtin_memcmp(selection, &(struct gp_selection){ 0 }, sizeof(*selection)) != 0;
}

/* Whether --skip and --every take the opening that has `earlier` eligible ones before it. */
GP_INLINE bool gp_selection_takes_nth(const struct gp_selection *selection, uint64_t earlier)
{
	return earlier >= selection->skip &&
	       (!selection->every || (earlier - selection->skip) % selection->every == 0);
}

GP_INLINE bool gp_selection_takes_duration(const struct gp_selection *selection,
					   uint64_t duration_ns)
{
	return !selection->slower_than_ns || duration_ns > selection->slower_than_ns;
}

/* Whether --calls takes no more spans. */
GP_INLINE bool gp_selection_is_spent(const struct gp_selection *selection, uint64_t taken)
{
	return selection->calls && taken >= selection->calls;
}

/* Whether gp_select_closing() can turn down a span that gp_select_opening() took. */
GP_INLINE bool gp_selection_may_reject_at_close(const struct gp_selection *selection)
{
	return selection->slower_than_ns || selection->calls;
}

GP_INLINE bool gp_select_opening(const struct gp_selection *selection,
				 struct gp_selection_state *state)
{
	if ((selection->skip || selection->every > 1) &&
	    !gp_selection_takes_nth(selection, __sync_fetch_and_add(&state->eligible, 1)))
		return false;
	return !gp_selection_is_spent(selection, *(volatile uint64_t *)&state->taken);
}

/* `duration_ns` has the probes' cost taken off. */
GP_INLINE bool gp_select_closing(const struct gp_selection *selection,
				 struct gp_selection_state *state, uint64_t duration_ns)
{
	return gp_selection_takes_duration(selection, duration_ns) &&
	       (!selection->calls ||
		!gp_selection_is_spent(selection, __sync_fetch_and_add(&state->taken, 1)));
}
