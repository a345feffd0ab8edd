/* How a uprobe on one instruction traps, which decides what it costs. */
#pragma once

#include "engine/kernel/bpf/shared.h"
#include "symbols/object.h"

enum trap kernel_trap_at(struct gp_object *object, uint64_t address);

/*
 * The first instruction of a function that the kernel emulates, if that is reached by every call
 * with its arguments still in place. Otherwise the function's `address`.
 */
uint64_t kernel_cheapest_entry(struct gp_object *object, uint64_t address);
