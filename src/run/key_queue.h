/* The hits of keyed gates' points, which threads report through different rings, in order of time.
 */
#pragma once

#include "base/error.h"
#include "gate/outcome.h"

#include <stdint.h>

struct gp_key_moment {
	uint64_t time_ns, key;
	uint64_t wall_ns; /* of a call of --work */
	uint32_t gate, pid, tid;
	uint32_t call;	  /* of --work: the low bits of its span's number */
	uint32_t trap_ns; /* of an --off: see struct gp_span_record */
	uint16_t cpu;
	uint8_t outcome; /* enum gp_outcome */
	void *data;	 /* the captured values of an --on, or the counts of a --work; or NULL */
};

struct gp_key_queue *gp_key_queue_new(void);
void gp_key_queue_free(struct gp_key_queue *queue);

/*
 * Returns a new moment with its time and thread filled in, and the rest zero. A thread's moments
 * keep the order in which they were added, even where an engine has just adjusted its clock.
 */
struct gp_key_moment *gp_key_queue_add(struct gp_key_queue *queue, uint32_t tid, uint64_t time_ns);
/* Takes out those from before `until_ns`, the earliest first. They last until the next call. */
struct gp_key_moment *gp_key_queue_take(struct gp_key_queue *queue, uint64_t until_ns,
					size_t *count);
