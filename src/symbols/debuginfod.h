/* Downloading from the debuginfod servers of DEBUGINFOD_URLS. */
#pragma once

#include "base/error.h"

bool gp_debuginfod_is_set(void);
/*
 * Downloads "debuginfo", "executable" or a source file's path, unless the client's cache has it.
 * `name` is for the progress report. Returns a descriptor, or -1. `build_id` may be NULL.
 */
int gp_debuginfod_open(GBytes *build_id, const char *what, const char *name);
