#include "soft_code.h"

#include "maps.h"
#include "patched_code.h"
#include "soft.h"
#include "tree_nodes.h"

#include <fcntl.h>
#include <linux/rseq.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define LOWEST_MAPPING 0x10000
#define LONGEST_SEQUENCE 0x10000
/* Any bytes that the vDSO has beyond these are taken to be changeable. */
#define VDSO_BYTES (2 * GP_PAGE_BYTES)
#define PROT_READ_EXEC (PROT_READ | PROT_EXEC)

static uint64_t generation, mapping_changes;
/* The process has opened some /proc/PID/mem for writing, so no object's code is fixed. */
static bool writes_through_proc;
static bool vdso_is_changeable;

/*
 * All code that has been given a protection key lies in here. A thread can stop itself from reading
 * such code at any instruction, and still run it, so no translation could check it.
 */
static uint64_t keyed_start = UINT64_MAX, keyed_end;

static struct module_state {
	uint64_t examined; /* identity_of() the module that the rest is about */
	uint64_t inode;
	bool is_changeable;
} states[GP_MODULES];

/* A page has the slot of its number's low bits, and there the high bits plus 1. */
static uint32_t runnable_pages[RUNNABLE_SLOTS];
static bool has_runnable_pages;

uint64_t code_stamp(void)
{
	uint64_t stamp = (LOAD(generation) + LOAD(control->all_code_is_writable)) << 40;

	EACH_MODULE(module)
	stamp += LOAD(module->applied);
	return stamp * 2 + 1;
}

void code_stamp_advance(void)
{
	FETCH_ADD(generation, 1);
}

static struct module_state *state_of(const struct gp_module *module)
{
	return &states[module - resident->modules];
}

/* A module's place is used again for the next object that is loaded. */
static uint64_t identity_of(const struct gp_module *module)
{
	return module->bias + ((uint64_t)module->patch_set << 32) + 1;
}

static bool overlaps_code(const struct gp_module *module, uint64_t start, uint64_t bytes)
{
	const struct gp_patch_set *set = first_set(module);

	for (unsigned i = 0; set && i < set->n_segments; i++) {
		uint64_t first = module->bias + set->segments[i].start;

		if (start < first + set->segments[i].bytes && first < start + bytes)
			return true;
	}
	return false;
}

static void make_changeable(struct task *task, const struct gp_module *module)
{
	if (SWAP_IF(state_of(module)->is_changeable, false, true))
		soft_invalidate(task);
}

void code_may_be_written(struct task *task, uint64_t start, uint64_t bytes)
{
	EACH_MODULE(module)
	if (overlaps_code(module, start, bytes))
		make_changeable(task, module);
	if (start < resident->start.vdso + VDSO_BYTES && resident->start.vdso < start + bytes &&
	    SWAP_IF(vdso_is_changeable, false, true))
		soft_invalidate(task);
}

static bool look_at_own_mapping(const struct mapping *mapping, void *context)
{
	struct module_state *state = state_of(context);

	if (!overlaps_code(context, mapping->start, mapping->end - mapping->start))
		return true;
	if (mapping->inode)
		STORE(state->inode, mapping->inode);
	if (mapping->is_shared || (mapping->protection != PROT_READ_EXEC &&
				   !is_shielded(context, mapping->start, mapping->end)))
		STORE(state->is_changeable, true);
	return true;
}

/* overlayfs shows another device than fstat() does, so files are compared by their inodes alone. */
static bool look_for_second_mapping(const struct mapping *mapping, void *context)
{
	struct module_state *state = state_of(context);

	if (mapping->is_shared && mapping->inode && mapping->inode == state->inode)
		STORE(state->is_changeable, true);
	return true;
}

/* The process may have got its way to write to an object before the agent came. */
static void examine(void *argument)
{
	maps_visit(look_at_own_mapping, argument);
	maps_visit(look_for_second_mapping, argument);
	STORE(state_of(argument)->examined, identity_of(argument));
}

