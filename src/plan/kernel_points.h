/* Points in the kernel, checked against the one that is running. */
#pragma once

#include "plan/plan.h"

/*
 * Appends the points (struct gp_point), each with an exact name, that a syscall:, kernel: or
 * tracepoint: point stands for: the matches of a glob, a function's clones, or itself.
 */
struct gp_error *gp_kernel_points(const struct gp_point *point, GPtrArray *points);

/* Resolves the events that fire a hook, from its point and its effect. */
struct gp_error *gp_hook_resolve(struct gp_hook *hook);

/* The types of a kernel function. False where `btf`, which is loaded on first use, has none. */
struct btf;
bool gp_kernel_signature(struct btf **btf, const char *function, struct gp_signature *out);
/* The running kernel's types, which are loaded into `*btf` at the first call; or NULL. */
const struct btf *gp_kernel_btf(struct btf **btf);
