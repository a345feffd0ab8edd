/* A plan: a spec, checked against this machine and this target. It is all that an engine reads. */
#pragma once

#include "base/note.h"
#include "gate/rules.h"
#include "locate/site.h"
#include "pmu/event.h"
#include "spec/spec.h"
#include "symbols/objects.h"

#define GP_MAX_EVENTS 24 /* in one run, duration_time included */

/* What an engine splits by. --by core and socket are GP_BY_CPU here, and added up afterwards. */
enum gp_by {
	GP_BY_CONTEXT = 1 << 0,
	GP_BY_IRQ = 1 << 1,
	GP_BY_THREAD = 1 << 2,
	GP_BY_PROCESS = 1 << 3,
	GP_BY_CPU = 1 << 4,
	GP_BY_CALLER = 1 << 5,
	GP_BY_VALUE = 1 << 6, /* see gp_rules.by_slots */
};

/* What a point of a gate with --key does to the span of its key. See plan/keyed.c. */
enum gp_key_role {
	GP_KEY_NONE,
	GP_KEY_OPENS,
	GP_KEY_CLOSES,
	GP_KEY_WORKS,
};

struct gp_keying {
	enum gp_key_role role;
	unsigned gate;			    /* the one that stands for the keyed spans */
	unsigned slot;			    /* of the key, among this gate's captures */
	bool is_helper;			    /* it is not that gate, and shows in no result */
	const struct gp_gate_spec *options; /* as they were typed */
};

/* Whether a call can leave its thread before it returns. See plan/yielding.c. */
enum gp_yielding {
	GP_YIELDS_NEVER,
	GP_YIELDS_FOLLOWED,	 /* and its span goes along */
	GP_YIELDS_PERHAPS_FIBRE, /* in a way that its span may not follow */
};

/*
 * The A of 'A > B' and the point of --not-in are guards: gates that count nothing and show in no
 * result, and that each thread keeps a bit for.
 */
struct gp_gate {
	char *name;
	uint64_t id; /* of the spec's gate, which all the matches of a glob share; or 0 */
	struct gp_rules rules;
	const char *shown_as[GP_MAX_CAPTURES]; /* by slot: its key in --show, or NULL */
	/* By slot, for GP_CAPTURE_PROGRAM: what is computed, and its type once that is known. */
	const struct gp_expression *computed[GP_MAX_CAPTURES];
	const struct gp_data_type *types[GP_MAX_CAPTURES];
	/* By `at_close`: for a return or a point in the kernel, where no site has a program. */
	const struct gp_value_program *programs[2];
	unsigned features;  /* enum gp_feature: what its options need of an engine */
	int guard;	    /* its bit, or -1 for a gate that is measured */
	uint64_t needs;	    /* guards that must all be open for it to open */
	uint64_t paused_by; /* guards that pause it while any is open */
	bool resolved;	    /* each of its points was found somewhere */
	GPtrArray *notes;   /* struct gp_note; NULL until it has one */
	const char *mark;   /* why its number of spans may be wrong; or NULL. Static. */
	bool unprobed;	    /* found, with nowhere to put a probe: see GP_NOTE_UNPROBED */
	bool removed; /* while the target ran: it keeps its index, and gp_plan_bind() leaves it out
		       */
	bool delegated; /* what the inline engine cannot patch of it goes to another engine */
	bool left_out;	/* --not-in with no gate: its counts are taken off the whole run's */
	struct gp_keying keying;
	enum gp_yielding yielding;
	bool may_switch_stack; /* nothing shows that its calls keep to one */
};

/* What chooses among its spans. That of a gate with --key is applied after the pairing. */
static inline const struct gp_selection *gp_gate_selection(const struct gp_gate *gate)
{
	return gate->keying.role && !gate->keying.is_helper ? &gate->keying.options->selection
							    : &gate->rules.selection;
}

/* Whether results and recordings know of it. */
static inline bool gp_gate_is_named(const struct gp_gate *gate)
{
	return gate->guard < 0 && !gate->keying.is_helper;
}

/* All that one gate needs of an engine: enum gp_feature. */
static inline unsigned gp_gate_features(const struct gp_gate *gate)
{
	bool guarded = gate->guard >= 0 || gate->needs || gate->paused_by;

	return gate->features | (guarded ? GP_FEATURE_GUARDS : 0);
}

/* What a point does to a gate. */
enum gp_effect {
	GP_EFFECT_SPAN,
	GP_EFFECT_ON,
	GP_EFFECT_OFF
};

/* A point in a program's code, found in one object. */
struct gp_binding {
	unsigned gate;
	enum gp_effect effect;
	const struct gp_point *point;
	const struct gp_match *match;
};

/* One that an engine cannot probe. */
struct gp_refused_point {
	struct gp_object *object;
	const struct gp_binding *binding;
	const char *reason; /* static */
};

/* A point that is not in a program's code: syscall:, kernel:, tracepoint:, watch: or event:. */
struct gp_hook {
	unsigned gate;
	enum gp_effect effect;
	const struct gp_point *point;
	/* What fires: a tracepoint (a system call's entry or exit), or the EVENT of event:. */
	struct gp_event *event;
	struct gp_event *end_event; /* a system call's exit, for GP_EFFECT_SPAN */
};

