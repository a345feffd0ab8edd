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

#include "arch/x86_64/rewriter/go_code.h"
#include "arch/x86_64/rewriter/reach.h"

#include <string.h>

#define SHORT_REACH 127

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
	/* Go could preempt a goroutine at an island, and take it for the code that was there. */
	if (room >= GP_SHORT_JUMP_BYTES && step->island_state == GP_ISLAND_UNTRIED &&
	    !layout->is_go) {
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
static bool dig_island(struct gp_layout *layout, int door, bool even_in_a_loop)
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
		    (!even_in_a_loop &&
		     (layout->steps[first].in_loop || layout->steps[last].in_loop)) ||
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
		step->island_state =
			step->island_state == GP_ISLAND_WANTED && (dig_island(layout, i, false) ||
								   dig_island(layout, i, true))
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
	int last;

	for (uint64_t back = 1; !previous && back <= MOST_PADDING; back++)
		previous = gp_function_at(layout->object, address - back);
	if (!previous || !layout->count)
		return false;
	if (!before || before->body->function != previous)
		before = unprobed = gp_layout_new_beside(layout->object, previous, layout->earlier);
	if (!before->count || before->end != address)
		return false;
	/* A symbol with no size reaches up to the next, so its padding counts as part of it. */
	for (last = before->count - 1; before->steps[last].dead; last--)
		;
	unused = gp_instruction_end(at(before, last));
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
static void add_hemmed_returns(const struct gp_layout *layout, GArray *addresses)
{
	for (int i = 0; i < layout->count; i++)
		if (hems_in(layout, i))
			g_array_append_val(addresses, at(layout, i)->address);
}

/* A tight loop that is only partly moved would take two more jumps on each pass. */
static void add_split_loops(const struct gp_layout *layout, GArray *addresses)
{
	for (int last = 0; last < layout->count; last++) {
		int first = layout->steps[last].target, moved = 0, movable = 0, dead = 0;

		if (!closes_loop(layout, last))
			continue;
		for (int i = first; i <= last; i++) {
			moved += layout->steps[i].moved;
			dead += layout->steps[i].dead;
			movable += can_move(layout, i, false);
		}
		if (!moved || !movable || moved + dead + movable <= last - first)
			continue;
		for (int i = first; i <= last; i++)
			if (!layout->steps[i].dead)
				g_array_append_val(addresses, at(layout, i)->address);
	}
}

/* Moves more than a solution needs, where that is of use and there is room for it too. */
static void improve(struct gp_layout *layout, const GArray *needed)
{
	static void (*const wishes[])(const struct gp_layout *, GArray *) = { add_split_loops,
									      add_hemmed_returns };
	g_autoptr(GArray) addresses = g_array_copy((GArray *)needed);

	for (size_t i = 0; i < G_N_ELEMENTS(wishes); i++) {
		unsigned count = addresses->len;

		wishes[i](layout, addresses);
		if (addresses->len > count && solve(layout, addresses))
			solve(layout, g_array_set_size(addresses, count));
	}
}

const char *gp_layout_solve(struct gp_layout *layout, const GArray *addresses,
			    const struct gp_layout *before)
{
	const char *refusal = layout->is_go && addresses->len
				      ? gp_go_refusal(layout->object, layout->body->function)
				      : NULL;

	if (refusal)
		return refusal;
	refusal = solve(layout, addresses);
	if (refusal && layout->start == layout->body->function->address &&
	    borrow_padding(layout, before))
		refusal = solve(layout, addresses);
	if (refusal)
		reset(layout);
	else
		improve(layout, addresses);
	return refusal;
}
