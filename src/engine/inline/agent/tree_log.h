/*
 * The flight recorder of --top: a ring with a record for each entry and each return.
 *
 * It is private, and starts from its beginning at each outermost span, so short spans keep to the
 * same few cache lines. Only a span that may be among the longest is copied out to gateprof.
 */
#pragma once

#include "tree_stack.h"

#pragma GCC visibility push(hidden)

struct tree_log {
	/* Translations use these, and `touched`. At the limit, they make a request. */
	struct gp_log_record *head;
	uint64_t inverted_limit;

	struct gp_log_record *records; /* NULL without --top */
	struct gp_log_record *touched; /* the end of those whose pages are there */
	uint64_t laps;
};

/* All of these do nothing without --top. */
bool log_start(struct tree_log *log);
void log_reset(struct tree_log *log);
/* How many records have been written since the reset. */
uint64_t log_position(const struct tree_log *log);
/* These two take the time at which the clock stopped. A return ends all frames above it too. */
void log_entry(struct thread *thread, const struct node *node, const struct frame *frame);
void log_return(struct thread *thread, const struct frame *frame);
/* Ties the records that follow to the thread's time. The caller fills in `ticks`. May be NULL. */
struct gp_log_record *log_reserve_time(struct thread *thread);
/* Sends gateprof the records of a span that is about to be delivered. */
void log_deliver(struct thread *thread, struct span *span);

#pragma GCC visibility pop
