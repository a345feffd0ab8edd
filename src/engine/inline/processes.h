/* The target's running processes: getting the agent into them, changing their patches, leaving. */
#pragma once

#include "engine/engine.h"
#include "engine/inline/inject/injector.h"
#include "engine/inline/patch_sets.h"

/* All of these outlive it. */
struct gp_processes_parts {
	struct gp_plan *plan;
	const struct gp_sink *sink;
	struct gp_channel *channel;
	struct gp_injector *injector;
	struct gp_patch_sets *sets;
	struct gp_inline_notes *notes;
	/* Answers the agents. A thread that waits for an answer can keep a job from being done. */
	void (*serve)(void *context);
	void *context;
};

struct gp_processes *gp_processes_new(struct gp_processes_parts parts);
void gp_processes_free(struct gp_processes *processes);

/* Attaches to the plan's processes and threads. On an error, none has an agent. */
struct gp_error *gp_processes_attach(struct gp_processes *processes);
/* Brings one process's patches up to date. It is for an answer to an agent, so it serves nobody. */
struct gp_error *gp_processes_sync(struct gp_processes *processes, pid_t pid);
/* The same for every process that has an agent. What cannot be done is marked. */
void gp_processes_sync_all(struct gp_processes *processes, enum gp_dropping dropping);
/* Has every thread translate its code anew. It serves nobody, and returns the first error. */
struct gp_error *gp_processes_recall(struct gp_processes *processes);
/* Takes only the patches out of a process that a debugger has stopped, and puts them back. */
struct gp_error *gp_processes_yield(struct gp_processes *processes, pid_t pid);
/* Takes the patches out for good, at the request of a thread that waits in the agent. */
struct gp_error *gp_processes_unpatch(struct gp_processes *processes, pid_t pid, pid_t asker,
				      uint64_t *selector);
struct gp_error *gp_processes_resume(struct gp_processes *processes, pid_t pid);
/* Takes the patches and the agent out of every process. */
void gp_processes_leave(struct gp_processes *processes);

/* A thread that is about to exec, and where its agent lies if it has one. */
struct gp_exec {
	pid_t pid, tid;
	uint64_t agent;
	const char *program;
};

/* The new program is to get an agent; or, given a `refusal`, to be handed to another engine. */
struct gp_error *gp_processes_follow(struct gp_processes *processes, const struct gp_exec *exec,
				     const char *refusal);
/* Hands over a program that has reached its start, if there is one. */
void gp_processes_hand_over(struct gp_processes *processes);
void gp_processes_cancel(struct gp_processes *processes, pid_t pid, pid_t tid);
/* Its agent has spoken. Returns whether that was awaited. */
bool gp_processes_arrived(struct gp_processes *processes, pid_t pid);
/* Marks the counts if an agent is overdue. At the end of the run, any that is awaited is. */
void gp_processes_check_arrivals(struct gp_processes *processes, bool at_end);

/* Appends the ids (pid_t) of the processes that have an agent. */
void gp_processes_list(struct gp_processes *processes, GArray *pids);

struct gp_loaded {
	struct gp_object *object;
	uint64_t bias;
};

/* The objects (struct gp_loaded) in `maps`, which gp_proc_maps() gave for that thread. */
GArray *gp_loaded_objects(struct gp_plan *plan, pid_t tid, GArray *maps);

/* An agent or its trampolines lie there. */
void gp_processes_add_code(struct gp_processes *processes, const struct gp_own_code *code);
bool gp_processes_is_agent_code(const struct gp_processes *processes, uint64_t address);
/* The program's own address for one in the copy of a moved instruction; any other as it is. */
uint64_t gp_processes_own_address(const struct gp_processes *processes, uint64_t address);
