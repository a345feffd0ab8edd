/* The library's own use of gateprof/output.h. */
#pragma once

#include "base/error.h"

#include <gateprof/output.h>

GP_AUTOPTR(gp_output)

/* This process's rank under MPI or Slurm, or -1. */
int64_t gp_own_rank(void);

/* Writes the text and empties it. */
void gp_output_drain(struct gp_output *output, GString *text);
/* The same, but only once the text is long, and not at all where `output` is NULL. */
void gp_output_drain_if_long(struct gp_output *output, GString *text);
