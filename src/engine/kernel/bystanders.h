/*
 * A link for no process in particular also reaches those that another gateprof's inline engine has
 * patched. The kernel writes its breakpoint into the patch's jump, and later the file's byte, so
 * the process dies the next time that it gets there.
 */
#pragma once

#include "engine/kernel/links.h"

/*
 * Sets `*safe` to those of `uprobes` (struct uprobe) that may go into every process; the caller
 * frees it. A probe that only notices abandoned spans is left out where it would hit a patch, and
 * `*patched` is then a process that has one. It is an error if any other probe would.
 */
struct gp_error *kernel_spare_bystanders(const struct kernel_programs *programs,
					 struct gp_object *object, const GArray *uprobes,
					 GArray **safe, pid_t *patched);
