/* Probes on the return addresses of tail calls that cannot be followed, made at first sight. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/probes.h"

/* Those of one process. They mean nothing after an exec. */
struct kernel_resumes;

struct kernel_resumes *kernel_resumes_new(const struct kernel_programs *programs,
					  struct kernel_probes *probes,
					  struct kernel_closer *closer, pid_t pid);
/* Takes the probes out. The programs will ask for each again. */
void kernel_resumes_free(struct kernel_resumes *resumes);

/*
 * Answers a HOLD_TAIL for `address`, which is at `file_offset` of `object`, or in no object.
 * Returns false if it cannot be probed.
 */
bool kernel_probe_resume(struct kernel_resumes *resumes, uint64_t address, struct gp_object *object,
			 uint64_t file_offset);

/* Appends the probes (struct uprobe) that are in one object. */
void kernel_list_resumes(const struct kernel_resumes *resumes, const struct gp_object *object,
			 GArray *uprobes);
