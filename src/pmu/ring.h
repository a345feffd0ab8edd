/* The reading side of a perf event's ring buffer. */
#pragma once

#include "base/error.h"

#include <linux/perf_event.h>

struct gp_ring;

/*
 * Maps `bytes`, a power of two of at least a page, of the event `fd`, which stays the caller's.
 * GP_ERROR_LIMIT means that the user may not lock so much memory.
 */
struct gp_error *gp_ring_map(int fd, size_t bytes, struct gp_ring **out);
void gp_ring_free(struct gp_ring *ring);
GP_AUTOPTR(gp_ring)

/* Adds a buffer for the hardware trace of event `fd`, whose records go to this ring. */
struct gp_error *gp_ring_map_trace(struct gp_ring *ring, int fd, size_t bytes);
/* Appends the part of the trace that a PERF_RECORD_AUX names, and gives it back to the kernel. */
void gp_ring_take_trace(struct gp_ring *ring, uint64_t offset, uint64_t size, GByteArray *out);

/* Learns what the kernel has written so far. Nothing later is seen until the next call. */
void gp_ring_refresh(struct gp_ring *ring);
/*
 * Whether it then had no room for a small record. The kernel tells of a loss only with the next
 * record that it writes, and there may never be one.
 */
bool gp_ring_full(const struct gp_ring *ring);
/* The oldest record, in one piece, or NULL. The caller may read it until gp_ring_pop(). */
const struct perf_event_header *gp_ring_peek(struct gp_ring *ring);
/* Gives the record that was peeked at back to the kernel. */
void gp_ring_pop(struct gp_ring *ring);

/* How much this user may map in all rings together; SIZE_MAX where there is no limit. */
size_t gp_ring_lockable_bytes(void);
