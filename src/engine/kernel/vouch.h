/* Checking that a process has the probes that it was given. */
#pragma once

#include "engine/kernel/attachments.h"

/*
 * A uprobe runs the instruction that the file holds, and goes on after it. Where something has
 * patched the code in memory, as the inline engine does, that lands in the middle of the patch.
 * So this refuses a process that has any of `mappings` (struct gp_mapping) patched at a probe.
 */
struct gp_error *kernel_check_unpatched(struct kernel_probes *probes, pid_t pid,
					const GArray *mappings);

#define KERNEL_REMAPPED "has been moved to memory that the kernel cannot probe"

struct probe_loss {
	struct gp_object *object; /* one whose gates lacked a probe; NULL if none did */
	const char *reason;	  /* static; it follows the object's name in a sentence */
	bool is_mended;		  /* every probe is back */
	bool is_hopeless;	  /* putting some back was tried, and did not work */
};

/* Looks for every probe in the process's memory. With `mend`, puts back what it can. */
struct probe_loss kernel_vouch(struct kernel_attachments *attachments, struct kernel_probes *probes,
			       pid_t pid, bool mend);

/* Whether an object's gates lie in code that the process has moved to memory of its own. */
bool kernel_has_remapped(struct kernel_probes *probes, pid_t pid, struct gp_object *object);
