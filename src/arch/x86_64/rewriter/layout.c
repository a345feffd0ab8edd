/*
 * Making room for jumps.
 *
 * A probed instruction moves to a trampoline. Where control still arrives at its old address (a
 * *door*) a jump of five bytes must go, and no other way in may lie under that jump. So neighbours
 * move too, until every door has room:
 *
 *	   before			after			trampoline
 *	   je	 2f			jmp  T1 (door)		T1: je	 T2
 *	   inc	 %eax			 .			    inc	 %eax
 *	   inc	 %eax			 .			    inc	 %eax
 *	2: ret				 .			T2: PROBE; ret
 *
 * Long jumps to a moved instruction are pointed at its copy, and short ones move with it. Function
 * entries, return addresses, cases and landing pads are *pinned*: they stay doors. A door with only
 * two bytes of room jumps to an *island*, five spare bytes nearby. Calls stay where they are if at
 * all possible, and push their old return address if not, so the stack never shows a trampoline.
 */
#include "arch/x86_64/rewriter/layout.h"

#include "arch/x86_64/rewriter/reach.h"
#include "base/array.h"

#include <gelf.h>
#include <string.h>

#define SHORT_REACH 127
#define MOST_PADDING 64
#define INT3 0xcc
#define REPEAT_PREFIX 0xf3 /* endbr64 counts as a nop, but marks a way in */
#define XBEGIN 0xc7
#define STACK_POINTER 7

static const struct gp_instruction *at(const struct gp_layout *layout, int index)
{
	return &layout->body->instructions[index];
}

static uint8_t first_byte(const struct gp_layout *layout, uint64_t address)
{
	const uint8_t *byte = gp_object_bytes(layout->object, address, 1);

	return byte ? *byte : 0;
}

static bool is_filler(const struct gp_layout *layout, const struct gp_instruction *instruction)
{
	uint8_t byte = first_byte(layout, instruction->address);

	return byte == INT3 || (instruction->operation == GP_OP_NOP && byte != REPEAT_PREFIX);
}

static bool falls_into(const struct gp_layout *layout, int index)
{
	return index > 0 && !layout->steps[index - 1].dead &&
	       gp_instruction_falls_through(at(layout, index - 1));
}

static bool is_short_jump(const struct gp_layout *layout, int index)
{
	return layout->steps[index].target >= 0 && at(layout, index)->length < GP_JUMP_BYTES;
}

static void link_jump(struct gp_layout *layout, int index)
{
	const struct gp_instruction *jump = at(layout, index);
	const struct gp_instruction *to = gp_body_find(layout->body, jump->target);
	struct gp_step *target = to ? &layout->steps[to - layout->body->instructions] : NULL;

	if (!to)
		return;
	if (to->address != jump->target) { /* over a lock prefix */
		target->frozen = true;
	} else if (jump->flow == GP_FLOW_CALL || layout->steps[index].frozen) {
		target->pinned = true;
	} else {
		layout->steps[index].target = (int)(target - layout->steps);
		target->jumps_in++;
		target->short_in += is_short_jump(layout, index);
	}
}

static bool is_frozen(const struct gp_layout *layout, const struct gp_instruction *instruction)
{
	/* A trap's handler looks its address up. An emulated call moves the stack pointer first. */
	return instruction->flow == GP_FLOW_STOP ||
	       (instruction->flow == GP_FLOW_BRANCH &&
		first_byte(layout, instruction->address) == XBEGIN) ||
	       (instruction->flow == GP_FLOW_CALL_INDIRECT && instruction->has_memory &&
		instruction->base == STACK_POINTER);
}

/* The linker leaves a few bytes between one section of code and the next. */
static uint64_t end_of_gap(struct gp_object *object, uint64_t address)
{
	uint64_t next = address + MOST_PADDING;
	Elf_Scn *section = NULL;
	bool is_code = false, ends_here = false;
	GElf_Shdr header;

	while ((section = elf_nextscn(gp_object_elf(object), section))) {
		if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC))
			continue;
		ends_here |= header.sh_addr + header.sh_size == address;
		if (header.sh_addr >= address && header.sh_addr < next) {
			next = header.sh_addr;
			is_code = header.sh_flags & SHF_EXECINSTR;
		}
	}
	return ends_here && is_code && gp_object_bytes(object, address - 1, next - address + 1)
		       ? next
		       : address;
}

