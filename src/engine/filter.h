/*
 * How an engine that lives in the kernel drops the samples outside its gates, and says where the
 * others fell. Its programs write a mark into the sampler's own ring, just ahead of the sample.
 *
 * A tracepoint's samples cannot be dropped without hiding them from every user of perf. So for a
 * tracepoint the mark is the sample: it is written only inside a gate, and carries the record.
 */
#pragma once

#include "base/error.h"
#include "engine/mark.h"

struct gp_engine;

struct gp_filter_ops {
	/* A slot's marks on `cpu` go to `fd`, a PERF_COUNT_SW_BPF_OUTPUT event. */
	struct gp_error *(*set_output)(struct gp_engine *engine, unsigned slot, int cpu, int fd);
	/* The program for a sampler's overflows. Without `drop` it marks every one. */
	int (*overflow_program)(struct gp_engine *engine, bool drop);
	/*
	 * Has a tracepoint, open as `fd`, write to `slot` until `*link` is closed. With a NULL
	 * `layout`, every hit is marked, and the samples are left to the kernel.
	 */
	struct gp_error *(*attach_tracepoint)(struct gp_engine *engine, int fd, unsigned slot,
					      const struct gp_mark_layout *layout, int *link);
	/* Whether a kernel address is in one of the engine's programs. */
	bool (*owns)(struct gp_engine *engine, uint64_t address);
};
