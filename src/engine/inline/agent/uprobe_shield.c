/*
 * Keeping other tools' uprobes off the patches.
 *
 * A uprobe belongs to a file, and the kernel knows only the file's bytes. It writes its breakpoint
 * over whatever a process has there, runs the file's instruction in its place, goes on after that
 * instruction, and in the end writes the file's byte back. Any of these wrecks a patch's jump.
 *
 * But the kernel puts no uprobe into a mapping that can be written. So the pages that hold patches
 * stay writable, which is their *shield*. They are still the file's in /proc/PID/maps, so whoever
 * looks up an address there finds it, and a uprobe that was there before keeps working. Anonymous
 * copies keep uprobes out too, but have neither of those properties. So they serve only where a
 * shield is refused: see ../inject/page_copies.c.
 *
 * Pages whose protection the program has chosen are left as they are. The injector takes the
 * shields off: see ../inject/shields.c.
 */
#include "patched_code.h"
#include "task.h"

#include <sys/mman.h>

/* A segment of more pages than this is shielded in larger units, which bounds its mappings. */
#define UNITS 4096

/* Which units of one segment hold patches. */
struct units {
	uint64_t start, end, unit_bytes;
	uint64_t first_patch; /* its address; or 0 if the segment has none */
	uint64_t bits[UNITS / 64];
};

static bool is_self_protected(const struct gp_module *module, uint64_t address)
{
	uint64_t page = (address - module->bias) / GP_PAGE_BYTES;

	return page >= module->self_protected.first && page < module->self_protected.end;
}

bool is_shielded(const struct gp_module *module, uint64_t start, uint64_t end)
{
	return module->is_shielded &&
	       (end <= module->bias + module->self_protected.first * GP_PAGE_BYTES ||
		start >= module->bias + module->self_protected.end * GP_PAGE_BYTES);
}

static bool protect_range(uint64_t start, uint64_t end, int protection)
{
	return start >= end || !SYSCALL(mprotect, (long)start, (long)(end - start), protection);
}

static bool protect_unless_self_protected(const struct gp_module *module, uint64_t start,
					  uint64_t end, int protection)
{
	uint64_t kept_start = module->bias + module->self_protected.first * GP_PAGE_BYTES;
	uint64_t kept_end = module->bias + module->self_protected.end * GP_PAGE_BYTES;

	return protect_range(start, end < kept_start ? end : kept_start, protection) &&
	       protect_range(start > kept_end ? start : kept_end, end, protection);
}

static void add_byte(struct units *units, const struct gp_module *module, uint64_t address)
{
	uint64_t unit = (address - units->start) / units->unit_bytes;

	if (address < units->start || address >= units->end || is_self_protected(module, address))
		return;
	units->bits[unit / 64] |= UINT64_C(1) << unit % 64;
	units->first_patch = units->first_patch ?: address;
}

static void find_patched_units(struct units *units, const struct gp_module *module,
			       const struct gp_code_segment *segment)
{
	memset(units, 0, sizeof(*units));
	units->start = module->bias + segment->start;
	units->end = units->start + segment->bytes;
	units->unit_bytes = first_set(module)->facts.needs_one_mapping
				    ? segment->bytes
				    : (segment->bytes / GP_PAGE_BYTES / UNITS + 1) * GP_PAGE_BYTES;
	for (const struct gp_patch_set *set = first_set(module); set; set = next_set(set)) {
		const struct gp_patch *patches = in_control(set->patches);

		for (const struct gp_patch *patch = patches; patch < patches + set->n_patches;
		     patch++) {
			add_byte(units, module, module->bias + patch->address);
			add_byte(units, module, module->bias + patch->address + patch->length - 1);
		}
	}
}

static bool is_patched(const struct units *units, uint64_t address)
{
	uint64_t unit = (address - units->start) / units->unit_bytes;

	return units->bits[unit / 64] >> unit % 64 & 1;
}

