/* What the rest of the library may ask the inline engine, beyond its table of operations. */
#pragma once

#include "engine/engine.h"

/*
 * For a plan that passed the engine's check(): why the kernel engine would be more faithful, or
 * NULL. The inline engine can still run such a plan, and marks what it could not do.
 */
struct gp_error *gp_inline_drawback(struct gp_plan *plan);

/* Why this machine cannot run the inline engine at all, or NULL. */
struct gp_error *gp_inline_check_machine(void);
