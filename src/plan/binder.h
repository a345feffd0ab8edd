/*
 * Between the gates as they were asked for and the gates of the plan.
 *
 * A family is one request: an --in, an --on with its --off, a switched event, or a guard. It makes
 * one gate, or with a glob one for each function, now or when a library loads.
 */
#pragma once

#include "plan/rules.h"

/* One point of a family. */
struct gp_wanted {
	struct gp_point *point;
	enum gp_effect effect;
	const char *option; /* that it was typed after */
	bool searched, found;
	char *refusal; /* why it could not be probed where it was seen; or NULL */
};

struct gp_family {
	char *name;
	char *prefix;			    /* of the names that a glob makes */
	const struct gp_gate_spec *options; /* NULL for a guard */
	struct gp_gate model;		    /* of its gates: guard bits and events */
	struct gp_gate_spec *own_options;   /* `options`, for a point of a gate with --key */
	GArray *wanted;			    /* struct gp_wanted */
	struct gp_end open, close;
	GArray *gates; /* unsigned. It has one from the start, which the first match takes. */
	GHashTable *by_match; /* a function's name -> its gate + 1 */
};

/* The plan's points in one object. */
struct gp_bound {
	GArray *all;	  /* struct gp_binding, of the first `n_families` */
	GPtrArray *lists; /* what gp_plan_bind() has returned, the newest last: engines point into
			     them */
	unsigned n_families, n_awaiters, generation;
};

struct gp_binder {
	GPtrArray *families;
	GPtrArray *owners;	/* struct gp_family, by gate */
	GHashTable *names;	/* of the measured gates */
	GHashTable *bound[2];	/* object -> struct gp_bound, without and with sliding */
	GPtrArray *matches;	/* that the bindings point to */
	GPtrArray *points;	/* that the hooks point to */
	GPtrArray *tracepoints; /* that the ends point to */
	GArray *awaiters;	/* struct gp_binding: a gate's first with `awaits_any` */
	bool is_looking_up;	/* so the engines have yet to probe what is bound */
	struct btf *btf;
	struct gp_programs *programs;
	unsigned n_guards;
	bool yielding_is_settled;
	bool has_late_fibres;	/* in an object that came once it was settled that spans follow none
				 */
	uint32_t common_events; /* those of a gate that no gate= names */
	unsigned generation;	/* counts the changes of gp_plan_update() */
	GPtrArray *earlier_specs;
	GByteArray *were_removed; /* by family, before the latest update */
	struct gp_error *refusal; /* the first point or rule that failed in gp_plan_bind() */
};

struct gp_binder *gp_binder_new(void);
void gp_binder_free(struct gp_binder *binder);

/* The plan owns it. It makes no gate until gp_family_start(). */
struct gp_family *gp_family_new(struct gp_plan *plan, const char *name,
				const struct gp_gate_spec *options);
void gp_family_want(struct gp_family *family, const struct gp_point *point, enum gp_effect effect,
		    const char *option);
/* Makes its first gate, and hooks its points that are not in a program's code. */
struct gp_error *gp_family_start(struct gp_plan *plan, struct gp_family *family);

static inline struct gp_wanted *gp_family_wanted(const struct gp_family *family, unsigned index)
{
	return &g_array_index(family->wanted, struct gp_wanted, index);
}

/* The gate for the function that a glob `matched`; with NULL, the family's only one. */
struct gp_error *gp_family_gate(struct gp_plan *plan, struct gp_family *family,
				const struct gp_wanted *wanted, const char *matched,
				unsigned *gate);
/* Makes a gate's rules from what its family now knows of its ends. */
struct gp_error *gp_family_set_rules(struct gp_plan *plan, const struct gp_family *family,
				     unsigned index);
/* Records that a point was found, and the types of its values if `signature` is not NULL. */
struct gp_error *gp_family_found(struct gp_plan *plan, struct gp_family *family,
				 struct gp_wanted *wanted, unsigned index,
				 const struct gp_signature *signature);
/* Puts the caret under the point. */
struct gp_error *gp_wanted_blame(const struct gp_wanted *wanted, struct gp_error *error);

/* Makes the families of the spec's gates, and of on= and off= terms (struct gp_switch). */
struct gp_error *gp_plan_gates(struct gp_plan *plan, const GArray *switches);
/* Adds one later, to a plan in which no event has a gate= term. */
struct gp_error *gp_plan_add_gate(struct gp_plan *plan, const struct gp_gate_spec *gate);
/* Makes the families of a gate with --key. */
struct gp_error *gp_plan_add_keyed(struct gp_plan *plan, const struct gp_gate_spec *gate,
				   uint32_t events);
/* Has spans follow the gate's calls, as `match` has them, if they can be suspended; or marks it. */
void gp_gate_learn_yielding(struct gp_plan *plan, struct gp_gate *gate, struct gp_object *object,
			    const struct gp_match *match);
/* To be told of each object that the target loads. */
void gp_plan_learn_late_fibres(struct gp_plan *plan, struct gp_object *object);
/* awaiting.c: remembers a binding if its coroutine may await those of other objects. */
void gp_plan_learn_awaiter(struct gp_plan *plan, struct gp_object *object,
			   const struct gp_binding *binding);
/* Binds the object's coroutines to the gates that may await them, if that has not been done. */
void gp_plan_bind_awaited(struct gp_plan *plan, struct gp_object *object, struct gp_bound *bound);
/* Whether spans follow coroutines, or would if a gate needed that. */
bool gp_plan_may_follow(const struct gp_plan *plan);
/* Decides `follows_coroutines` for good, once the first points have been looked up. */
void gp_plan_settle_yielding(struct gp_plan *plan);
/* Makes a family, before it is started, a guard that others need or are paused by. */
struct gp_error *gp_plan_guard(struct gp_plan *plan, struct gp_family *family);
/* Pauses the family as its --not-in says, and starts it. */
struct gp_error *gp_plan_start_measured(struct gp_plan *plan, struct gp_family *family);
struct gp_error *gp_plan_switches(struct gp_plan *plan, const GArray *switches);

/* Looks for the points in what the target is known to load, and refuses what cannot come later. */
struct gp_error *gp_plan_look_up(struct gp_plan *plan);
/* The same for the families from `first` on, in all that the running target has loaded. */
struct gp_error *gp_plan_look_up_since(struct gp_plan *plan, unsigned first);
