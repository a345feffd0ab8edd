/*
 * Programs that move their code to other memory at the same address, as servers do for huge pages.
 *
 * The copy has the probes' breakpoints in it. The kernel knows a breakpoint by its file, so in
 * anonymous memory it would be a SIGTRAP. The breakpoints are therefore taken out of the copy
 * before it can run. Then the thread maps the probed pages from the file again, wherever the copy
 * is the same as the file, and the kernel probes those as it does any new mapping.
 */
#pragma once

#include "engine/kernel/hold.h"
#include "engine/kernel/links.h"

/*
 * Serves a hold on mmap(), mremap() or mprotect() for one object, whose probes in the process are
 * `uprobes` (struct uprobe, by rising address). Fills in the job's order, if that is empty.
 * Returns how many probed pages are not the file's, or are about to stop being so.
 */
unsigned kernel_follow_remap(struct hold_job *job, struct gp_object *object, const GArray *uprobes);