/* Filler counts only if it runs up to the next function, or to where one would be aligned. */
static uint64_t find_padding(const struct gp_layout *layout)
{
	const struct gp_instruction *last = at(layout, layout->count - 1);
	uint64_t start = gp_instruction_end(last), next = start;
	struct gp_instruction filler;

	if (!layout->body->whole || gp_instruction_falls_through(last))
		return start;
	if (!gp_function_at(layout->object, start) && end_of_gap(layout->object, start) > start)
		return end_of_gap(layout->object, start);
	while (next - start < MOST_PADDING && !gp_function_at(layout->object, next) &&
	       gp_object_decode(layout->object, next, &filler) && is_filler(layout, &filler))
		next += filler.length;
	if (gp_function_at(layout->object, next - 1) && next > start)
		return start;
	return next % 16 == 0 || gp_function_at(layout->object, next) ? next : start;
}

/* The trampoline that runs these bytes goes on at the instruction after them. */
static void freeze_bytes(struct gp_layout *layout, uint64_t start, uint64_t end)
{
	uint64_t last_end = gp_instruction_end(at(layout, layout->count - 1));

	if (start < layout->end && end > last_end)
		layout->end = MAX(start, last_end);
	for (uint64_t byte = MAX(start, layout->start); byte < MIN(end, last_end); byte++) {
		int index = (int)(gp_body_find(layout->body, byte) - layout->body->instructions);

		layout->steps[index].frozen = layout->steps[index].pinned = true;
		if (index + 1 < layout->count && gp_instruction_falls_through(at(layout, index)))
			layout->steps[index + 1].pinned = true;
	}
}

static void freeze_earlier(struct gp_layout *layout)
{
	GP_EACH(const struct gp_patch, patch, layout->earlier->patches)
		if (patch->address < layout->end && patch->address + patch->length > layout->start)
			freeze_bytes(layout, patch->address, patch->address + patch->length);
	GP_EACH(const struct gp_moved, moved, layout->earlier->moved)
		if (moved->address < layout->end && moved->address >= layout->start)
			freeze_bytes(layout, moved->address, moved->address + moved->length);
}

struct gp_layout *gp_layout_new(struct gp_object *object, struct gp_function *function)
{
	return gp_layout_new_beside(object, function, NULL);
}

struct gp_layout *gp_layout_new_beside(struct gp_object *object, struct gp_function *function,
				       const struct gp_machine_code *earlier)
{
	struct gp_layout *layout = g_new0(struct gp_layout, 1);
	g_autofree bool *pinned = NULL;

	layout->object = object;
	layout->earlier = earlier;
	layout->body = gp_body_new(object, function);
	layout->count = (int)layout->body->count;
	if (!layout->count)
		return layout;
	layout->steps = g_new0(struct gp_step, layout->count);
	pinned = g_new0(bool, layout->count);
	layout->proven = gp_reach_pin(object, layout->body, pinned);
	for (int i = 0; i < layout->count; i++) {
		layout->steps[i].target = -1;
		layout->steps[i].frozen = is_frozen(layout, at(layout, i));
		layout->steps[i].pinned =
			!i || pinned[i] || gp_instruction_is_call(at(layout, i - 1));
	}
	layout->start = function->address;
	layout->end = find_padding(layout);
	if (earlier)
		freeze_earlier(layout);
	for (int i = 0; i < layout->count; i++)
		if (gp_instruction_jumps_directly(at(layout, i)) ||
		    at(layout, i)->flow == GP_FLOW_CALL)
			link_jump(layout, i);
	for (int i = 0; i < layout->count; i++) {
		struct gp_step *step = &layout->steps[i];

		if (step->pinned || step->jumps_in || falls_into(layout, i))
			continue;
		/* Code that nothing known leads to is reached in some way that is not known. */
		step->dead =
			is_filler(layout, at(layout, i)) && at(layout, i - 1)->flow != GP_FLOW_STOP;
		step->pinned = !step->dead;
	}
	return layout;
}

