/* Keeping every process of the target probed, in every object that it loads. */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/hold.h"
#include "engine/kernel/probes.h"

struct kernel_follower;

/* Whatever may have made spans go unseen is said in `notes`. */
struct kernel_follower *kernel_follower_new(const struct kernel_programs *programs,
					    struct kernel_tables *tables,
					    struct kernel_probes *probes,
					    struct kernel_closer *closer, struct gp_tally *notes);
/* Every probe goes to the closer. */
void kernel_follower_free(struct kernel_follower *follower);

/* Probes a process that is waiting to exec the plan's program. */
struct gp_error *kernel_follow_command(struct kernel_follower *follower, pid_t child);
/*
 * Probes a target that runs already. Call it again once the programs have started, for what the
 * target did meanwhile.
 */
struct gp_error *kernel_follow_running(struct kernel_follower *follower);
/* One more process, which has its new program in place. */
struct gp_error *kernel_follow_one(struct kernel_follower *follower, pid_t pid);
/* Does what a held thread waits for. */
void kernel_serve_hold(struct kernel_follower *follower, struct hold_job *job);
/* Follows a fork, an exec or an exit, or a debugger's coming. */
void kernel_follow_message(struct kernel_follower *follower, const struct process_message *message);
/* Does what is due: call it several times a second. */
void kernel_follower_tick(struct kernel_follower *follower);

/* Takes the gates' probes out, or puts them back. */
void kernel_follower_set_probing(struct kernel_follower *follower, bool in);
/* Makes every process's probes match probe sets that have changed. */
void kernel_follow_new_gates(struct kernel_follower *follower);
/* Checks that each process still has its probes, as the last thing in a run. */
void kernel_vouch_for_all(struct kernel_follower *follower);
/* Starts to take out every probe, for good. */
void kernel_let_go(struct kernel_follower *follower);

/* Whether some code may have run without its probes. */
bool kernel_follower_missed_code(const struct kernel_follower *follower);
/* See kernel_most_links(). */
unsigned kernel_follower_most_links(const struct kernel_follower *follower);
/* Appends the ids (pid_t) of the processes that it follows. */
void kernel_follower_list(const struct kernel_follower *follower, GArray *pids);
/* The object that a process has at an address, and the offset there; or NULL. */
struct gp_object *kernel_object_at(struct kernel_follower *follower, pid_t pid, uint64_t address,
				   uint64_t *file_offset);