/* Whom to measure. With nothing set but `command`, that command. */
struct gp_target {
	char *name;	 /* "redis-server (pid 4242)"; NULL if it is the command */
	int64_t since_s; /* when it was first looked at, since 1970 */
	char **command;
	char *program; /* command[0], found on PATH */
	GArray *pids;  /* pid_t: the `n_named` of -p, then their descendants, which may end any time
			*/
	unsigned n_named;
	GArray *tids; /* pid_t: -t */
	bool machine; /* -a, -C or -G */
	GArray *cpus; /* int: -C, else every online CPU */
	char *cgroup; /* -G: its directory */
	bool inherit;
	bool has_our_agent; /* of this run's last plan, which will have left before attach() */
	GPtrArray *notes;   /* struct gp_note: the descendants that had to be left out; or NULL */
};

struct gp_plan {
	struct gp_target target;
	GPtrArray *events;	/* struct gp_event; the first is duration_time */
	GPtrArray *metric_sets; /* struct gp_metric_set; NULL without -M */
	GPtrArray *gates;	/* struct gp_gate; a glob can add more in gp_plan_bind() */
	unsigned most_gates;	/* that it may grow to; an engine with less room lowers this */
	GArray *hooks;		/* struct gp_hook */
	unsigned by;		/* enum gp_by */
	unsigned contexts;	/* of the whole run */

	struct gp_objects *objects;
	struct gp_objects **shared_objects; /* counts the plans that have `objects` */
	GPtrArray *known_objects; /* struct gp_object: what the target may be foreseen to load */
	/* Of those, what chooses the engine: not a program that an argument just happens to name.
	 */
	GPtrArray *expected_objects;
	bool probes_code;	 /* some point is in a program's code */
	bool follows_coroutines; /* engines probe what gp_plan_stack_switches() lists */
	bool may_grow;		 /* a glob may yet find more functions */

	bool live;	      /* gates may be added and removed while the target runs */
	bool starts_disabled; /* -D */
	bool fast_returns;
	bool wants_spans;     /* the sink gets every span of the gates with --key, and: */
	bool wants_all_spans; /* of the others too: --spans, an uncore event */
	unsigned top;	      /* the sink gets at least each gate's `top` longest spans */
	bool wants_openings;  /* with `wants_spans`, it gets every opening and outcome: --work */
	bool samples;	      /* record: stacks must stay whole, and the sink gets openings too */

	struct gp_spec *spec;	  /* the plan's own copy */
	struct gp_binder *binder; /* what gp_plan_bind() looks for, and what it has found */
	GData *memos;		  /* what engines have worked out about it */
};

/* Whether the sink gets any of this gate's spans. */
static inline bool gp_plan_wants_spans_of(const struct gp_plan *plan, const struct gp_gate *gate)
{
	return gate->keying.role || plan->wants_all_spans || plan->top || plan->samples;
}

/* Every refusal that does not depend on the engine comes from here. It starts nothing. */
struct gp_error *gp_plan_new(const struct gp_spec *spec, struct gp_plan **out);
/* The same, with the objects that an earlier plan has read already. The two then share them. */
struct gp_error *gp_plan_new_after(const struct gp_spec *spec, struct gp_plan *earlier,
				   struct gp_plan **out);
void gp_plan_free(struct gp_plan *plan);
GP_AUTOPTR(gp_plan)

/*
 * The plan's points in one object (struct gp_binding), owned by the plan; looked up once, then
 * remembered. Engines call it for every object that the target loads. A point that is there and
 * cannot be probed becomes a note of its gate. `flags` may be GP_LOCATE_SLIDE.
 * When a gate is first found, the types in its rules can change; its slots do not.
 */
const GArray *gp_plan_bind(struct gp_plan *plan, struct gp_object *object, unsigned flags);

bool gp_specs_differ_only_in_gates(const struct gp_spec *a, const struct gp_spec *b);
/* Whether the plan is `live`, and all the gates that would come or go are in a program's code. */
bool gp_plan_can_update(const struct gp_plan *plan, const struct gp_spec *spec);
/* Gives it the gates of `spec`. After an error, or an undo, the new gates stay on as `removed`. */
struct gp_error *gp_plan_update(struct gp_plan *plan, const struct gp_spec *spec);
void gp_plan_undo_update(struct gp_plan *plan);

/* Why a gate that is not `resolved`, or a guard of it, measured nothing; else NULL. To free. */
char *gp_plan_why_missing(const struct gp_plan *plan, unsigned index);

/* What its whole run needs of an engine, and `with_gates` what they need: enum gp_feature. */
unsigned gp_plan_features(const struct gp_plan *plan, bool with_gates);

/* Whether it has any gate, or splits or limits the whole run by context. */
bool gp_plan_needs_probes(const struct gp_plan *plan);
/*
 * Whether the agent follows each call in a span: for a tree, and to keep soft events to a --budget,
 * since that is how it learns what its translations cost, and where it can leave them.
 */
bool gp_plan_follows_calls(const struct gp_plan *plan);
