/*
 * Making way for a debugger that attaches to a patched process.
 *
 * Its breakpoints would never be reached on a moved instruction, and would corrupt a jump. It keeps
 * the process stopped while it reads symbols, so the patches come out then, and go back in once it
 * has left. The counts are marked.
 */
#pragma once

#include "engine/inline/processes.h"

/* All of these outlive it. */
struct gp_yielder *gp_yielder_new(const struct gp_plan *plan, struct gp_channel *channel,
				  struct gp_processes *processes, struct gp_inline_notes *notes);
void gp_yielder_free(struct gp_yielder *yielder);

/* Besides this command, it watches the plan's processes and all that have had a span. */
void gp_yielder_watch(struct gp_yielder *yielder, pid_t command);
/* Looks for debuggers, unless it has just done so. Call it at each heartbeat. */
void gp_yielder_look(struct gp_yielder *yielder);
