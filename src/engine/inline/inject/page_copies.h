/* Keeping uprobes off the patches of a process that may not have writable code. */
#pragma once

#include "engine/inline/inject/tracee.h"

/*
 * In all of these, `maps` is from gp_proc_maps(), and `set` is the module's first patch set. System
 * calls are made by the borrowed thread, and fail if there is none.
 */

/*
 * Puts copies in the place of the pages that the module's patches will lie in, wherever a uprobe
 * could get in. `control` is gateprof's own control file. False if such a page is left.
 */
bool gp_page_copies_make(struct gp_tracee *tracee, const struct gp_module *module,
			 const struct gp_patch_set *set, const char *control, const GArray *maps);
/* Puts the file's pages back, once the patches are out. */
void gp_page_copies_remove(struct gp_tracee *tracee, const struct gp_module *module,
			   const GArray *maps);