static bool all_code_is_writable(void)
{
	return LOAD(writes_through_proc) || LOAD(control->all_code_is_writable);
}

static bool is_fixed(struct task *task, struct gp_module *module)
{
	if (LOAD(state_of(module)->examined) != identity_of(module))
		on_agent_stack(task, examine, module);
	return !LOAD(state_of(module)->is_changeable) && !all_code_is_writable();
}

struct search {
	uint64_t address;
	struct code_range found;
	bool is_executable, is_known;
};

/* Neighbours are joined, since an instruction can lie across two mappings. */
static bool join_executable(const struct mapping *mapping, void *context)
{
	struct search *search = context;
	struct code_range *range = &search->found;
	bool is_usable = (mapping->protection & PROT_READ_EXEC) == PROT_READ_EXEC;

	if (search->address - mapping->start < mapping->end - mapping->start)
		search->is_executable = mapping->protection & PROT_EXEC;
	if (is_usable && range->end == mapping->start && range->kind) {
		range->end = mapping->end;
		return true;
	}
	if (mapping->start > search->address)
		return false;
	*range = is_usable ? (struct code_range){ mapping->start, mapping->end, CODE_CHANGEABLE }
			   : (struct code_range){ 0 };
	return true;
}

static void search_maps(void *argument)
{
	struct search *search = argument;

	search->is_known = maps_visit(join_executable, search);
}

static struct code_range mapped_code_around(struct task *task, struct mapping_memo *memo,
					    uint64_t address)
{
	uint64_t changes = LOAD(mapping_changes);
	struct search search = { address };
	struct code_range *range = memo->ranges;

	if (address >= LOAD(keyed_start) && address < LOAD(keyed_end))
		return (struct code_range){ 0 };
	for (unsigned i = 0; memo->changes != changes && i < REMEMBERED_MAPPINGS; i++)
		STORE(range[i].end, 0);
	STORE(memo->changes, changes);
	for (unsigned i = 0; i < REMEMBERED_MAPPINGS; i++)
		if (address >= range[i].start && address < range[i].end)
			return (struct code_range){ range[i].start, range[i].end, CODE_CHANGEABLE };
	on_agent_stack(task, search_maps, &search);
	memo->faults = search.is_known && !search.is_executable;
	if (address < search.found.start || address >= search.found.end)
		return (struct code_range){ 0 };
	/* A signal can abandon the dispatcher between any two of these. */
	range += memo->next++ % REMEMBERED_MAPPINGS;
	STORE(range->end, 0);
	STORE(range->start, search.found.start);
	STORE(range->end, search.found.end);
	return search.found;
}

/* Results name the libraries that counts depend on. One with a gate is what is being measured. */
static void note_library(const struct gp_patch_set *set)
{
	if (!set->facts.has_gates && set->object < GP_SOFT_LIBRARIES &&
	    !LOAD(arena->soft_libraries[set->object]))
		STORE(arena->soft_libraries[set->object], true);
}

/* The vDSO is no module, but programs that read the clock often spend much time in it. */
static struct code_range fixed_if_vdso(struct code_range range, uint64_t address)
{
	uint64_t start = resident->start.vdso, end = start + VDSO_BYTES;
	uint64_t margin = 16; /* so that no instruction reaches past the end */

	if (!range.kind || range.start != start || range.end < end || address + margin >= end ||
	    LOAD(vdso_is_changeable) || all_code_is_writable())
		return range;
	return (struct code_range){ start, end, CODE_FIXED };
}

