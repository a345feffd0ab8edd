/*
 * Patching code that threads are in the middle of.
 *
 * A patch covers several instructions, and a thread may be about to run the second of them. So may
 * a thread that a signal interrupted there, whose program counter is in a frame on its stack. Each
 * such *position* moves to the instruction's copy in the trampoline. The copy does the same with
 * the patch or without, so positions move first, and the process is sound after every single write.
 *
 * When patches come out, a thread in a trampoline just carries on, and jumps back to code that is
 * whole again. That is why trampolines stay mapped until no position is in them. If other patches
 * go in meanwhile, the old trampolines' jumps back are pointed at the new copies.
 */
#include "engine/inline/inject/repatch.h"

#include "base/array.h"
#include "engine/inline/inject/checked_set.h"
#include "engine/inline/inject/code_copy.h"
#include "engine/inline/inject/positions.h"

#include <string.h>

#define JMP 0xe9
#define RET 0xc3

struct gp_repatch {
	struct gp_tracee *tracee;
	const char *control;
	size_t control_bytes;
	struct gp_positions *positions;
	struct gp_code_copy *code;
	struct gp_resident *resident;
	bool traps_a_thread, met_foreign_bytes;
};

struct gp_repatch *gp_repatch_new(struct gp_tracee *tracee, const GArray *maps,
				  struct gp_resident *resident, const void *control, size_t size)
{
	struct gp_repatch *repatch = g_new(struct gp_repatch, 1);

	*repatch = (struct gp_repatch){
		tracee,	 control, size, gp_positions_find(tracee, maps), gp_code_copy_new(tracee),
		resident
	};
	return repatch;
}

void gp_repatch_free(struct gp_repatch *repatch)
{
	gp_positions_free(repatch->positions);
	gp_code_copy_free(repatch->code);
	g_free(repatch);
}

