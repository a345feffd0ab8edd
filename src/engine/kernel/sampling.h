/* The loader's side of bpf/sampling.h: marking and dropping a recording's samples. */
#pragma once

#include "engine/filter.h"
#include "engine/kernel/programs.h"

/* Sizes the maps and chooses the programs, between opening and loading. */
void kernel_fit_sampling(const struct kernel_programs *programs);

extern const struct gp_filter_ops kernel_filter;
/* engine.c gives the filter its way from an engine to that engine's programs. */
const struct kernel_programs *kernel_programs_of(struct gp_engine *engine);