void gp_layout_free(struct gp_layout *layout)
{
	if (!layout)
		return;
	gp_body_free(layout->body);
	g_free(layout->steps);
	g_free(layout);
}

bool gp_layout_is_door(const struct gp_layout *layout, int index)
{
	const struct gp_step *step = &layout->steps[index];

	return step->moved &&
	       (step->pinned || step->short_in || (falls_into(layout, index) && !step[-1].moved));
}

/* The bytes that a door may take; `blocker` is the instruction that ends them. */
static uint64_t room_at(const struct gp_layout *layout, int door, int *blocker)
{
	int next = door + 1;

	while (next < layout->count && (layout->steps[next].moved || layout->steps[next].dead) &&
	       !gp_layout_is_door(layout, next))
		next++;
	*blocker = next;
	return (next < layout->count ? at(layout, next)->address : layout->end) -
	       at(layout, door)->address;
}

/* Calls and system calls are best left alone: debuggers and cancellation unwind from them. */
static bool can_move(const struct gp_layout *layout, int index, bool even_a_call)
{
	if (index < 0 || index >= layout->count || layout->steps[index].moved ||
	    layout->steps[index].frozen || layout->steps[index].dead)
		return false;
	return even_a_call || (!gp_instruction_is_call(at(layout, index)) &&
			       at(layout, index)->operation != GP_OP_SYSCALL);
}

static bool move(struct gp_layout *layout, int index)
{
	layout->steps[index].moved = true;
	if (is_short_jump(layout, index))
		layout->steps[layout->steps[index].target].short_in--;
	return true;
}

static bool move_jumps_to(struct gp_layout *layout, int target)
{
	bool changed = false;

	for (int i = MAX(target - SHORT_REACH - 1, 0);
	     i < MIN(target + SHORT_REACH + 1, layout->count); i++)
		if (layout->steps[i].target == target && is_short_jump(layout, i) &&
		    can_move(layout, i, false))
			changed = move(layout, i);
	return changed;
}

/* Takes the least intrusive step that can give a door more room; false if none is left. */
static bool widen(struct gp_layout *layout, int door, uint64_t room, int blocker)
{
	struct gp_step *step = &layout->steps[door];
	bool yields = blocker < layout->count && !layout->steps[blocker].pinned;
	bool from_above = !step->pinned && falls_into(layout, door);

	if (yields && !layout->steps[blocker].jumps_in && can_move(layout, blocker, false))
		return move(layout, blocker);
	if (from_above && !step->short_in && can_move(layout, door - 1, false))
		return move(layout, door - 1);
	if (yields && !layout->steps[blocker].short_in && can_move(layout, blocker, false))
		return move(layout, blocker);
	if (room >= GP_SHORT_JUMP_BYTES && step->island_state == GP_ISLAND_UNTRIED) {
		step->island_state = GP_ISLAND_WANTED;
		return true;
	}
	if (!step->pinned && move_jumps_to(layout, door))
		return true;
	if (yields && can_move(layout, blocker, false))
		return move(layout, blocker);
	if (yields && layout->steps[blocker].moved && move_jumps_to(layout, blocker))
		return true;
	if (yields && can_move(layout, blocker, true))
		return move(layout, blocker);
	return from_above && can_move(layout, door - 1, true) && move(layout, door - 1);
}

static bool wants_island(const struct gp_step *step, uint64_t room)
{
	return room >= GP_SHORT_JUMP_BYTES && room < GP_JUMP_BYTES &&
	       (step->island_state == GP_ISLAND_WANTED || step->island_state == GP_ISLAND_DUG);
}

static bool widen_all(struct gp_layout *layout)
{
	for (bool changed = true; changed;) {
		changed = false;
		for (int i = 0; i < layout->count; i++) {
			uint64_t room;
			int blocker;

			while (gp_layout_is_door(layout, i) &&
			       (room = room_at(layout, i, &blocker)) < GP_JUMP_BYTES &&
			       !wants_island(&layout->steps[i], room)) {
				if (!widen(layout, i, room, blocker))
					return false;
				changed = true;
			}
		}
	}
	return true;
}