struct code_range code_around(struct task *task, struct mapping_memo *memo, uint64_t address)
{
	memo->faults = false;
	if (is_calibration_code(address))
		return (struct code_range){ (uintptr_t)calibration_calls,
					    (uintptr_t)calibration_end, CODE_FIXED };
	if (address - (uintptr_t)__ehdr_start < GP_AGENT_BYTES)
		return (struct code_range){ 0 };
	EACH_MODULE(module)
	{
		const struct gp_patch_set *set = first_set(module);

		if (set && module->trampolines &&
		    address - module->trampolines < set->reserved_bytes)
			return (struct code_range){ module->trampolines,
						    module->trampolines + set->reserved_bytes,
						    CODE_TRAMPOLINES };
		for (unsigned i = 0; set && i < set->n_segments; i++) {
			const struct gp_code_segment *segment = &set->segments[i];
			uint64_t start = module->bias + segment->start;

			if (address - start >= segment->bytes)
				continue;
			note_library(set);
			if (set->facts.has_restartable_sequences)
				return (struct code_range){ 0 };
			if (!(segment->protection & PROT_WRITE) && is_fixed(task, module))
				return (struct code_range){ start, start + segment->bytes,
							    CODE_FIXED };
		}
	}
	return fixed_if_vdso(mapped_code_around(task, memo, address), address);
}

struct candidate {
	uint64_t address, pc;
	bool is_sequence;
};

static void read_descriptor(void *argument)
{
	struct candidate *candidate = argument;
	struct rseq_cs found = { 0 };

	learn_of_filters();
	candidate->is_sequence =
		read_safely(&found, candidate->address, sizeof(found)) == sizeof(found) &&
		!found.version &&
		found.start_ip - (candidate->pc - GP_PAGE_BYTES) < 2 * GP_PAGE_BYTES &&
		found.post_commit_offset && found.post_commit_offset < LONGEST_SEQUENCE;
}

bool code_describes_sequence(struct task *task, uint64_t address, uint64_t pc)
{
	struct candidate candidate = { address, pc };

	if (address % _Alignof(struct rseq_cs) == 0 && (int64_t)address >= LOWEST_MAPPING)
		on_agent_stack(task, read_descriptor, &candidate);
	return candidate.is_sequence;
}

struct runnable_word code_runnable_word(const struct mapping_memo *memo, uint64_t address)
{
	uint32_t *place = &runnable_pages[address / GP_PAGE_BYTES % RUNNABLE_SLOTS];
	uint32_t value = address / GP_PAGE_BYTES / RUNNABLE_SLOTS + 1;

	if (LOAD(*place) != value) {
		STORE(has_runnable_pages, true);
		__atomic_store_n(place, value, __ATOMIC_SEQ_CST);
		/* Another thread may have taken the right away since the maps were read. */
		if (memo->changes != LOAD(mapping_changes))
			STORE(*place, 0);
	}
	return (struct runnable_word){ place, value };
}

static void forget_rights(uint64_t start, uint64_t end)
{
	uint64_t first = start / GP_PAGE_BYTES, count = (end - 1) / GP_PAGE_BYTES - first + 1;

	FETCH_ADD(mapping_changes, 1);
	for (uint64_t i = 0; LOAD(has_runnable_pages) && i < count && i < RUNNABLE_SLOTS; i++) {
		uint64_t slot = (first + i) % RUNNABLE_SLOTS, value = LOAD(runnable_pages[slot]);

		if (value && (value - 1) * RUNNABLE_SLOTS + slot - first < count)
			STORE(runnable_pages[slot], 0);
	}
}

/* Other threads may look the rights up again before the call is made, so they go again after it. */
static void expect_lost_rights(struct task *task, uint64_t start, uint64_t bytes)
{
	uint64_t end = start + bytes;

	if (end <= start)
		return;
	forget_rights(start, end);
	if (!task->remapped_end || start < task->remapped_start)
		task->remapped_start = start;
	if (end > task->remapped_end)
		task->remapped_end = end;
}

void code_after_call(struct task *task)
{
	if (!task->remapped_end)
		return;
	forget_rights(task->remapped_start, task->remapped_end);
	task->remapped_end = 0;
}

static void expect_remapping(struct task *task, uint64_t start, uint64_t bytes)
{
	code_may_be_written(task, start, bytes);
	expect_lost_rights(task, start, bytes);
}

