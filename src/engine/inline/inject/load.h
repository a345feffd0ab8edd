/* Putting the agent into a process, in place of a loader. */
#pragma once

#include "engine/inline/channel.h"
#include "engine/inline/inject/tracee.h"

/* The address of a member of struct gp_resident, for the agent at `agent`. */
#define GP_RESIDENT(agent, member)                                                                 \
	((agent) + GP_RESIDENT_OFFSET + offsetof(struct gp_resident, member))

/* The seccomp filters that the agent at `agent` knows of. */
bool gp_filters_from_agent(struct gp_tracee *tracee, uint64_t agent, struct gp_filters *filters);
/* Those of every stopped thread. Filters that gateprof itself runs under count as harmless. */
struct gp_error *gp_filters_from_kernel(struct gp_tracee *tracee, struct gp_filters *filters);
/* Fails if a thread has more filters than these. */
struct gp_error *gp_filters_check_complete(const struct gp_filters *filters, pid_t tid);
/* Fails if they forbid a system call that loading the agent takes. */
struct gp_error *gp_filters_check_loading(const struct gp_filters *filters);

/*
 * Maps the agent with the borrowed thread, and starts it. `start` has the stack and the limits. At
 * an exec the thread is let go, and starts the agent by itself.
 */
struct gp_error *gp_agent_load(struct gp_tracee *tracee, const struct gp_channel *channel,
			       const struct gp_filters *filters, struct gp_start start,
			       uint64_t *agent);
long gp_agent_call(struct gp_tracee *tracee, uint64_t agent, enum gp_agent_call call,
		   uint64_t first, uint64_t second);
/* How much of the agent is code and constants. */
uint64_t gp_agent_code_bytes(void);
/* Whether what lies at `agent` is this very build of it. */
bool gp_agent_is_this_build(struct gp_tracee *tracee, uint64_t agent);
