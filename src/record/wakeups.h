/* --waits, with privilege: who wakes the target's threads. */
#pragma once

#include "record/kernel_text.h"
#include "record/taps.h"
#include "record/threads.h"

struct gp_wakeup {
	uint32_t wakee;
	uint32_t waker_pid, waker_tid; /* 0 for an interrupt, or where that cannot be ruled out */
	uint64_t time_ns;
	bool by_softirq;
	bool needs_stack; /* only a kernel stack could name its waker, and those were paused */
};

/* `kernel` may be NULL. */
struct gp_wakeups *gp_wakeups_new(struct gp_taps *taps, const struct gp_threads *threads,
				  const struct gp_kernel_text *kernel);
void gp_wakeups_free(struct gp_wakeups *wakeups);

/* See gp_tap_open(). */
struct gp_error *gp_wakeups_start(struct gp_wakeups *wakeups, const GArray *tasks, bool on_exec);
/*
 * False if the sample is another tap's. One wake-up may come twice, and have a waker only once.
 * `wakee` is 0 if the sample is unreadable.
 */
bool gp_wakeups_read(struct gp_wakeups *wakeups, const struct perf_event_header *record,
		     struct gp_wakeup *out);
/* To be called when a wake-up that `needs_stack` has ended a wait that is recorded. */
void gp_wakeups_resume_stacks(struct gp_wakeups *wakeups);
