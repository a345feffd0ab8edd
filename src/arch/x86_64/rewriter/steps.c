/* What is known of a function's instructions before any moves: the ways in, and the padding. */
#include "arch/x86_64/rewriter/steps.h"

#include "arch/x86_64/rewriter/go_code.h"
#include "arch/x86_64/rewriter/reach.h"
#include "base/array.h"
#include "symbols/go.h"

#include <gelf.h>

#define INT3 0xcc
#define REPEAT_PREFIX 0xf3 /* endbr64 counts as a nop, but marks a way in */
#define XBEGIN 0xc7
#define STACK_POINTER 7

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
		instruction->base == STACK_POINTER) ||
	       (instruction->flow == GP_FLOW_CALL && layout->is_go &&
		gp_go_call_keeps_frame_pointer(layout->object, instruction->target));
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
	const struct gp_go_function *go = gp_go_function_at(object, function->address);
	g_autofree bool *pinned = NULL;

	layout->is_go = gp_is_go_function(object, function);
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
		layout->steps[i].pinned = !i || pinned[i] ||
					  gp_instruction_is_call(at(layout, i - 1)) ||
					  (go && at(layout, i)->address == go->recovery);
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

		for (int j = step->target; closes_loop(layout, i) && j <= i; j++)
			layout->steps[j].in_loop = true;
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
