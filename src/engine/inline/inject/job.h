/* What gateprof asks of its injector, and what it hears back. */
#pragma once

#include "base/error.h"
#include "engine/inline/resident.h"

#include <sys/types.h>

/* The code of an error that is worth another try in a moment. */
#define GP_ERROR_BUSY GP_ERROR_LIMIT

enum gp_job_kind {
	GP_JOB_FOLLOW,	/* put an agent into the program that a thread is about to exec */
	GP_JOB_HOLD,	/* instead hold that program at its start: see gp_injector_take_held() */
	GP_JOB_CANCEL,	/* that exec has failed */
	GP_JOB_INSPECT, /* could an agent be put in? Nothing is changed */
	GP_JOB_SYNC,	/* put an agent in unless there is one, and make the patches those listed */
	GP_JOB_REMOVE,	/* take an agent's patches out, and the agent once no thread is in it */
	GP_JOB_YIELD,	/* take the patches out of a process that a debugger has stopped */
	GP_JOB_RECALL,	/* have its threads translate their code anew */
};

struct gp_job {
	enum gp_job_kind kind;
	pid_t pid;	/* for the first three, a thread */
	uint64_t agent; /* where it lies; or 0 */
	pid_t asker;	/* REMOVE: the thread whose `selector` is wanted; or 0 */

	/* SYNC: */
	enum gp_dropping dropping;
	uint64_t code_digest; /* gp_code_digest() of the mappings that `sets` were chosen for */
	bool may_expose;      /* patches go in even where uprobes cannot be kept off them */
	unsigned n_sets;
	struct gp_placed_set sets[GP_MODULES];
};

struct gp_job_report {
	bool lost_patches;    /* REMOVE: some were gone already */
	bool patches_are_out; /* REMOVE: even if the agent had to stay */
	uint64_t selector; /* REMOVE: of Syscall User Dispatch, unless some code is exempt from that
			    */
	/* SYNC: */
	unsigned n_refused; /* patch sets that found no room, or too much changed code */
	uint64_t refused_bias;
	unsigned n_exposed;  /* objects where uprobes cannot be kept off the patches */
	unsigned n_left_out; /* functions whose code is not the file's */
	struct gp_left_out_function {
		uint32_t patch_set, first_patch; /* offsets in the control file */
	} left_out[GP_LEFT_OUT];
	unsigned n_ranges; /* of code that was added to the process */
	struct gp_own_code ranges[128];
};

/* These two take the result of gp_proc_maps(). */

/* Changes whenever a file's code is mapped or unmapped. */
uint64_t gp_code_digest(const GArray *maps);
/* Where the next agent lies, from mapping `*index` on, and its control file's inode; or 0. */
uint64_t gp_next_agent(const GArray *maps, unsigned *index, uint64_t *inode);

/* Whether the gateprof that put that agent into the process still runs. */
bool gp_agent_is_served(pid_t tid, uint64_t agent);
