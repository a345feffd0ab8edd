/* What the agent can tell about the patches in this process, and how it keeps them there. */
#pragma once

#include "agent.h"

#pragma GCC visibility push(hidden)

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares its argument */
#define EACH_MODULE(module)                                                                        \
	for (struct gp_module *module = resident->modules;                                         \
	     (module) < resident->modules + LOAD(resident->n_modules); (module)++)
/* NOLINTEND(bugprone-macro-parentheses) */

HOT const struct gp_patch_set *first_set(const struct gp_module *module)
{
	uint32_t offset = LOAD(module->patch_set);

	return offset ? in_control(offset) : NULL;
}

HOT const struct gp_patch_set *next_set(const struct gp_patch_set *set)
{
	return LOAD(set->next) ? in_control(set->next) : NULL;
}

HOT bool is_left_out_patch(const struct gp_module *module, const struct gp_patch *patch)
{
	return gp_is_left_out(resident, module, (const char *)patch - (const char *)control);
}

/* A moved instruction, by its addresses in this process. All are 0 where there is none. */
struct moved {
	uint64_t original, probes, copy;
	unsigned pushed_at; /* see struct gp_moved */
};

/* The one whose copy holds `address`. */
struct moved moved_to(uint64_t address);
/* The one whose probes start at `address`, or whose copy does if it has none. */
struct moved moved_starting_at(uint64_t address);
/* The one that was at `address`. */
struct moved moved_from(uint64_t address);

/*
 * The target is about to call madvise(). If that would discard patches, the agent does the call
 * for the rest of the range and returns true: the target's own call must then become
 * SYS_sched_yield, which changes nothing and returns 0.
 */
bool patches_survive_advice(uint64_t start, uint64_t bytes, int advice);
/* The target is about to call mmap(). A second mapping of probed code runs without probes. */
void patches_note_mapping(struct task *task, const uint64_t *arguments);
/* The program ends. If a patch has gone, gateprof is told, and marks the counts. */
void patches_verify(void);

/* uprobe_shield.c */
/* Leaves writable just the pages that the module's patches lie in, or will. False if refused. */
bool shield_patches(struct gp_module *module, bool is_all_writable);
/* Whether this range of a module's code, if it is writable, is so only for the shield's sake. */
bool is_shielded(const struct gp_module *module, uint64_t start, uint64_t end);
/* The target is about to call mprotect(). The result means what patches_survive_advice()'s does. */
bool shields_survive_protection(struct task *task, uint64_t start, uint64_t bytes, int protection);
/* The target is about to map other memory over this range. */
void shields_note_remapping(uint64_t start, uint64_t bytes);

#pragma GCC visibility pop
