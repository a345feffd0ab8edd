/*
 * Weighed stacks, from a recording or from a result. A result's stacks are its gates, with their
 * parts above them.
 */
#pragma once

#include "result/result.h"

#include <gateprof/profile.h>

struct gp_stack_event {
	const char *name, *unit;
	bool off_cpu;
	bool has_weight; /* some stack has */
};

/* It lasts only for the visitor's call. */
struct gp_weighed_stack {
	unsigned event;
	const struct gp_frame *const *frames; /* innermost first; at least one */
	size_t n_frames;
	const GArray *labels; /* struct gp_label: "gate", once for each, "context", "thread" ... */
	struct gp_weight weight; /* in a result, spans and the total */
};

struct gp_stacks {
	const char *path;
	char *command;
	GArray *events;	     /* struct gp_stack_event */
	GPtrArray *warnings; /* char * */

	/* One or the other. */
	struct gp_recording *recording;
	struct gp_result *result;

	struct gp_profile *profile;
	const char *gate;
	uint32_t gate_number;
};

/* Whether it starts as a perf.data does. It reads nothing from a pipe, and says false. */
bool gp_is_recording(const char *path);

/* With a `gate`, only its stacks. Both strings must outlive the stacks. */
struct gp_error *gp_stacks_load(const char *path, const char *gate, struct gp_stacks **out);
/* Keeps a recording to one gate, unless that is NULL. After an error, it has no stacks. */
struct gp_error *gp_stacks_narrow(struct gp_stacks *stacks, const char *gate);
void gp_stacks_free(struct gp_stacks *stacks);
GP_AUTOPTR(gp_stacks)

static inline struct gp_stack_event *gp_stacks_event(const struct gp_stacks *stacks, unsigned index)
{
	return &g_array_index(stacks->events, struct gp_stack_event, index);
}

/* With a NULL name, the first that has any weight. */
struct gp_error *gp_stacks_find_event(const struct gp_stacks *stacks, const char *name,
				      unsigned *index);

typedef void (*gp_stack_visitor)(void *context, const struct gp_weighed_stack *stack);
void gp_stacks_visit(const struct gp_stacks *stacks, gp_stack_visitor visit, void *context);

/* Its function's name, or for unnamed code its object's: "[libc.so.6]". */
char *gp_stack_frame_name(const struct gp_frame *frame);