/* Sets the protection of each run of units that have patches, or of each run that has none. */
static bool protect_runs(const struct gp_module *module, const struct units *units, bool patched,
			 int protection)
{
	bool is_done = true;

	for (uint64_t start = units->start, end; start < units->end; start = end) {
		for (end = start;
		     end < units->end && is_patched(units, end) == is_patched(units, start);)
			end += units->unit_bytes;
		if (is_patched(units, start) == patched)
			is_done &= protect_unless_self_protected(
				module, start, end < units->end ? end : units->end, protection);
	}
	return is_done;
}

static int64_t patched_bytes(const struct units *units)
{
	int64_t bytes = 0;

	for (uint64_t at = units->start; at < units->end; at += units->unit_bytes)
		bytes += is_patched(units, at) ? (int64_t)units->unit_bytes : 0;
	return bytes;
}

/*
 * The pieces of a segment join into one mapping again only if they were all writable once, and
 * were still one at their first write. A uprobe may be leaving that byte, so the write is atomic.
 */
static bool make_whole_segment_writable(const struct gp_module *module, const struct units *units,
					int protection)
{
	uint8_t *byte = as_pointer(units->first_patch), value;

	if (!protect_unless_self_protected(module, units->start, units->end,
					   protection | PROT_WRITE))
		return false;
	value = LOAD(*byte);
	SWAP_IF(*byte, value, value);
	return true;
}

bool shield_patches(struct gp_module *module, bool is_all_writable)
{
	const struct gp_patch_set *set = first_set(module);
	struct units units;
	bool is_done = true;

	for (unsigned i = 0; i < set->n_segments; i++) {
		int protection = set->segments[i].protection;

		if (protection & PROT_WRITE)
			continue;
		find_patched_units(&units, module, &set->segments[i]);
		if (!module->is_shielded)
			limits_count(patched_bytes(&units), true);
		if (!is_all_writable && !units.first_patch)
			continue;
		if (is_all_writable || (!module->is_shielded &&
					make_whole_segment_writable(module, &units, protection)))
			protect_runs(module, &units, false, protection);
		else
			is_done &= protect_runs(module, &units, true, protection | PROT_WRITE);
	}
	module->is_shielded = true;
	return is_done;
}

static bool overlaps_code(const struct gp_module *module, uint64_t start, uint64_t end)
{
	const struct gp_patch_set *set = first_set(module);

	return set && start < module->bias + set->text_end && end > module->bias + set->text_start;
}

struct protection_change {
	uint64_t start, end;
	int protection;
	bool is_done;
};

/* A program that has written to its code makes it read-only again, which would end the shield. */
static void change_protection(void *argument)
{
	struct protection_change *change = argument;

	change->is_done = change->protection == (PROT_READ | PROT_EXEC) &&
			  !SYSCALL(sched_yield, 0) &&
			  protect_range(change->start, change->end, change->protection);
	EACH_MODULE(module)
	{
		struct gp_page_range *kept = &module->self_protected;

		if (!overlaps_code(module, change->start, change->end))
			continue;
		if (change->protection != (PROT_READ | PROT_EXEC))
			gp_add_self_protected(module, first_set(module), change->start,
					      change->end);
		else if (!module->is_remapped &&
			 change->start <= module->bias + kept->first * GP_PAGE_BYTES &&
			 change->end >= module->bias + kept->end * GP_PAGE_BYTES)
			*kept = (struct gp_page_range){ 0 };
		if (change->is_done && module->is_shielded && module->applied &&
		    !module->originals.bytes && !LOAD(resident->leaving))
			shield_patches(module, false);
	}
}

void shields_note_remapping(uint64_t start, uint64_t bytes)
{
	EACH_MODULE(module)
	{
		if (!overlaps_code(module, start, start + bytes))
			continue;
		gp_add_self_protected(module, first_set(module), start, start + bytes);
		module->is_remapped = true;
	}
}

bool shields_survive_protection(struct task *task, uint64_t start, uint64_t bytes, int protection)
{
	struct protection_change change = { start,
					    (start + bytes + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES,
					    protection };
	bool concerns_code = false;

	EACH_MODULE(module)
	concerns_code |= overlaps_code(module, change.start, change.end);
	if (concerns_code)
		on_agent_stack(task, change_protection, &change);
	return change.is_done;
}
