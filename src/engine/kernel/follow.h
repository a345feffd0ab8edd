/* Keeping every process of the target probed, in every object that it loads. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/probes.h"

struct kernel_follower;

/* Whatever may have made spans go unseen is said in `notes`. */
struct kernel_follower *kernel_follower_new(const struct kernel_programs *programs,
					    struct kernel_tables *tables,
					    struct kernel_probes *probes,
					    struct kernel_closer *closer, struct gp_tally *notes);
void kernel_follower_free(struct kernel_follower *follower);

/* Probes the plan's target as it is now. `child` is as for an engine's attach(). */
struct gp_error *kernel_follow_target(struct kernel_follower *follower, pid_t child);
/* Does what a held thread waits for. `child` is the process that it forked, if it did. */
void kernel_serve_hold(struct kernel_follower *follower, const struct hold_request *request,
		       pid_t child);
/* Follows a fork, an exec or an exit. */
void kernel_follow_message(struct kernel_follower *follower, const struct process_message *message);
/* Starts to take out every probe. */
void kernel_let_go(struct kernel_follower *follower);

/* Whether some code may have run without its probes. */
bool kernel_follower_missed_code(const struct kernel_follower *follower);
/* The object that a process has at an address, and the offset there; or NULL. */
struct gp_object *kernel_object_at(struct kernel_follower *follower, pid_t pid, uint64_t address,
				   uint64_t *file_offset);
