/* What the links of other processes add to a hit: the kernel calls each, to hear that it is not its
 * turn. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/links.h"

/*
 * Measures the nanoseconds for one such link, on gateprof's own code, in a few milliseconds.
 * `other` is any process that does not run gateprof. Returns 0 if that fails.
 */
double kernel_time_foreign_link(const struct kernel_programs *programs,
				struct kernel_closer *closer, pid_t other);
