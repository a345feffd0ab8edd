/* The programs that run whatever the gates: at context switches, forks, exits and interrupts. */
#pragma once

#include "engine/kernel/programs.h"

/* Appends the links to `fds` (int). */
struct gp_error *kernel_attach_scheduler(const struct kernel_programs *programs, GArray *fds);
