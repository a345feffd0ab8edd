/*
 * Learns that a process is about to get a way to write to the target's code, before it has it.
 * Translations of that code (agent/soft_code.h) are then dropped, and later ones check their bytes.
 *
 *	a library's file	gateprof holds a read lease on it. Whoever opens the file for
 *writing or truncates it, the kernel keeps waiting until the lease is given up. A file that is open
 *for writing already, or has a shared mapping that can be written, gives no lease. /proc/PID/mem
 *A process of the target asks before it opens one: GP_ASK_RECALL.
 *
 * Only a file's owner or root gets a lease, and not on every file system. The agent's audit finds
 * the writes that neither way announces.
 */
#pragma once

#include "engine/inline/processes.h"

/* NULL unless the plan's spans run in translations. The other functions take that too. */
struct gp_code_writers *gp_code_writers_new(struct gp_channel *channel,
					    const struct gp_patch_sets *sets,
					    struct gp_processes *processes);
/* Gives all leases up, once the agents have left. */
void gp_code_writers_give_up(struct gp_code_writers *writers);
void gp_code_writers_free(struct gp_code_writers *writers);

/* Takes a lease on each object that has got its patches since the last call. */
void gp_code_writers_watch(struct gp_code_writers *writers);
/* Lets those who wait for a lease go on, once no thread can run an old translation. */
void gp_code_writers_admit(struct gp_code_writers *writers);
/* The same for GP_ASK_RECALL. It fails only with GP_ERROR_BUSY, and is then to be tried again. */
struct gp_error *gp_code_writers_admit_to_memory(struct gp_code_writers *writers);