static void expect_key(struct task *task, uint64_t start, uint64_t bytes)
{
	uint64_t old;

	while (start < (old = LOAD(keyed_start)) && !SWAP_IF(keyed_start, old, start))
		;
	while (start + bytes > (old = LOAD(keyed_end)) && !SWAP_IF(keyed_end, old, start + bytes))
		;
	expect_lost_rights(task, start, bytes);
}

struct shared_mapping {
	struct task *task;
	int fd;
};

static void expect_shared_mapping(void *argument)
{
	const struct shared_mapping *mapping = argument;
	struct stat file = { 0 };

	learn_of_filters();
	if (SYSCALL(fstat, mapping->fd, (long)&file))
		return;
	EACH_MODULE(module)
	if (first_set(module) && LOAD(state_of(module)->inode) == file.st_ino &&
	    (SYSCALL(fcntl, mapping->fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		make_changeable(mapping->task, module);
}

/* No process may go on trusting its code, since a namespace can hide whose memory this is. */
static void announce_writer(void)
{
	struct gp_request *request =
		LOAD(control->all_code_is_writable) ? NULL : request_new(GP_ASK_RECALL);
	struct gp_reply reply;

	if (request)
		request_send(request, &reply);
}

/* The path may be relative to /proc/PID, so any file named "mem" counts. */
static void look_at_path(void *path)
{
	const char *name = path, *rest;

	learn_of_filters();
	for (const char *at = path;; at++) {
		if ((at == path || (uintptr_t)at % GP_PAGE_BYTES == 0) &&
		    !seems_readable((uintptr_t)at, 1))
			return;
		if (!*at)
			break;
		if (*at == '/')
			name = at + 1;
	}
	rest = text_after(name, "mem");
	if (!rest || *rest)
		return;
	if (SWAP_IF(writes_through_proc, false, true))
		soft_invalidate(NULL);
	if (name - (const char *)path < 2 || (name[-2] >= '0' && name[-2] <= '9'))
		announce_writer();
}

static void expect_open(struct task *task, uint64_t path, uint64_t flags)
{
	if ((flags & O_ACCMODE) != O_RDONLY)
		on_agent_stack(task, look_at_path, as_pointer(path));
}

void code_before_call(struct task *task, uint64_t number, const uint64_t arguments[6])
{
	switch (number) {
	case SYS_mmap:
		if (arguments[3] & MAP_FIXED)
			expect_remapping(task, arguments[0], arguments[1]);
		if (arguments[3] & MAP_SHARED && !(arguments[3] & MAP_ANONYMOUS))
			on_agent_stack(task, expect_shared_mapping,
				       &(struct shared_mapping){ task, (int)arguments[4] });
		break;
	case SYS_mprotect:
	case SYS_pkey_mprotect:
		code_may_be_written(task, arguments[0], arguments[1]);
		if ((arguments[2] & PROT_READ_EXEC) != PROT_READ_EXEC)
			expect_lost_rights(task, arguments[0], arguments[1]);
		if (number == SYS_pkey_mprotect && (int)arguments[3] > 0 &&
		    arguments[2] & PROT_EXEC)
			expect_key(task, arguments[0], arguments[1]);
		break;
	case SYS_munmap:
		expect_remapping(task, arguments[0], arguments[1]);
		break;
	case SYS_mremap:
		expect_remapping(task, arguments[0], arguments[1]);
		if (arguments[3] & MREMAP_FIXED)
			expect_remapping(task, arguments[4], arguments[2]);
		break;
	case SYS_shmdt: /* the segment's size is not given */
		expect_lost_rights(task, arguments[0], UINT64_MAX - arguments[0]);
		break;
	case SYS_open:
		expect_open(task, arguments[0], arguments[1]);
		break;
	case SYS_openat:
		expect_open(task, arguments[1], arguments[2]);
		break;
	default:
		break;
	}
}
