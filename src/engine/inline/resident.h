/*
 * How the agent lies in a process, and the part of its memory that the injector reads and writes
 * from outside. Freestanding.
 *
 * One reservation holds everything, so that one munmap() removes it:
 *
 *	base		     base + GP_AGENT_BYTES
 *	| code | data | ... | struct gp_resident | control file | arena |
 *
 * The control file has a name in /proc/PID/maps. That is how a later gateprof finds an agent that
 * an earlier one left behind. Nothing here is trusted: the target can write all of it.
 */
#pragma once

#include "engine/inline/agent/filter.h"
#include "engine/inline/protocol.h"

#include <linux/audit.h>

#define GP_AGENT_BYTES (4U << 20)
#define GP_RESIDENT_OFFSET (GP_AGENT_BYTES - (576U << 10))
#define GP_MODULES 4096
#define GP_LEFT_OUT 256
#define GP_SOFT_CACHES 1024
#define GP_SOFT_CACHE_BYTES (80U << 20)
#define GP_FILTERS 64
#define GP_FILTER_STEPS 32768 /* the kernel's own limit, over all of a thread's filters */

/* What the injector has a thread call. Unless it is at an exec, every other thread is stopped. */
enum gp_agent_call {
	GP_CALL_START,	 /* with the address and size of the data, which it makes writable */
	GP_CALL_PREPARE, /* gives modules trampolines and shields; takes an enum gp_dropping */
	GP_CALL_RECALL,	 /* makes threads leave their translations: see agent/soft.h */
	GP_CALL_STOP,	 /* gives back all but the reservation */
};

/* Which open spans are forgotten, because the probes that would close them are being taken out. */
enum gp_dropping {
	GP_DROP_NONE,
	GP_DROP_REMOVED, /* those of gates that are `removed` */
	GP_DROP_ALL,
};

/* An object that the process has loaded. It gets another module whenever its gates change. */
struct gp_module {
	uint64_t bias;
	uint64_t trampolines; /* or 0, if it has none */
	uint32_t patch_set;   /* its first; or 0, if gateprof has none for the object */
	uint32_t applied;     /* the last of its sets that is patched in; or 0 */
	bool used;
	bool listed;	   /* by the loader, at the last look */
	bool has_left_out; /* some of its patches are among the resident's `left_out` */
	/* See agent/uprobe_shield.c. */
	bool is_shielded, wants_shield, is_remapped;
	struct gp_page_range {
		uint32_t first, end; /* counted from `bias` */
	} self_protected;	     /* the program has chosen their protection, or remapped them */
	/* Where a shield is refused: see inject/page_copies.c. Only one module of an object has it.
	 */
	struct gp_originals {
		uint64_t start, bytes; /* of the reserved range; or 0 */
		uint64_t distance;     /* from a page of code to its place in that range */
	} originals;
};

/* One function's patches, which were not made because someone else has changed that code. */
struct gp_left_out {
	uint32_t module;     /* its index */
	uint32_t first, end; /* offsets in the control file */
};

struct gp_filters {
	uint32_t n_filters, n_steps;
	struct {
		uint32_t first, count; /* `count` is written last */
	} list[GP_FILTERS];
	struct sock_filter steps[GP_FILTER_STEPS];
};

/* RLIMIT_AS and RLIMIT_DATA, as the target has set them. See agent/limits.c. */
#define GP_LIMITS 2
struct gp_limit {
	uint64_t soft, hard;
	bool raised; /* the kernel has them with the agent's memory on top */
};

/* What the injector writes before GP_CALL_START. */
struct gp_start {
	uint64_t arena_bytes;
	uint64_t stack; /* near the top of the main thread's */
	uint64_t vdso;
	bool at_exec;
	bool shares_tls; /* a thread pointer may not tell one thread from another */
	uint32_t pid;	 /* as gateprof knows it */
	/* The shared files wait on this socket, whose other end is `peer`. If it is -1: */
	int socket, peer;
	char paths[GP_FILES][48];
	struct gp_limit limits[GP_LIMITS];
};

