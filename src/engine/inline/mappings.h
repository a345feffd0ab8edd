/* gateprof's part in letting the agent read memory with plain loads: see agent/readable.h. */
#pragma once

#include "engine/inline/probes.h"

#include <sys/types.h>

/* Tells the agents whether the plan's values make that worth the probes. */
void gp_mappings_write(struct gp_plan *plan, struct gp_control_file *control);
/* Appends the probes (struct gp_probe) around an object's system calls that change mappings. */
void gp_mappings_add_probes(const struct gp_plan *plan, struct gp_probes *probes, GArray *list);
/* Answers GP_ASK_FILES. */
void gp_mappings_list_files(pid_t tid, struct gp_reply *reply);
