/* What the reader of a recording's numbers must be told about them. */
#pragma once

#include "perfdata/metadata.h"

/* Appends a sentence (char *) for each kind of thing that was lost or left out. */
void gp_warn_of_losses(const struct gp_metadata *metadata, uint64_t skipped_blocks,
		       GPtrArray *warnings);
