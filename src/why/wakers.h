/* Whom a thread waited for, and what that one was doing meanwhile. */
#pragma once

#include "why/activity.h"
#include "why/stretch.h"

#define GP_HOPS 3

struct gp_thread_name {
	int32_t pid, tid; /* 0: none */
	const char *comm; /* it lasts as long as the recording */
};

/* A stretch of one thread's time. */
struct gp_piece {
	const struct gp_place *place;
	uint64_t from_ns, to_ns;
	double ns; /* the time that it stands for */
	/* Of a wait. */
	struct gp_thread_name other;
	uint64_t object;
	bool is_wait, in_span;
	bool lacks_example; /* a wait that was not looked at, and like none that was so far */
};

/* One step of the answer. */
struct gp_hop {
	struct gp_thread_name thread;
	double share;			    /* of the wait before it, which that thread ended */
	const struct gp_activity *activity; /* where it spent most of that; or NULL */
};

/* It remembers what each thread did in the last `memory_ns`. */
struct gp_wakers *gp_wakers_new(uint64_t memory_ns);
void gp_wakers_free(struct gp_wakers *wakers);

/* Every piece of every thread, in the order that they end. */
void gp_wakers_remember(struct gp_wakers *wakers, int32_t tid, const struct gp_piece *piece);
/* Follows a wait that counts in the answer, as soon as its span has closed. */
void gp_wakers_follow(struct gp_wakers *wakers, const struct gp_piece *wait);

/* Fills in whom the waits within `cause` were mostly for. Returns how many hops are known. */
unsigned gp_wakers_blame(const struct gp_wakers *wakers, const struct gp_activity *cause,
			 struct gp_hop hops[GP_HOPS]);
