/* Where spans wait while their coroutines are suspended: see gate/coroutine.h. */
#pragma once

#include "thread.h"

#pragma GCC visibility push(hidden)

struct parked {
	struct parked *next; /* of the same coroutine, and opened later; or the next free one */
	uint32_t epoch;
	uint32_t generation;	    /* rises each time that it is freed */
	uint64_t left_ticks;	    /* when its last turn ended */
	struct gp_cell *counted_in; /* so that it shows as unclosed if the process ends; or NULL */
	struct gp_captured *values; /* room for those of any gate, once one has had some */
	/* Only a stackless coroutine has these. */
	struct call {
		uint64_t address, body;
		uint64_t opened_ticks, ended_ticks;
		uint64_t present_ticks; /* in its turns, or suspended inside a --not-in */
		uint32_t holds;
		uint32_t outcome; /* GP_SPAN_OPEN until the call is over */
		bool left_paused;
	} call;
	struct span span; /* paused, so that it has its own counts so far */
};

/* A copy of an open span, which the caller then takes off its thread. NULL if there is no room. */
struct parked *parked_new(struct thread *thread, const struct span *span);
/* Counts it among the spans that are open, until it is freed. */
void parked_count_as_open(struct thread *thread, struct parked *parked);
void parked_free(struct thread *thread, struct parked *parked);
/* Whether its probes were taken out meanwhile, so that it is to be forgotten. */
bool parked_is_stale(const struct parked *parked);
/* Ends the span where it is, and frees it. */
void parked_close(struct thread *thread, struct parked *parked, enum gp_outcome outcome);

/* Takes an open span off its thread. Returns NULL, and the span is missed, if there is no room. */
struct parked *span_park(struct thread *thread, struct span *span);
/* Puts it on this thread, and frees `parked`. The time between counts as its duration. */
void span_unpark(struct thread *thread, struct parked *parked);
/* Adds time that it spent suspended to the duration of a paused span, and to no other clock. */
void span_add_absence(struct span *span, int64_t work);

/* The process's table. A key is not 0, and is in it only once. Several may lead to one span,
 * and those that outlast it lead nowhere. */
bool parking_add(uint64_t key, struct parked *parked);
struct parked *parking_find(uint64_t key);
/* Removes the key, and returns what it led to. With `expected`, only if it leads to that. */
struct parked *parking_take(uint64_t key, struct parked *expected);

#pragma GCC visibility pop