/* A signal's handler may unwind from an island, so its frame must be described like the door's. */
static bool unwinds_alike(struct gp_object *object, uint64_t door, uint64_t island)
{
	struct gp_frame_rule rule = gp_frame_rule_at(object, island);

	return !rule.described || gp_frame_rules_equal(rule, gp_frame_rule_at(object, door));
}

static bool in_short_reach(const struct gp_layout *layout, int door, uint64_t address)
{
	int64_t distance = (int64_t)(address - at(layout, door)->address - GP_SHORT_JUMP_BYTES);

	return distance >= -SHORT_REACH && distance <= SHORT_REACH;
}

/* One flag for each byte of the function and its padding: whether an island may take it. */
static char *spare_bytes(const struct gp_layout *layout)
{
	uint64_t start = layout->start;
	char *spare = g_malloc(layout->end - start);
	int blocker;

	memset(spare, true, layout->end - start);
	for (int i = 0; i < layout->count; i++) {
		char *first = spare + (at(layout, i)->address - start);

		if (!layout->steps[i].moved && !layout->steps[i].dead)
			memset(first, false, at(layout, i)->length);
		else if (gp_layout_is_door(layout, i))
			memset(first, false, MIN(room_at(layout, i, &blocker), GP_JUMP_BYTES));
	}
	return spare;
}

static bool find_island(struct gp_layout *layout, int door, char *spare)
{
	uint64_t start = layout->start, from = at(layout, door)->address;

	for (uint64_t place = from - MIN(from - start, SHORT_REACH);
	     place + GP_JUMP_BYTES <= layout->end && place <= from + SHORT_REACH; place++) {
		if (memchr(spare + (place - start), false, GP_JUMP_BYTES) ||
		    !in_short_reach(layout, door, place) ||
		    !unwinds_alike(layout->object, from, place))
			continue;
		memset(spare + (place - start), false, GP_JUMP_BYTES);
		layout->steps[door].island = place;
		return true;
	}
	return false;
}

/* Moves ten bytes of straight code nearby: five for their own door, and five to spare. */
static bool dig_island(struct gp_layout *layout, int door)
{
	for (int distance = 1; distance < 2 * SHORT_REACH; distance++) {
		int first = door + (distance % 2 ? -(distance + 1) / 2 : distance / 2),
		    last = first;
		uint64_t island;

		if (!can_move(layout, first, false))
			continue;
		island = at(layout, first)->address + GP_JUMP_BYTES;
		while (gp_instruction_end(at(layout, last)) < island + GP_JUMP_BYTES &&
		       can_move(layout, last + 1, false) && !layout->steps[last + 1].pinned &&
		       !layout->steps[last + 1].short_in)
			last++;
		if (gp_instruction_end(at(layout, last)) < island + GP_JUMP_BYTES ||
		    !in_short_reach(layout, door, island) ||
		    !unwinds_alike(layout->object, at(layout, door)->address, island))
			continue;
		while (first <= last)
			move(layout, first++);
		return true;
	}
	return false;
}

/* False if it had to change something, so that the doors must be looked at again. */
static bool place_islands(struct gp_layout *layout)
{
	g_autofree char *spare = NULL;

	for (int i = 0; i < layout->count; i++) {
		struct gp_step *step = &layout->steps[i];
		int blocker;

		step->island = 0;
		if (!gp_layout_is_door(layout, i) || room_at(layout, i, &blocker) >= GP_JUMP_BYTES)
			continue;
		if (!spare)
			spare = spare_bytes(layout);
		if (find_island(layout, i, spare))
			continue;
		step->island_state = step->island_state == GP_ISLAND_WANTED && dig_island(layout, i)
					     ? GP_ISLAND_DUG
					     : GP_ISLAND_NONE;
		return false;
	}
	return true;
}

