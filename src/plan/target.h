/* Whom a plan measures, and where its names are looked up. */
#pragma once

#include "plan/plan.h"

/* Checks that the command, processes, CPUs and control group exist. */
struct gp_error *gp_target_init(struct gp_target *target, const struct gp_spec *spec);
void gp_target_clear(struct gp_target *target);

/* Appends to `pids` the descendants that they have now, unless --no-inherit. */
void gp_target_add_descendants(struct gp_target *target);

/* Whether the command itself is measured, and is not just a timer for an attached run. */
static inline bool gp_target_is_command(const struct gp_target *target)
{
	return !target->pids->len && !target->tids->len && !target->machine;
}

/* As execvp() would find it. The error is a shell's 126 or 127. */
struct gp_error *gp_find_program(const char *name, char **path);
/* A script's first line, without its "#!" if it has one; NULL for an ELF or unreadable file. */
char *gp_script_line(const char *path);

/*
 * Fills plan->known_objects, and plan->expected_objects with those that are sure to be loaded.
 * `scripted`: a script will start programs that cannot be foreseen.
 */
struct gp_error *gp_plan_find_objects(struct gp_plan *plan, bool *scripted);
/* Whether OBJECT: names a known object. A file of that path becomes one. */
bool gp_plan_knows_object(struct gp_plan *plan, const char *name);
/* Whether a known object may unwind the stack from a signal handler, so at any instruction. */
bool gp_plan_may_unwind_from_signals(const struct gp_plan *plan);
