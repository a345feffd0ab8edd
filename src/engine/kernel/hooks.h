/* Points in the kernel: tracepoints, system calls, kernel functions and events. */
#pragma once

#include "engine/kernel/tables.h"

/* Why one of the plan's hooks cannot fire a point, or NULL. */
struct gp_error *kernel_check_hooks(const struct gp_plan *plan);

struct kernel_hooks;

/* Drafts the tracepoints' sites. Links that are made later are appended to `fds` (int). */
struct kernel_hooks *kernel_hooks_new(const struct kernel_programs *programs,
				      struct kernel_tables *tables, GArray *fds);
void kernel_hooks_free(struct kernel_hooks *hooks);
GP_AUTOPTR(kernel_hooks)

/* Attaches to a tracepoint early, and has it log its hits for calibration besides. */
struct gp_error *kernel_calibrate_on(struct kernel_hooks *hooks, const char *system,
				     const char *name);
/* Attaches all the rest, except watch: points. */
struct gp_error *kernel_attach_hooks(struct kernel_hooks *hooks);

/* Whether an event: point fires on a counter's overflow, and not at each occurrence. */
static inline bool kernel_overflows(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CORE || event->kind == GP_EVENT_CLOCK;
}
