/* What `gateprof list` can list. Each is a row of the table in list.c. */
#pragma once

#include "../cli.h"

/* argv[0] is the topic's name. They return the exit status. */
int cli_list_events(int argc, char **argv);
int cli_list_points(int argc, char **argv);
int cli_list_regs(int argc, char **argv);
