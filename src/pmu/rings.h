/*
 * One ring buffer for each CPU, which all the events on that CPU write to, read as one stream. The
 * number of a ring is usually its CPU's, but can be any small number that the caller chooses.
 */
#pragma once

#include "pmu/ring.h"

struct gp_rings;

struct gp_rings *gp_rings_new(void);
void gp_rings_free(struct gp_rings *rings);

/*
 * Sends the records of the event `fd` to ring `number`. The first event of each number maps a ring
 * of `bytes`, as gp_ring_map() does, and must stay open for as long as others are to join it.
 */
struct gp_error *gp_rings_connect(struct gp_rings *rings, unsigned number, int fd, size_t bytes);
/* Has each ring, and each that is mapped later, wake `epoll_fd`. */
struct gp_error *gp_rings_watch(struct gp_rings *rings, int epoll_fd);
/* NULL until an event is connected to it. */
struct gp_ring *gp_rings_get(const struct gp_rings *rings, unsigned number);

struct gp_ring_reader {
	void (*take)(void *context, unsigned number, const struct perf_event_header *record);
	void *context;
	/* Merges the rings by time, and stops at `until_ns`. If NULL, each is emptied in turn. */
	uint64_t (*time_of)(const struct perf_event_header *record);
	uint64_t until_ns;
};

/* Returns false if a ring was full, so that records may have been lost. */
bool gp_rings_drain(struct gp_rings *rings, const struct gp_ring_reader *reader);
