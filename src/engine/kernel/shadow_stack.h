/*
 * A uprobe on a call instruction kills a thread that runs on a shadow stack (Intel's CET). The
 * kernel makes the call for it, and pushes the return address on the ordinary stack alone, so the
 * callee's return is a control protection fault. Probes elsewhere, and return probes, are safe.
 */
#pragma once

#include "plan/plan.h"

/* Whether any of the target is known to run on one, or has been asked to. */
bool kernel_expects_shadow_stack(const struct gp_target *target);

bool kernel_is_call(struct gp_object *object, uint64_t address);
