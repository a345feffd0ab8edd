/* The command that an answer ends with. */
#pragma once

#include "why/why.h"

/* From the command line that made the recording: its -p, or else its command. */
char *gp_why_recorded_target(const struct gp_recording *recording);
char *gp_why_next_command(const struct gp_why *why, const struct gp_why_options *options);
/* The function of a gate that is named by its points, as B is of 'A > B'. It may be no function. */
const char *gp_why_gate_function(const char *gate);
/* Adds a note where counting the calls would say more than the samples did. */
void gp_why_suggest_tree(struct gp_why *why, const struct gp_why_options *options);