const struct gp_patch_set *gp_repatch_set(const struct gp_repatch *repatch, uint32_t offset)
{
	return gp_checked_set(repatch->control, repatch->control_bytes, offset);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare their first arguments */
#define EACH_SET(set, repatch, first)                                                              \
	for (const struct gp_patch_set *set = gp_repatch_set(repatch, first); set;                 \
	     set = gp_repatch_set(repatch, set->next))
#define EACH_IN(type, item, repatch, offset, count)                                                \
	for (const type *item = (const void *)((repatch)->control + (offset)),                     \
			*item##_end = item + (count);                                              \
	     item < item##_end; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static uint32_t offset_of(const struct gp_repatch *repatch, const void *inside)
{
	return (const char *)inside - repatch->control;
}

static bool is_left_out(const struct gp_repatch *repatch, const struct gp_module *module,
			const struct gp_patch *patch)
{
	return gp_is_left_out(repatch->resident, module, offset_of(repatch, patch));
}

static bool replaces_left_out(const struct gp_repatch *repatch, const struct gp_module *module,
			      const struct gp_patch *later)
{
	EACH_SET(set, repatch, module->has_left_out ? module->patch_set : 0)
	EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
	if (patch->address == later->address && is_left_out(repatch, module, patch))
		return true;
	return false;
}

/*
 * Another tool's uprobe, or a program that writes its own code, shows here. An unseen seccomp
 * filter could kill the target, so the patches that watch for one take a uprobe's place. The kernel
 * leaves a byte alone that is no longer its breakpoint.
 */
static bool may_patch(struct gp_repatch *repatch, const struct gp_module *module,
		      const struct gp_patch *patch)
{
	if (patch->replaces)
		return !replaces_left_out(repatch, module, patch);
	for (unsigned i = 0; i < patch->length; i++) {
		uint8_t found =
			*gp_code_copy_byte(repatch->code, module->bias + patch->address + i);

		if (found != patch->before[i] &&
		    !(found == GP_BREAKPOINT_BYTE && patch->watches_filters))
			return false;
	}
	return true;
}

static void forget_left_out(struct gp_resident *resident, struct gp_module *module)
{
	unsigned kept = 0;

	module->has_left_out = false;
	for (unsigned i = 0; i < resident->n_left_out; i++)
		if (resident->left_out[i].module < resident->n_modules &&
		    resident->modules[resident->left_out[i].module].has_left_out)
			resident->left_out[kept++] = resident->left_out[i];
	resident->n_left_out = kept;
}

/* Leaves out each function with a patch that may not be made. False if those are too many. */
static bool leave_out_changed_functions(struct gp_repatch *repatch, struct gp_module *module,
					const struct gp_patch_set *set)
{
	const struct gp_patch *patches = (const void *)(repatch->control + set->patches);
	struct gp_resident *resident = repatch->resident;

	for (unsigned first = 0, end; first < set->n_patches; first = end) {
		bool is_untouched = may_patch(repatch, module, &patches[first]);

		for (end = first + 1; end < set->n_patches && !patches[end].starts_function; end++)
			is_untouched &= may_patch(repatch, module, &patches[end]);
		if (is_untouched)
			continue;
		if (resident->n_left_out == GP_LEFT_OUT)
			return false;
		resident->left_out[resident->n_left_out++] =
			(struct gp_left_out){ module - resident->modules,
					      offset_of(repatch, &patches[first]),
					      offset_of(repatch, &patches[end]) };
		module->has_left_out = true;
	}
	return true;
}

static bool write_trampolines(struct gp_repatch *repatch, const struct gp_module *module,
			      const struct gp_patch_set *set, const uint64_t entries[GP_ENTRIES])
{
	g_autofree uint8_t *code = g_memdup2(repatch->control + set->code, set->code_bytes);

	gp_link_trampolines(code, module, set, (const void *)(repatch->control + set->fixups));
	return gp_tracee_write(repatch->tracee, module->trampolines + set->code_offset, code,
			       set->code_bytes) &&
	       gp_tracee_write(repatch->tracee, module->trampolines, entries,
			       GP_ENTRIES * sizeof(entries[0]));
}

static const struct gp_moved *moved_from(const struct gp_repatch *repatch,
					 const struct gp_patch_set *set, uint64_t address)
{
	const struct gp_moved *moved = (const void *)(repatch->control + set->moved);
	size_t index = gp_first_from(moved, set->n_moved, sizeof(*moved), address);

	return index < set->n_moved && moved[index].address == address ? &moved[index] : NULL;
}

/* A trampoline leaves by jmp or jcc. Its other displacements follow a ModRM byte, which is neither.
 */
static bool redirect_exits(struct gp_repatch *repatch, const struct gp_module *old,
			   const struct gp_module *module, const struct gp_patch_set *set)
{
	EACH_SET(old_set, repatch, old->patch_set)
	{
		EACH_IN(uint32_t, fixup, repatch, old_set->fixups, old_set->n_fixups)
		{
			const uint8_t *field = (const uint8_t *)repatch->control + old_set->code +
					       (*fixup - old_set->code_offset);
			uint64_t end = *fixup + sizeof(int32_t);
			const struct gp_moved *moved;
			int64_t distance;
			int32_t value;

			memcpy(&value, field, sizeof(value));
			moved = moved_from(repatch, set, end + value);
			if (!moved ||
			    (field[-1] != JMP && (field[-2] != 0x0f || field[-1] >> 4 != 8)))
				continue;
			distance = (int64_t)(module->trampolines + moved->probes -
					     (old->trampolines + end));
			value = (int32_t)distance;
			if (value != distance)
				return false;
			gp_tracee_write(repatch->tracee, old->trampolines + *fixup, &value,
					sizeof(value));
		}
	}
	return true;
}

static bool starts_patch(const struct gp_repatch *repatch, const struct gp_patch_set *set,
			 uint64_t address)
{
	EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
	if (patch->address == address)
		return true;
	return false;
}

static void move_into(struct gp_repatch *repatch, const struct gp_module *module,
		      const struct gp_patch_set *set)
{
	GP_EACH(struct gp_position, position, gp_positions_list(repatch->positions)) {
		const struct gp_moved *moved =
			moved_from(repatch, set, position->address - module->bias);

		if (moved && gp_position_is_fixed(position))
			repatch->traps_a_thread |= !starts_patch(repatch, set, moved->address);
		/* Go's handler may be about to look the address up, and will soon have returned. */
		else if (moved && !position->thread && set->facts.has_go_runtime)
			repatch->traps_a_thread = true;
		else if (moved)
			position->address = module->trampolines +
					    (position->restarts ? moved->copy : moved->probes);
	}
}

static void add_to_semaphores(struct gp_repatch *repatch, const struct gp_module *module, int step)
{
	const struct gp_object_facts *facts = &gp_repatch_set(repatch, module->patch_set)->facts;

	EACH_IN(uint64_t, address, repatch, facts->semaphores, facts->n_semaphores)
	{
		uint64_t place = module->bias + *address;
		uint16_t count = *gp_code_copy_byte(repatch->code, place) |
				 *gp_code_copy_byte(repatch->code, place + 1) << 8;

		count = MAX(count + step, 0);
		gp_code_copy_put(repatch->code, place, &count, sizeof(count));
	}
}

bool gp_repatch_apply(struct gp_repatch *repatch, struct gp_module *module)
{
	const struct gp_patch_set *last = gp_repatch_set(repatch, module->applied);
	struct gp_resident *resident = repatch->resident;

	if (!last)
		forget_left_out(resident, module);
	EACH_SET(set, repatch, last ? last->next : module->patch_set)
	{
		if (set->n_patches &&
		    (!module->trampolines || !leave_out_changed_functions(repatch, module, set) ||
		     !write_trampolines(repatch, module, set, resident->entries)))
			return false;
		for (const struct gp_module *old = resident->modules;
		     old < resident->modules + resident->n_modules; old++)
			if (old != module && old->used && old->trampolines &&
			    old->bias == module->bias && !redirect_exits(repatch, old, module, set))
				return false;
		move_into(repatch, module, set);
		EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
		{
			struct gp_patch linked = gp_link_patch(patch, module);

			if (!is_left_out(repatch, module, patch))
				gp_code_copy_put(repatch->code, module->bias + patch->address,
						 linked.after, patch->length);
		}
		if (!module->applied)
			add_to_semaphores(repatch, module, 1);
		module->applied = offset_of(repatch, set);
	}
	return true;
}

bool gp_repatch_hides_filters(const struct gp_repatch *repatch, const struct gp_module *module)
{
	const struct gp_patch_set *set = gp_repatch_set(repatch, module->patch_set);

	if (!set || (module->applied && !module->has_left_out))
		return false;
	EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
	if (patch->watches_filters && (!module->applied || is_left_out(repatch, module, patch)))
		return true;
	return false;
}

/* False if the object has been unloaded since, and other code may lie there. */
static bool has_a_patch(struct gp_repatch *repatch, const struct gp_module *module)
{
	EACH_SET(set, repatch, module->patch_set)
	EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
	if (patch->field != GP_NO_FIELD &&
	    gp_code_copy_is(repatch->code, module->bias + patch->address,
			    gp_link_patch(patch, module).after, patch->length))
		return true;
	return false;
}

/* A jump may lie where the original code has no instruction, so a thread at one takes it now. */
static void take_jump(struct gp_repatch *repatch, uint64_t address, const struct gp_patch *patch)
{
	int32_t distance;

	if (patch->field != 1 ||
	    !gp_code_copy_is(repatch->code, address, patch->after, patch->length))
		return;
	memcpy(&distance, patch->after + patch->field, sizeof(distance));
	GP_EACH(struct gp_position, position, gp_positions_list(repatch->positions))
		if (position->address == address && gp_position_is_fixed(position))
			repatch->traps_a_thread = true;
		else if (position->address == address)
			position->address += patch->length + distance;
}

bool gp_repatch_has_lost_patches(struct gp_repatch *repatch, const struct gp_module *module)
{
	const struct gp_patch_set *set =
		module->applied ? gp_repatch_set(repatch, module->patch_set) : NULL;

	if (!set || !set->facts.has_gates)
		return false;
	EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
	{
		if (!is_left_out(repatch, module, patch) &&
		    gp_code_copy_is(repatch->code, module->bias + patch->address, patch->before,
				    patch->length))
			return true;
	}
	return false;
}

void gp_repatch_undo(struct gp_repatch *repatch, struct gp_module *module)
{
	bool is_there = module->applied && has_a_patch(repatch, module);

	module->applied = 0;
	if (is_there)
		add_to_semaphores(repatch, module, -1);
	for (int pass = 0; is_there && pass < 3; pass++) {
		EACH_SET(set, repatch, module->patch_set)
		{
			EACH_IN(struct gp_patch, patch, repatch, set->patches, set->n_patches)
			{
				struct gp_patch linked = gp_link_patch(patch, module);
				uint64_t address = module->bias + patch->address;

				if (is_left_out(repatch, module, patch))
					continue;
				if (!pass)
					take_jump(repatch, address, &linked);
				/* A byte that someone else has changed since stays theirs. */
				for (unsigned i = 0; pass == 1 && i < patch->length; i++)
					if (*gp_code_copy_byte(repatch->code, address + i) ==
					    linked.after[i])
						*gp_code_copy_byte(repatch->code, address + i) =
							patch->before[i];
				if (pass == 2 && !gp_code_copy_is(repatch->code, address,
								  patch->before, patch->length))
					repatch->met_foreign_bytes = true;
			}
		}
	}
}

/* The probe before a `ret` may have made it return into a trampoline: see agent/preemption.c. */
static bool can_leave_at(const struct gp_repatch *repatch, const struct gp_patch_set *set,
			 const struct gp_moved *moved, uint64_t offset)
{
	uint8_t opcode = repatch->control[set->code + (offset - set->code_offset)];

	return offset == moved->probes || (offset == moved->copy && opcode != RET);
}

void gp_repatch_evacuate(struct gp_repatch *repatch, const struct gp_module *module)
{
	EACH_SET(set, repatch, module->trampolines ? module->patch_set : 0)
	{
		GP_EACH(struct gp_position, position, gp_positions_list(repatch->positions)) {
			uint64_t offset = position->address - module->trampolines;

			EACH_IN(struct gp_moved, moved, repatch, set->moved,
				offset - set->code_offset < set->code_bytes ? set->n_moved : 0)
			if (can_leave_at(repatch, set, moved, offset) &&
			    !gp_position_is_fixed(position))
				position->address = module->bias + moved->address;
		}
	}
}

bool gp_repatch_met_foreign_bytes(const struct gp_repatch *repatch)
{
	return repatch->met_foreign_bytes;
}

bool gp_repatch_is_safe(const struct gp_repatch *repatch)
{
	return !repatch->traps_a_thread;
}

bool gp_repatch_commit(struct gp_repatch *repatch)
{
	gp_positions_commit(repatch->positions);
	return gp_code_copy_commit(repatch->code);
}

bool gp_repatch_is_in_use(const struct gp_repatch *repatch, uint64_t start, uint64_t bytes)
{
	return gp_positions_reach(repatch->positions, start, bytes);
}
