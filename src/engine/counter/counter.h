/* The counter engine's state, which engine.c opens and totals.c reads. */
#pragma once

#include "engine/counter/task_log.h"
#include "engine/engine.h"

#include <sys/resource.h>

/* Whom a counter counts: a thread with its descendants, or with tid -1 a CPU. */
struct gp_subject {
	pid_t pid, tid;
};

struct gp_counter {
	int fd;
	unsigned event;
	struct gp_subject subject;
	int cpu; /* -1: any */
	bool leads;
	bool takes_turns; /* its group needs hardware counters, so it can be multiplexed */
	/*
	 * A thread's counter on one CPU is enabled wherever the thread runs. The time that it could
	 * have run is that of this counter, by number, which is never multiplexed; else -1.
	 */
	int reference;
};

struct gp_counters {
	struct gp_engine engine;
	struct gp_plan *plan;
	GArray *counters;	 /* struct gp_counter; a reference's event is duration_time */
	struct gp_task_log *log; /* or NULL */
	uint32_t logged;	 /* 1 << each event that is counted from switch records */
	unsigned per_subject;	 /* the most counters that one subject has */
	bool splits_exits;	 /* threads that the target starts report their own shares */
	struct rlimit files;	 /* as it was */
	uint64_t elapsed_ns, enabled_at_ns;
	bool on, stopped;
};

void gp_counters_total(struct gp_counters *counters, struct gp_tally *tally);
