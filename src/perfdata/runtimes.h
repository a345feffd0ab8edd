/* Language runtimes that name their code, or keep frame pointers, only when they are told to. */
#pragma once

#include "base/error.h"

#include <gateprof/recording.h>

#define GP_RUNTIMES 4

/* What the samples of each runtime's processes have shown. Start with zeroes. */
struct gp_runtimes {
	struct gp_runtime_samples {
		uint64_t all, named, unnamed, ending_in_jit;
	} samples[GP_RUNTIMES];
};

/* The runtime that a process has if it maps this file; or -1. */
int gp_runtime_of(const char *path);
void gp_runtimes_count(struct gp_runtimes *runtimes, int runtime, const struct gp_sample *sample);
/* Appends a sentence (char *) for each flag that the recording would have gained from. */
void gp_runtimes_advise(const struct gp_runtimes *runtimes, GPtrArray *sentences);
