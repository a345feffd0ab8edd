/* The target's processes, and the objects that each has loaded. follow.c decides when to look. */
#pragma once

#include "engine/kernel/attachments.h"

struct kernel_processes;

struct kernel_processes *kernel_processes_new(const struct kernel_programs *programs,
					      struct kernel_tables *tables,
					      struct kernel_probes *probes,
					      struct kernel_closer *closer,
					      struct kernel_attachments *attachments);
/* Takes out their watches and their probes on return addresses. */
void kernel_processes_free(struct kernel_processes *processes);

/* Appends their ids (pid_t). */
void kernel_list_processes(const struct kernel_processes *processes, GArray *pids);
bool kernel_process_is_scanned(const struct kernel_processes *processes, pid_t pid);
bool kernel_process_has_gates(const struct kernel_processes *processes, pid_t pid);

/*
 * These add a process that is new. On a whole machine one set of probes serves all. `*new_gates` is
 * set if the process got gates that it did not have.
 */

/* Probes objects (struct gp_object), whether or not the process maps them. */
struct gp_error *kernel_probe_objects(struct kernel_processes *processes, pid_t pid,
				      const GPtrArray *objects, bool *new_gates);
/* Probes all that a process maps now. With `carefully`, it refuses one whose code is patched. */
struct gp_error *kernel_scan(struct kernel_processes *processes, pid_t pid, bool carefully,
			     bool *new_gates);
/* Probes a program and its loader before they are exec'd. Libraries follow when the loader stops.
 */
struct gp_error *kernel_expect_exec(struct kernel_processes *processes, pid_t pid,
				    struct gp_object *program);
/* Answers a HOLD_TAIL. Returns false if the return address cannot be probed. */
bool kernel_follow_tail_call(struct kernel_processes *processes, pid_t pid, uint64_t address);
/* The object that a process has at an address, and the offset there; or NULL. */
struct gp_object *kernel_process_object_at(struct kernel_processes *processes, pid_t pid,
					   uint64_t address, uint64_t *file_offset);

/* Drops what belonged to the old program. `same_task` is false if a later thread made the exec. */
void kernel_after_exec(struct kernel_processes *processes, pid_t pid, bool same_task);
void kernel_after_exit(struct kernel_processes *processes, pid_t pid);
/* Takes out every process's probes on return addresses. */
void kernel_forget_resumes(struct kernel_processes *processes);

/* All of a process's probes in one object (struct uprobe), by rising address. To be freed. */
GArray *kernel_uprobes_in(const struct kernel_processes *processes, pid_t pid,
			  struct gp_object *object);
