/* How a uprobe on one instruction traps, which decides what it costs. */
#pragma once

#include "engine/kernel/bpf/shared.h"
#include "plan/plan.h"

enum trap kernel_trap_at(struct gp_object *object, uint64_t address);

/*
 * The first instruction of a function that the kernel emulates, if that is reached by every call
 * with its arguments still in place. Otherwise the function's `address`.
 */
uint64_t kernel_cheapest_entry(struct gp_object *object, uint64_t address);

/*
 * Whether a copy's calls end at a return probe, and not at probes on its exits. A return probe
 * replaces the return address, so by default it takes proof that nothing can read that.
 */
bool kernel_uses_return_probe(const struct gp_plan *plan, const struct gp_copy *copy);
