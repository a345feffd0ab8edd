/* The probes that one object gets: the plan's, and those that the agent needs for itself. */
#pragma once

#include "arch/rewriter.h"
#include "engine/inline/protocol.h"
#include "plan/actions.h"

/* How one of the plan's bindings fares. */
struct gp_placement {
	const struct gp_binding *binding;
	const char *refusal; /* why it cannot be patched at all; or NULL */
	/* Why some of its spans are closed by a probe at their return address: */
	bool tail_calls, exit_lacks_room;
};

struct gp_probe {
	uint64_t address;
	struct gp_action action; /* its `gate` and `operands` are not filled in */
	/* These two are NULL for the agent's own. */
	const struct gp_plan_action *planned;
	struct gp_placement *placement;
	struct gp_operand coroutine; /* of a switch of stacks */
	const char *needed;   /* the function that the agent cannot do without watching; or NULL */
	bool watches_filters; /* a seccomp filter can be installed here */
};

struct gp_probed_function {
	struct gp_layout *layout;
	GArray *probes; /* struct gp_probe, in the order that they fire */
};

struct gp_probes {
	struct gp_object *object;
	GArray *actions; /* struct gp_plan_action */
	struct gp_placement *placements;
	unsigned n_placements;
	GPtrArray *functions;  /* struct gp_probed_function, solved */
	const char *unwatched; /* a `needed` function that cannot be patched; or NULL */
	bool is_loader, is_libc;
	bool opens_whole_program;  /* of a tree with no gate */
	bool hides_stack_switch;   /* one had no room for a probe */
	bool hides_system_calls;   /* it may make some that have no probe */
	bool unwinds_from_signals; /* the target may */
	bool counts_in_software;   /* the plan has soft events, or is for trees */
	bool watches_mappings;	   /* see mappings.h */
};

/* Binds the plan in the object, and finds room for all that can have it. The plan keeps this. */
const struct gp_probes *gp_probes_of(struct gp_plan *plan, struct gp_object *object);
/* Only the agent's own probes. They take the place of the others until gp_probes_forget(). */
const struct gp_probes *gp_probes_without_gates(struct gp_plan *plan, struct gp_object *object);
/* Frees what the plan keeps: a large object's decoded functions take much memory. */
void gp_probes_forget(struct gp_plan *plan, struct gp_object *object);

/* Why the agent must stay out of Go programs with this plan ("is a Go program..."); or NULL. */
const char *gp_go_program_refusal(const struct gp_plan *plan);

/* Its refusal as a sentence, to free; NULL if there is none. */
char *gp_placement_refusal(const struct gp_probes *probes, const struct gp_placement *placement);

/* watched.c: appends the agent's own probes (struct gp_probe) to `list`. */
void gp_probes_add_watched(struct gp_probes *probes, GArray *list);
struct gp_object_facts gp_watched_facts(const struct gp_probes *probes);
/* watched_calls.c: the same for system calls. It needs `is_libc` and `is_loader`. */
void gp_probes_add_watched_calls(struct gp_probes *probes, GArray *list);
