/*
 * Which processes have which objects' probes, and the links that put them there.
 *
 * A link for no process in particular traps in every program that maps the file, which for libc is
 * the whole machine. So each process gets links of its own. But at each hit the kernel walks the
 * links of all processes, so where many run an object that nobody else does, they share one.
 * Where they cannot, the walk is billed as part of the probe's cost.
 */
#pragma once

#include "engine/kernel/closer.h"
#include "engine/kernel/probes.h"

enum probing {
	PROBING_ALL,
	PROBING_GUARDS, /* only what is needed to follow the target, and its guards */
	PROBING_NOTHING,
};

struct kernel_attachments;

struct kernel_attachments *kernel_attachments_new(const struct kernel_programs *programs,
						  struct kernel_probes *probes,
						  struct kernel_closer *closer,
						  struct gp_tally *notes);
/* Whatever is still attached goes to the closer. */
void kernel_attachments_free(struct kernel_attachments *attachments);

/*
 * Gives process `pid`, or on 0 the whole machine, an object's holds, and `with_sites` all of its
 * probes. The object need not be mapped yet. Sets `*new_gates` if that gave it gates.
 */
struct gp_error *kernel_attach_object(struct kernel_attachments *attachments, pid_t pid,
				      struct gp_object *object, bool with_sites, bool *new_gates);
/* `lives_on` says that the same id may be given links again at once. */
void kernel_detach_process(struct kernel_attachments *attachments, pid_t pid, bool lives_on);

/* The objects (struct gp_object) that a process was given. The caller frees the array. */
GPtrArray *kernel_attached_objects(const struct kernel_attachments *attachments, pid_t pid);
/* The probes (struct uprobe) of one group that a process should have at the moment; or NULL. */
const GArray *kernel_attached_uprobes(const struct kernel_attachments *attachments, pid_t pid,
				      struct gp_object *object, enum probe_group group);

/*
 * Each of these replaces links. No hit is lost or counted twice at a probe that stays.
 */

/* Makes the links match `probing`, and the probe sets as they are now. */
struct gp_error *kernel_set_probing(struct kernel_attachments *attachments, enum probing probing);
/* Has the kernel write an object's breakpoints into a process again. */
struct gp_error *kernel_reattach(struct kernel_attachments *attachments, pid_t pid,
				 struct gp_object *object);
/* From now on, each process has its own links to the object. */
struct gp_error *kernel_stop_sharing(struct kernel_attachments *attachments,
				     struct gp_object *object);

/* The objects (struct gp_object) whose gates every process traps at. The caller frees the array. */
GPtrArray *kernel_objects_for_everyone(const struct kernel_attachments *attachments);
/* The most links that a gate's probe has had at once, if that was enough to slow it; else 0. */
unsigned kernel_most_links(const struct kernel_attachments *attachments);
/* Whether a gate's probe for the whole machine was kept out of some process. */
bool kernel_misses_a_process(const struct kernel_attachments *attachments);
