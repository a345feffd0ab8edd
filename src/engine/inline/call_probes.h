/* The probes that a tree needs: at the entry and the exits of every function of an object. */
#pragma once

#include "engine/inline/probes.h"

/* A function, by the number that the agent knows it by. */
struct gp_called_function {
	struct gp_object *object;
	struct gp_function *function; /* NULL stands for all of the object */
	const char *refusal;	      /* why it has no probes; or NULL. Interned. */
};

/* `refusal` is why nothing of the object can be patched, or NULL. */
struct gp_call_probes *gp_call_probes_new(struct gp_plan *plan, struct gp_object *object,
					  const char *refusal);

/* These three take NULL too. */
/* Appends the entries' probes (struct gp_probe), or the exits'. Their actions have no binding. */
void gp_call_probes_add(struct gp_call_probes *calls, bool entries, GArray *list);
/* Once the probes have been fitted, keeps the refusals in the list below. */
void gp_call_probes_report(const struct gp_call_probes *calls);
void gp_call_probes_free(struct gp_call_probes *calls);

/* All that have been met (struct gp_called_function), by their numbers less one. */
const GArray *gp_called_functions(const struct gp_plan *plan);

/* Whether it is only a piece of some function, which no call enters. */
bool gp_function_is_fragment(struct gp_object *object, const struct gp_function *function);
