/* The target's live threads, as the kernel's records tell of them. */
#pragma once

#include "record/journal.h"

struct gp_thread {
	uint32_t pid;
	char name[16];
};

/* With `inherit`, the threads that they start belong to the target too. */
struct gp_threads *gp_threads_new(bool inherit);
void gp_threads_free(struct gp_threads *threads);

/* Takes in a COMM, FORK or EXIT record, and ignores any other. */
void gp_threads_apply(struct gp_threads *threads, const struct perf_event_header *record);
/* NULL for a thread that has ended, or that is not the target's. */
const struct gp_thread *gp_threads_find(const struct gp_threads *threads, uint32_t tid);
/* Their ids (pid_t). */
GArray *gp_threads_list(const struct gp_threads *threads);
