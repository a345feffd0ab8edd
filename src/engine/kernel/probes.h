/* From the plan's actions in one object to the uprobes that stand for them. */
#pragma once

#include "engine/kernel/links.h"
#include "engine/kernel/tables.h"

/* Each group is attached by itself. */
enum probe_group {
	PROBES_HOLDS, /* where a thread waits for gateprof: see hold.h */
	PROBES_SITES,
	PROBES_RETURNS, /* return probes */
	PROBE_GROUPS
};

struct probe_set {
	GArray *groups[PROBE_GROUPS]; /* struct uprobe, by rising address. They never change. */
	GArray *guards[PROBE_GROUPS]; /* the part of each that is needed while the gates are out */
	bool has_gates;		      /* else its sites only detect abandoned spans */
	bool holds_exec;
	struct gp_error *failure; /* why it cannot be attached */
};

/* The probe sets of all objects that have been seen. */
struct kernel_probes;

/* Without `return_probes`, no return address is ever replaced. */
struct kernel_probes *kernel_probes_new(const struct kernel_programs *programs,
					struct kernel_tables *tables, struct gp_tally *notes,
					bool return_probes);
void kernel_probes_free(struct kernel_probes *probes);

/* Made, and its sites written, at first sight. */
const struct probe_set *kernel_probe_set(struct kernel_probes *probes, struct gp_object *object);

/* After gates were added or removed: gives each set whose actions have changed new arrays. */
void kernel_refresh_probe_sets(struct kernel_probes *probes);

/* The object that a site's `uprobe_id` names. */
struct gp_object *kernel_object_of(const struct kernel_probes *probes, uint64_t uprobe_id);

/* A probe for where a tail call returns to. False unless a call instruction ends at the offset. */
bool kernel_probe_return_address(struct kernel_probes *probes, struct gp_object *object,
				 uint64_t file_offset, struct uprobe *uprobe);

/* Where a site is. NULL for one that is not at one address of one object. */
struct gp_object *kernel_site_origin(const struct kernel_probes *probes, uint32_t site,
				     uint64_t *address);

/* The object that `mappings` (struct gp_mapping) have at an address, and the offset; or NULL. */
struct gp_object *kernel_mapped_at(const GArray *mappings, uint64_t address, uint64_t *file_offset);
