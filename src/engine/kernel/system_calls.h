/*
 * Gates on many system calls at once. Each call has two tracepoints of its own, but they detach one
 * after another, which for all would take most of a minute. So the two that every call passes serve
 * instead, and a table by number leads to each call's site.
 */
#pragma once

#include "engine/kernel/programs.h"

/* Whether the plan has enough system calls for that. */
bool kernel_dispatches_system_calls(const struct gp_plan *plan);
/* Where 1 + the site of a call's tracepoint goes; NULL if the call is newer than our headers. */
uint32_t *kernel_system_call_slot(struct board *board, const char *tracepoint);
/* Appends the links to `fds` (int). */
struct gp_error *kernel_attach_system_calls(const struct kernel_programs *programs, GArray *fds);
