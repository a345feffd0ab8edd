/* Opening and reading the recording of report or script. */
#pragma once

#include "command.h"

#include <gateprof/recording.h>

/* `input` is -i, or NULL; what is left in argv may name the file instead. */
struct gp_error *cli_open_recording(const char *input, int argc, char **argv,
				    struct gp_recording **out);
/* Reads it, showing progress on a terminal if that takes long, unless `quiet`. */
struct gp_error *cli_read_recording(struct gp_recording *recording,
				    struct gp_recording_visitor visitor, bool quiet);
/* To stderr. */
void cli_print_warnings(const struct gp_recording *recording);
