/* The injector's part in keeping uprobes off the patches: see ../agent/uprobe_shield.c. */
#pragma once

#include "engine/inline/inject/tracee.h"

/* In both, `maps` is from gp_proc_maps(), and `set` is the module's first patch set. */

/* Tells a module, and so its agent, which of its pages the program has protected or remapped. */
void gp_shields_survey(struct gp_module *module, const struct gp_patch_set *set,
		       const GArray *maps);
/* Makes the shielded pages read-only again, by the borrowed thread. */
void gp_shields_remove(struct gp_tracee *tracee, const struct gp_module *module,
		       const struct gp_patch_set *set, const GArray *maps);
