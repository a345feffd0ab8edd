/* Reading a control file that may have come from the target, and so is not trusted. */
#pragma once

#include "engine/inline/protocol.h"

#include <stddef.h>

/* The patch set at `offset` of a control file, if all its tables lie within `size`; else NULL. */
const struct gp_patch_set *gp_checked_set(const char *control, size_t size, uint32_t offset);
