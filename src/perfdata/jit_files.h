/*
 * The files in which a JIT compiler names its code: /tmp/perf-PID.map, with lines of
 * "START SIZE NAME", and a jitdump, which also says when. Both are the target's, and not trusted.
 */
#pragma once

#include "perfdata/jit.h"

#include <sys/types.h>

/*
 * Takes hold of the process's own /tmp, so that its map can still be read once the process and its
 * container have gone. For a process that has already gone, that is our own /tmp.
 */
struct gp_jit_files *gp_jit_files_new(pid_t pid);
void gp_jit_files_free(struct gp_jit_files *files);

/* Whether a mapping of this name is a jitdump. A compiler maps its own, to announce it. */
bool gp_is_jitdump(const char *path);
/* Reads that jitdump from now on, in place of the map. */
void gp_jit_files_use_dump(struct gp_jit_files *files, const char *path);

/* Adds what has been appended since the last call. A missing file has no symbols. */
void gp_jit_files_read(struct gp_jit_files *files, struct gp_jit *jit);
