/*
 * How an engine that lives in the kernel drops the samples outside its gates, and says where the
 * others fell. Its programs write a mark into the sampler's own ring, just ahead of the sample.
 */
#pragma once

#include "base/error.h"

struct gp_engine;

struct gp_filter_ops {
	/* Marks made on `cpu` go to `fd`, a PERF_COUNT_SW_BPF_OUTPUT event. */
	struct gp_error *(*set_output)(struct gp_engine *engine, int cpu, int fd);
	/* The program for a sampler's overflows. Without `drop` it only marks. */
	int (*overflow_program)(struct gp_engine *engine, bool drop);
	/* The program for a sampled tracepoint. */
	int (*tracepoint_program)(struct gp_engine *engine);
};
