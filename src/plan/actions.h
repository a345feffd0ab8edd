/*
 * What happens at each place where a point fires, and in what order. An engine only has to get
 * control there and do what the list says.
 */
#pragma once

#include "plan/plan.h"

enum gp_verb {
	GP_VERB_ENTER, /* a call starts, and with it a span */
	GP_VERB_BEGIN, /* a range of code starts: lines, an inlined copy, a marker */
	GP_VERB_END,   /* a range ends, or a call in the kernel */
	GP_VERB_ON,
	GP_VERB_OFF,
	GP_VERB_COROUTINE, /* what the site's role says: IDENTIFY, DESTROY, FREE or ADOPT */
	/*
	 * These two concern every span that is open in the frame, whichever gate asked for them. So
	 * they are listed once for each copy that needs them, and need to be done only once.
	 */
	GP_VERB_TAIL,	/* the call may go on in unknown code: catch it at its return address */
	GP_VERB_RETURN, /* the call returns */
};

struct gp_plan_action {
	enum gp_verb verb;
	unsigned gate;
	/*
	 * With ENTER, BEGIN or END, an effect other than GP_EFFECT_SPAN is that of FUNC%return: the
	 * action only follows the call, and the gate is switched when that returns.
	 */
	enum gp_effect effect;
	bool at_exit; /* it stands for the moment after the instruction, which leaves the code */
	bool spare;   /* needed only by an engine that cannot probe the exits of this copy */

	/* For a point in a program's code. The place is the site's, unless a slide was cut short.
	 */
	uint64_t address, file_offset;
	unsigned slid_instructions;
	const struct gp_binding *binding;
	const struct gp_copy *copy;
	const struct gp_site *site;

	const struct gp_hook *hook; /* for any other point */
};

/*
 * All that happens in one object (struct gp_plan_action), by rising address and at each address in
 * order. `flags` are as for gp_plan_bind(). The caller frees the array.
 */
GArray *gp_plan_actions(struct gp_plan *plan, struct gp_object *object, unsigned flags);

/*
 * Adds what a hook does to the list of one tracepoint, kernel function or the like, in its turn.
 * `at_exit` is for the second place of a span, where the call returns.
 */
void gp_actions_add_hook(const struct gp_plan *plan, GArray *actions, const struct gp_hook *hook,
			 bool at_exit);

/* Puts the actions of one place in order and drops repeats. Returns how many are left. */
unsigned gp_actions_order(const struct gp_plan *plan, struct gp_plan_action *actions,
			  unsigned count);

static inline bool gp_action_names_gate(const struct gp_plan_action *action)
{
	return action->verb != GP_VERB_TAIL && action->verb != GP_VERB_RETURN;
}

/* Whether it acts on a hidden span that follows a call for FUNC%return, and not on the gate. */
static inline bool gp_action_follows(const struct gp_plan_action *action)
{
	return action->effect != GP_EFFECT_SPAN && action->verb <= GP_VERB_END;
}