/* Lets islands lie in what the function before leaves of its padding. False if that is nothing. */
static bool borrow_padding(struct gp_layout *layout, const struct gp_layout *before)
{
	uint64_t address = layout->body->function->address, unused;
	struct gp_function *previous = NULL;
	g_autoptr(gp_layout) unprobed = NULL;

	for (uint64_t back = 1; !previous && back <= MOST_PADDING; back++)
		previous = gp_function_at(layout->object, address - back);
	if (!previous || !layout->count)
		return false;
	if (!before || before->body->function != previous)
		before = unprobed = gp_layout_new_beside(layout->object, previous, layout->earlier);
	if (!before->count || before->end != address)
		return false;
	unused = gp_instruction_end(at(before, before->count - 1));
	for (int i = 0; i < before->count; i++)
		if (gp_layout_is_door(before, i))
			unused = MAX(unused, MAX(at(before, i)->address, before->steps[i].island) +
						     GP_JUMP_BYTES);
	layout->start = MIN(unused, address);
	return layout->start < address;
}

static void reset(struct gp_layout *layout)
{
	for (int i = 0; i < layout->count; i++) {
		struct gp_step *step = &layout->steps[i];

		if (step->moved && is_short_jump(layout, i))
			layout->steps[step->target].short_in++;
		step->moved = false;
		step->island_state = GP_ISLAND_UNTRIED;
		step->island = 0;
	}
}

static const char *solve(struct gp_layout *layout, const GArray *addresses)
{
	reset(layout);
	for (unsigned i = 0; i < addresses->len; i++) {
		uint64_t address = g_array_index(addresses, uint64_t, i);
		const struct gp_instruction *probed = gp_body_find(layout->body, address);
		int index = probed ? (int)(probed - layout->body->instructions) : 0;

		if (!probed || probed->address != address)
			return "its code cannot be decoded";
		if (layout->steps[index].frozen)
			return "an instruction there cannot be moved";
		if (can_move(layout, index, true))
			move(layout, index);
	}
	while (addresses->len) {
		if (widen_all(layout)) {
			if (place_islands(layout))
				break;
		} else if (!layout->proven) {
			return "it cannot be proven that nothing jumps into the patched bytes";
		} else {
			return layout->end - at(layout, 0)->address < GP_JUMP_BYTES
				       ? "it is shorter than a jump"
				       : "other code jumps into the bytes that a patch would take";
		}
	}
	return NULL;
}

bool gp_layout_is_redirected(const struct gp_layout *layout, int index)
{
	const struct gp_step *step = &layout->steps[index];

	return !step->moved && step->target >= 0 && layout->steps[step->target].moved &&
	       !is_short_jump(layout, index);
}

/* Whether the solution leaves a return address too little room to be patched later. */
static bool hems_in(const struct gp_layout *layout, int index)
{
	if (!index || !gp_instruction_is_call(at(layout, index - 1)) ||
	    !can_move(layout, index, false))
		return false;
	for (int next = index;
	     next < layout->count &&
	     at(layout, next)->address < at(layout, index)->address + GP_JUMP_BYTES;
	     next++)
		if (layout->steps[next].moved || gp_layout_is_redirected(layout, next))
			return true;
	return false;
}

/* A return address that is a door can get a probe at any time: see gp_emit_at_return(). */
static void make_doors_of_returns(struct gp_layout *layout, const GArray *addresses)
{
	g_autoptr(GArray) more = g_array_copy((GArray *)addresses);

	for (int i = 0; i < layout->count; i++)
		if (hems_in(layout, i))
			g_array_append_val(more, at(layout, i)->address);
	if (more->len > addresses->len && solve(layout, more))
		solve(layout, addresses);
}

const char *gp_layout_solve(struct gp_layout *layout, const GArray *addresses,
			    const struct gp_layout *before)
{
	const char *refusal = solve(layout, addresses);

	if (refusal && layout->start == layout->body->function->address &&
	    borrow_padding(layout, before))
		refusal = solve(layout, addresses);
	if (refusal)
		reset(layout);
	else
		make_doors_of_returns(layout, addresses);
	return refusal;
}
