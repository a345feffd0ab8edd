/*
 * The whole run's share of threads whose own counters leave it no room.
 *
 * The whole run is counted by one group that every thread inherits, and a thread that meets a gate
 * opens a second, for its spans. Many CPUs have counters for only one: Zen has five free, and the
 * default events need four. The thread's own group is pinned, so it wins, and from then on the
 * inherited one stands still in that thread. Between them they count everything exactly once:
 *
 *	inherited	########..................
 *	its own		        ##################
 *			^ starts ^ meets a gate  ^ ends
 *
 * So gateprof takes descriptors for the thread's group, which it can read even after a SIGKILL, and
 * adds the two. If that fails, their times do not add up, and the whole run is an estimate.
 */
#pragma once

#include "engine/inline/channel.h"
#include "engine/tally.h"

/* The plan and the channel outlive it. */
struct gp_displaced *gp_displaced_new(const struct gp_plan *plan, const struct gp_channel *channel);
void gp_displaced_free(struct gp_displaced *displaced);

/* `fds` are the waiting thread's own, one for each of the control file's counters. */
void gp_displaced_take(struct gp_displaced *displaced, pid_t pid, pid_t tid, const uint64_t *fds);
/* As the whole run's counters are switched. */
void gp_displaced_enable(struct gp_displaced *displaced, bool on);
/* Adds to the whole run, which the tally must hold. */
void gp_displaced_add(struct gp_displaced *displaced, struct gp_tally *tally);
