/* The probes that one object gets: the plan's, and those that the agent needs for itself. */
#pragma once

#include "engine/inline/layout.h"
#include "engine/inline/protocol.h"
#include "plan/plan.h"

/* How one of the plan's bindings fares. */
struct gp_placement {
	const struct gp_binding *binding;
	const char *obstacle; /* why it cannot be patched at all; or NULL */
	const char *diverted; /* why some of its spans return through a stub; or NULL */
};

struct gp_probe {
	uint64_t address;
	struct gp_action action;    /* its `gate` and `operands` are not filled in */
	const struct gp_site *site; /* NULL for the agent's own */
	struct gp_placement *placement;
	const struct gp_copy *copy;
	bool follows;	    /* an ENTER of a switch at FUNC%return, which only follows FUNC */
	const char *needed; /* the function that the agent cannot do without watching; or NULL */
	int rank;	    /* among the probes at one address */
};

struct gp_probed_function {
	struct gp_layout *layout;
	GArray *probes; /* struct gp_probe, in the order that they fire */
};

struct gp_probes {
	struct gp_object *object;
	struct gp_placement *placements;
	unsigned n_placements;
	GPtrArray *functions;  /* struct gp_probed_function, solved */
	const char *unwatched; /* a `needed` function that cannot be patched; or NULL */
	bool is_loader, is_libc;
};

/* Binds the plan in the object, and finds room for all that can have it. */
struct gp_probes *gp_probes_new(struct gp_plan *plan, struct gp_object *object);
void gp_probes_free(struct gp_probes *probes);
GP_AUTOPTR(gp_probes)

/* The obstacle as a sentence, to free; NULL if there is none. */
char *gp_placement_refusal(const struct gp_probes *probes, const struct gp_placement *placement);

/* watched.c: appends the agent's own probes (struct gp_probe) to `list`. */
void gp_probes_add_watched(struct gp_probes *probes, GArray *list);
