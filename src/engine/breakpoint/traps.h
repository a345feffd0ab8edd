/*
 * The last resort, for a user without privilege: a function that cannot be patched gets the
 * processor's execute breakpoints. The kernel samples each hit and gateprof pairs them up, so the
 * target runs none of our code. That gives spans and their durations, and no other event.
 */
#pragma once

#include "engine/inline/probes.h"
#include "engine/tally.h"

struct gp_trap {
	struct gp_object *object;
	const struct gp_site *site; /* an ENTER or a RETURN */
	unsigned gate;
};

/*
 * Breakpoints (struct gp_trap) for every point that cannot be patched, or with `agentless`, for
 * every point. NULL if there is none, or they cannot do it all.
 */
GArray *gp_traps_choose(struct gp_plan *plan, bool agentless);
/* Whether the gate has any in the object, or with NULL, in any. `traps` may be NULL. */
bool gp_traps_hold(const GArray *traps, const struct gp_object *object, unsigned gate);

struct gp_trapper;

/* `traps` must outlive it. Spans go to `tally`, with GP_FRACTION_BITS; rings are watched by
 * `epoll_fd`. */
struct gp_error *gp_trapper_new(const GArray *traps, struct gp_tally *tally, int epoll_fd,
				struct gp_trapper **out);
void gp_trapper_free(struct gp_trapper *trapper);

/*
 * Sets the breakpoints of an object that lies at `bias`, in a process that has one thread so far.
 * With a NULL object: of the program that the process is about to exec.
 */
void gp_trapper_arm(struct gp_trapper *trapper, pid_t pid, const struct gp_object *object,
		    uint64_t bias);
/* Reads the hits so far. After the `last` time, what is still open is unclosed. */
void gp_trapper_read(struct gp_trapper *trapper, bool enabled, bool last);
/* Why some spans may have gone unseen, or NULL. */
const char *gp_trapper_reason(const struct gp_trapper *trapper);
