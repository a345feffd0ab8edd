/* Changing the code of a process whose threads are all stopped. */
#pragma once

#include "engine/inline/inject/tracee.h"

/*
 * `maps` is from gp_proc_maps(). `resident` is a copy of the agent's, and holds every module that
 * is passed below. `control` holds `size` bytes of the agent's control file.
 */
struct gp_repatch *gp_repatch_new(struct gp_tracee *tracee, const GArray *maps,
				  struct gp_resident *resident, const void *control, size_t size);
void gp_repatch_free(struct gp_repatch *repatch);
GP_AUTOPTR(gp_repatch)

/* A patch set whose tables all lie within the control file; else NULL. */
const struct gp_patch_set *gp_repatch_set(const struct gp_repatch *repatch, uint32_t offset);

/* These change `module`, and a copy of the code that gp_repatch_commit() writes back. */

/*
 * Adds the patch sets that the module lacks. Functions whose code is not the file's go to the
 * resident's `left_out` instead. Fails if that is full, or the module has no trampolines.
 */
bool gp_repatch_apply(struct gp_repatch *repatch, struct gp_module *module);
/* After that: whether the module lacks a probe that would see a new seccomp filter. */
bool gp_repatch_hides_filters(const struct gp_repatch *repatch, const struct gp_module *module);
/* Whether the target has discarded or replaced code in which the module has gates. */
bool gp_repatch_has_lost_patches(struct gp_repatch *repatch, const struct gp_module *module);
void gp_repatch_undo(struct gp_repatch *repatch, struct gp_module *module);
/* Whether undoing has left bytes that someone else had changed. */
bool gp_repatch_met_foreign_bytes(const struct gp_repatch *repatch);
/* Sends threads from a module's trampolines back to its unpatched code, where they can be. */
void gp_repatch_evacuate(struct gp_repatch *repatch, const struct gp_module *module);
/* False if a patch would cover the place of a thread that is blocked, and so cannot be moved. */
bool gp_repatch_is_safe(const struct gp_repatch *repatch);
bool gp_repatch_commit(struct gp_repatch *repatch);

/* Whether some thread runs code in this range, or will when a signal handler returns. */
bool gp_repatch_is_in_use(const struct gp_repatch *repatch, uint64_t start, uint64_t bytes);
