/* Which gates get the processor's execute breakpoints, and at which addresses. */
#pragma once

#include "plan/plan.h"

#include <linux/perf_event.h>

#define GP_BREAKPOINT_DESCRIPTORS 16384 /* that a run may open */

struct gp_breakpoint {
	struct gp_object *object;
	const struct gp_site *site; /* an ENTER or a RETURN */
	unsigned gate;
	bool leaf;	  /* see struct gp_copy */
	bool first_there; /* no earlier one has this address, so this one takes a debug register */
};

/* The plan keeps this. */
struct gp_breakpoints {
	GArray *list;	/* struct gp_breakpoint */
	GString *lines; /* for --dry-run */
	bool alone; /* no agent says where objects are, so the program must lie at a fixed address
		     */
};

/*
 * Gives breakpoints to the points (struct gp_refused_point), and marks their gates as `delegated`.
 * False, with the plan unchanged, if there are none or breakpoints cannot do them all.
 */
bool gp_breakpoints_place(struct gp_plan *plan, const GArray *points, bool alone);
const struct gp_breakpoints *gp_breakpoints_of(struct gp_plan *plan);

/*
 * Opens one that samples the thread, the time, the stack pointer and `attr.sample_stack_user` bytes
 * of the stack. Returns -errno on failure.
 */
int gp_breakpoint_open(uint64_t address, pid_t pid, int cpu, struct perf_event_attr attr);
/* Opens a software event, inherited, with a sample of the thread and the time at each occurrence.
 */
int gp_breakpoint_open_beside(pid_t pid, int cpu, struct perf_event_attr attr);
bool gp_breakpoints_can_count(const struct gp_event *event);

/* Opens one on gp_breakpoint_decoy(), an empty function, in the calling thread. */
int gp_breakpoint_open_decoy(void);
void gp_breakpoint_decoy(void);
