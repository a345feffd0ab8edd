/*
 * Where the threads of a stopped process will go on. A *position* is a thread's program counter, or
 * one that is saved on its stack: in the frame of a signal, or under an unfinished transfer.
 */
#pragma once

#include "engine/inline/inject/tracee.h"

struct gp_position {
	uint64_t address, first_address;
	/* It will make the system call at `address` again, or else go on right after it. */
	bool restarts;
	struct gp_held_thread *thread; /* or NULL, and: */
	uint64_t saved_at;
};

/* `maps` is from gp_proc_maps(). */
struct gp_positions *gp_positions_find(struct gp_tracee *tracee, const GArray *maps);
void gp_positions_free(struct gp_positions *positions);

/* All of them (struct gp_position). To move one, change its `address`, and commit. */
GArray *gp_positions_list(const struct gp_positions *positions);
void gp_positions_commit(struct gp_positions *positions);

/* Whether its thread is blocked in the kernel, and so cannot be moved. */
static inline bool gp_position_is_fixed(const struct gp_position *position)
{
	return position->thread && position->thread->blocked;
}

/* Whether some thread runs code in this range, or will when a signal handler returns. */
bool gp_positions_reach(const struct gp_positions *positions, uint64_t start, uint64_t bytes);
