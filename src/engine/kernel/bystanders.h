/*
 * A link for no process in particular also reaches those that another gateprof's inline engine has
 * patched. That engine keeps uprobes out of the pages with its patches, so their calls go unseen.
 * Where it could not, the kernel would write its breakpoint into a patch's jump, and later the
 * file's byte, and the process would die the next time that it got there.
 */
#pragma once

#include "engine/kernel/links.h"

struct kernel_bystanders {
	GArray *safe; /* struct uprobe: those that may go into every process; for the caller to free
		       */
	pid_t patched; /* a probe that only notices abandoned spans was left out for its sake; or 0
			*/
	pid_t unseen;  /* it will not get some probe of a gate; or 0 */
};

/* Judges `uprobes` (struct uprobe). It is an error if a gate's probe would hit a patch. */
struct gp_error *kernel_spare_bystanders(const struct kernel_programs *programs,
					 struct gp_object *object, const GArray *uprobes,
					 struct kernel_bystanders *found);