struct gp_resident {
	uint64_t entries[GP_ENTRIES];
	uint32_t n_modules;
	uint32_t n_soft_caches; /* it can pass GP_SOFT_CACHES */
	bool updating;		/* a thread is changing the modules */
	bool leaving;		/* its patches are out, and no others may go in */
	bool hides_filters;	/* code that can install a seccomp filter has no probe */
	bool dispatches_calls;	/* some thread has turned Syscall User Dispatch on */
	uint32_t n_left_out;
	struct gp_left_out left_out[GP_LEFT_OUT];
	bool reads_by_call; /* a mapping may have changed unseen: see agent/readable.h */
	struct gp_start start;
	struct gp_module modules[GP_MODULES];
	struct gp_filters filters;
	/* The threads' translations, or 0: see agent/soft.h. */
	uint64_t soft_caches[GP_SOFT_CACHES];
};

_Static_assert(GP_RESIDENT_OFFSET + sizeof(struct gp_resident) <= GP_AGENT_BYTES, "it fits");

static inline uint64_t gp_reservation_bytes(uint64_t arena_bytes)
{
	return GP_AGENT_BYTES + GP_CONTROL_BYTES + arena_bytes;
}

/* Whether every filter lets a system call pass, made by the instruction that ends at `address`. */
static inline bool gp_filters_allow(const struct gp_filters *filters, long number,
				    const long arguments[6], uint64_t address)
{
	struct seccomp_data call = { (int)number, AUDIT_ARCH_X86_64, address };
	unsigned n_filters = __atomic_load_n(&filters->n_filters, __ATOMIC_ACQUIRE);

	for (unsigned i = 0; i < 6; i++)
		call.args[i] = arguments[i];
	for (unsigned i = 0; i < n_filters && i < GP_FILTERS; i++) {
		uint64_t count = __atomic_load_n(&filters->list[i].count, __ATOMIC_ACQUIRE);
		uint64_t first = filters->list[i].first;

		if (first + count > GP_FILTER_STEPS ||
		    !filter_allows(&filters->steps[first], count, &call))
			return false;
	}
	return true;
}

/* `patch` is an offset in the control file. */
static inline bool gp_is_left_out(const struct gp_resident *resident,
				  const struct gp_module *module, uint32_t patch)
{
	for (unsigned i = 0; module->has_left_out && i < resident->n_left_out; i++) {
		const struct gp_left_out *entry = &resident->left_out[i];

		if (entry->module == module - resident->modules && patch >= entry->first &&
		    patch < entry->end)
			return true;
	}
	return false;
}

/* Widens `self_protected` to hold the part of a range of addresses that is in the module's code. */
static inline void gp_add_self_protected(struct gp_module *module, const struct gp_patch_set *set,
					 uint64_t start, uint64_t end)
{
	uint64_t lowest = module->bias + set->text_start, highest = module->bias + set->text_end;
	struct gp_page_range *range = &module->self_protected;
	uint32_t first, past;

	if (start >= highest || end <= lowest)
		return;
	first = ((start > lowest ? start : lowest) - module->bias) / GP_PAGE_BYTES;
	past = ((end < highest ? end : highest) - module->bias + GP_PAGE_BYTES - 1) / GP_PAGE_BYTES;
	range->first = range->end && range->first < first ? range->first : first;
	range->end = range->end > past ? range->end : past;
}

/* Adds to a 32-bit displacement, which need not be aligned. */
static inline void gp_shift_field(void *field, uint64_t distance)
{
	uint32_t value;

	__builtin_memcpy(&value, field, sizeof(value));
	value += distance;
	__builtin_memcpy(field, &value, sizeof(value));
}

static inline bool gp_set_needs_trampolines(const struct gp_patch_set *first)
{
	return first->n_patches || first->next;
}

/* Fits `code`, a copy of a patch set's, to the addresses of a module. */
static inline void gp_link_trampolines(uint8_t *code, const struct gp_module *module,
				       const struct gp_patch_set *set, const uint32_t *fixups)
{
	for (unsigned i = 0; i < set->n_fixups; i++)
		gp_shift_field(code + (fixups[i] - set->code_offset),
			       module->bias - module->trampolines);
}

static inline struct gp_patch gp_link_patch(const struct gp_patch *patch,
					    const struct gp_module *module)
{
	struct gp_patch linked = *patch;

	if (patch->field != GP_NO_FIELD)
		gp_shift_field(linked.after + patch->field, module->trampolines - module->bias);
	return linked;
}
