/* All that is shown of the target at one moment. It is a copy, which the main thread owns. */
#pragma once

#include "common.h"

#include <gateprof/profile.h>
#include <gateprof/result.h>

struct tui_query {
	const char *gate;	    /* interned; NULL for every sample */
	unsigned event;		    /* counts, round and round, among those that have samples */
	struct tui_function focus;  /* whose callers and callees are wanted */
	struct tui_function listed; /* whose instructions are, from `low` up to `high` */
	uint64_t low, high;
};

/* Shares are of the samples that the query chose. */
struct tui_entry {
	struct tui_function function;
	double self, total;
	uint64_t samples, all_samples; /* taken in it; with it on the stack */
};

/* Shares are of the function's total. */
struct tui_heat {
	uint64_t address;
	double self, below; /* at the instruction; in what it calls */
};

struct tui_recorded_gate {
	const char *name;
	uint64_t spans;
};

enum tui_state {
	TUI_STARTING,
	TUI_RUNNING,
	TUI_ENDED,
	TUI_READING,
	TUI_RECORDED,
};

struct tui_snapshot {
	struct tui_query query;
	enum tui_state state;
	int pid, exit_status; /* the status is -1 where there is none */
	double progress;      /* of reading */
	double counted_s;     /* how long `result` has been counting */
	int64_t cost_us;      /* of making this */

	const char *event; /* interned, or NULL */
	unsigned events;   /* that have samples */
	uint64_t samples, lost;
	double probe_share;  /* of the samples since the gates changed; the profile leaves those out
			      */
	bool foreign_kernel; /* the samples are of another kernel than the one that runs */
	GArray *functions, *callers, *callees; /* struct tui_entry */
	GArray *heat;			       /* struct tui_heat */
	GArray *recorded_gates;		       /* struct tui_recorded_gate */
	GPtrArray *warnings;		       /* char * */
	struct gp_result *result;	       /* NULL for a recording */
};

struct tui_snapshot *tui_snapshot_new(void);
void tui_snapshot_free(struct tui_snapshot *snapshot);
/* Answers the snapshot's query. */
void tui_snapshot_profile(struct tui_snapshot *snapshot, const struct gp_profile *profile,
			  const struct gp_recording *recording);
