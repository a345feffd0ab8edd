/* Copies of moved instructions that do what the originals did, with the probes between them. */
#include "arch/x86_64/rewriter/emit.h"

#include "arch/x86_64/rewriter/go_code.h"
#include "arch/x86_64/rewriter/reach.h"
#include "base/array.h"
#include "locate/site.h"
#include "symbols/eh_frame.h"
#include "symbols/go.h"

#include <Zydis/Zydis.h>
#include <string.h>

#define JMP 0xe9
#define JMP_SHORT 0xeb
#define INT3 0xcc
#define CALL_TO_JUMP 0x30 /* in ModRM: /2 and /4 */
#define FIELD_BYTES 4
#define ALIGNMENT 16

/* A displacement to a copy that may not have been written yet. */
struct forward {
	uint32_t field;
	int target;
};

struct emitter {
	struct gp_machine_code *code;
	struct gp_object *object;
	const struct gp_layout *layout;
	uint32_t *copies; /* where each moved instruction's probes start */
	GArray *forwards;
};

#define PUT(emitter, ...)                                                                          \
	g_byte_array_append((emitter)->code->bytes, (const uint8_t[]){ __VA_ARGS__ },              \
			    sizeof((const uint8_t[]){ __VA_ARGS__ }))

static uint32_t here(const struct emitter *emitter)
{
	return emitter->code->bytes->len;
}

static void put_field(struct emitter *emitter, uint32_t value)
{
	g_byte_array_append(emitter->code->bytes, (const uint8_t *)&value, sizeof(value));
}

static void set_field(struct emitter *emitter, uint32_t field, uint32_t value)
{
	memcpy(emitter->code->bytes->data + field, &value, sizeof(value));
}

/* Makes `field` the distance from the trampolines' byte `from` to an address of the object. */
static void aim_at_object(struct emitter *emitter, uint32_t field, uint32_t from, uint64_t address)
{
	set_field(emitter, field, address - from);
	g_array_append_val(emitter->code->fixups, field);
}

static void put_object_field(struct emitter *emitter, uint64_t address)
{
	put_field(emitter, 0);
	aim_at_object(emitter, here(emitter) - FIELD_BYTES, here(emitter), address);
}

static void put_call(struct emitter *emitter, const struct gp_call *call, enum gp_entry entry)
{
	PUT(emitter, 0x68); /* push $SITE */
	put_field(emitter, call->site);
	PUT(emitter, 0xff, 0x15); /* call *ENTRY(%rip) */
	put_field(emitter, entry * sizeof(uint64_t) - (here(emitter) + FIELD_BYTES));
	PUT(emitter, 0x0f, 0x1f, 0x80, 0, 0, 0, 0); /* nopl HOME(%rax) */
	aim_at_object(emitter, here(emitter) - FIELD_BYTES, here(emitter) - 7, call->address);
}

/* See the agent's go_entry.S. */
static void put_go_probe(struct emitter *emitter, const struct gp_call *call)
{
	struct gp_goroutine_slot slot = gp_goroutine_slot(emitter->object);

	PUT(emitter, 0x48, 0x8d, 0x64, 0x24, 0xf0); /* lea -16(%rsp), %rsp */
	PUT(emitter, 0x50);			    /* push %rax */
	if (slot.offset_at) {
		PUT(emitter, 0x48, 0x8b, 0x05); /* mov OFFSET_AT(%rip), %rax */
		put_object_field(emitter, slot.offset_at);
	} else {
		PUT(emitter, 0x48, 0xc7, 0xc0); /* mov $OFFSET, %rax */
		put_field(emitter, slot.offset);
	}
	put_call(emitter, call, GP_ENTRY_GO);
	PUT(emitter, 0x48, 0x8b, 0x44, 0x24, 0x08); /* mov 8(%rsp), %rax */
	PUT(emitter, 0x48, 0x8d, 0x64, 0x24, 0x20); /* lea 32(%rsp), %rsp */
}

/* See the agent's entry.S. */
static void put_probe(struct emitter *emitter, const struct gp_call *call)
{
	if (gp_go_function_at(emitter->object, call->address)) {
		put_go_probe(emitter, call);
		return;
	}
	PUT(emitter, 0x48, 0x8d, 0x64, 0x24, 0x80); /* lea -128(%rsp), %rsp */
	put_call(emitter, call, call->entry);
	PUT(emitter, 0x48, 0x8d, 0xa4, 0x24, 0x88, 0, 0, 0); /* lea 136(%rsp), %rsp */
}

static void put_destination(struct emitter *emitter, int index)
{
	const struct gp_layout *layout = emitter->layout;
	struct forward forward = { here(emitter), layout->steps[index].target };

	if (forward.target < 0 || !layout->steps[forward.target].moved) {
		put_object_field(emitter, layout->body->instructions[index].target);
		return;
	}
	g_array_append_val(emitter->forwards, forward);
	put_field(emitter, 0);
}

static void put_branch(struct emitter *emitter, const ZydisDecodedInstruction *raw,
		       const uint8_t *bytes)
{
	/* jrcxz and the loops have no long form: they hop to a long jump. */
	if (raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && (raw->opcode & 0xfc) == 0xe0) {
		g_byte_array_append(emitter->code->bytes, bytes, raw->length - 1);
		PUT(emitter, GP_SHORT_JUMP_BYTES, JMP_SHORT, GP_JUMP_BYTES, JMP);
	} else {
		PUT(emitter, 0x0f, 0x80 | (raw->opcode & 0xf));
	}
}

static void push_return_address(struct emitter *emitter, uint64_t address)
{
	PUT(emitter, 0x50, 0x50);	/* push %rax; push %rax */
	PUT(emitter, 0x48, 0x8d, 0x05); /* lea ADDRESS(%rip), %rax */
	put_object_field(emitter, address);
	PUT(emitter, 0x48, 0x89, 0x44, 0x24, 0x08); /* mov %rax, 8(%rsp) */
	PUT(emitter, 0x58);			    /* pop %rax */
}

static void put_copy(struct emitter *emitter, const struct gp_instruction *instruction,
		     const ZydisDecodedInstruction *raw, const uint8_t *bytes)
{
	uint32_t start = here(emitter);

	g_byte_array_append(emitter->code->bytes, bytes, raw->length);
	if ((raw->attributes & ZYDIS_ATTRIB_HAS_MODRM) && raw->raw.modrm.mod == 0 &&
	    raw->raw.modrm.rm == 5 && raw->raw.disp.size == 32)
		aim_at_object(emitter, start + raw->raw.disp.offset, here(emitter),
			      gp_instruction_end(instruction) + raw->raw.disp.value);
	/* An indirect call and an indirect jump differ in these bits alone. */
	if (instruction->flow == GP_FLOW_CALL_INDIRECT)
		emitter->code->bytes->data[start + raw->raw.modrm.offset] ^= CALL_TO_JUMP;
}

static void put_instruction(struct emitter *emitter, int index)
{
	const struct gp_instruction *instruction = &emitter->layout->body->instructions[index];
	const uint8_t *bytes =
		gp_object_bytes(emitter->object, instruction->address, instruction->length);
	struct gp_moved moved = { instruction->address, emitter->copies[index], here(emitter),
				  instruction->length };
	ZydisDecodedInstruction raw;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, instruction->length, &raw);
	if (gp_instruction_is_call(instruction))
		push_return_address(emitter, gp_instruction_end(instruction));
	moved.pushed_at = here(emitter) - moved.copy;
	if (instruction->flow == GP_FLOW_BRANCH) {
		put_branch(emitter, &raw, bytes);
		put_destination(emitter, index);
	} else if (instruction->flow == GP_FLOW_JUMP || instruction->flow == GP_FLOW_CALL) {
		PUT(emitter, JMP);
		put_destination(emitter, index);
	} else {
		put_copy(emitter, instruction, &raw, bytes);
	}
	moved.copy_length = here(emitter) - moved.copy;
	g_array_append_val(emitter->code->moved, moved);
}

static void put_copies(struct emitter *emitter, const GArray *calls)
{
	const struct gp_layout *layout = emitter->layout;
	const struct gp_call *call = (const struct gp_call *)calls->data;
	const struct gp_call *end = call + calls->len;

	for (int i = 0; i < layout->count; i++) {
		const struct gp_instruction *instruction = &layout->body->instructions[i];

		if (!layout->steps[i].moved)
			continue;
		while (!(i && layout->steps[i - 1].moved) && here(emitter) % ALIGNMENT)
			PUT(emitter, INT3);
		emitter->copies[i] = here(emitter);
		for (; call < end && call->address <= instruction->address; call++)
			if (call->address == instruction->address)
				put_probe(emitter, call);
		put_instruction(emitter, i);
		if (gp_instruction_falls_through(instruction) &&
		    !gp_instruction_is_call(instruction) &&
		    !(i + 1 < layout->count && layout->steps[i + 1].moved)) {
			PUT(emitter, JMP);
			put_object_field(emitter, gp_instruction_end(instruction));
		}
	}
	for (unsigned i = 0; i < emitter->forwards->len; i++) {
		const struct forward *forward =
			&g_array_index(emitter->forwards, struct forward, i);

		set_field(emitter, forward->field,
			  emitter->copies[forward->target] - (forward->field + FIELD_BYTES));
	}
}

static void add_patch(struct emitter *emitter, struct gp_patch patch, uint32_t copy)
{
	uint32_t distance = copy - (patch.address + patch.length);

	memcpy(patch.before, gp_object_bytes(emitter->object, patch.address, patch.length),
	       patch.length);
	if (patch.field != GP_NO_FIELD)
		memcpy(patch.after + patch.field, &distance, sizeof(distance));
	g_array_append_val(emitter->code->patches, patch);
}

static void patch_door(struct emitter *emitter, int index)
{
	uint64_t address = emitter->layout->body->instructions[index].address;
	uint64_t island = emitter->layout->steps[index].island;
	struct gp_patch hop = { address, GP_SHORT_JUMP_BYTES, GP_NO_FIELD,
				.after = { JMP_SHORT, island - address - GP_SHORT_JUMP_BYTES } };
	struct gp_patch jump = { island ? island : address, GP_JUMP_BYTES, 1, .after = { JMP } };

	if (island)
		add_patch(emitter, hop, 0);
	add_patch(emitter, jump, emitter->copies[index]);
}

void gp_layout_emit(struct gp_machine_code *code, const struct gp_layout *layout,
		    const GArray *calls)
{
	g_autofree uint32_t *copies = g_new0(uint32_t, layout->count);
	g_autoptr(GArray) forwards = g_array_new(FALSE, FALSE, sizeof(struct forward));
	struct emitter emitter = { code, layout->object, layout, copies, forwards };

	put_copies(&emitter, calls);
	for (int i = 0; i < layout->count; i++) {
		const struct gp_instruction *instruction = &layout->body->instructions[i];
		const struct gp_step *step = &layout->steps[i];
		struct gp_patch aim = { gp_instruction_end(instruction) - FIELD_BYTES,
					FIELD_BYTES };

		if (gp_layout_is_door(layout, i))
			patch_door(&emitter, i);
		else if (gp_layout_is_redirected(layout, i))
			add_patch(&emitter, aim, copies[step->target]);
	}
}

/* Where the long jump of the door at `address` is, or 0 if there is no door. */
static uint64_t jump_of_door(const struct gp_machine_code *code, uint64_t address)
{
	GP_EACH(const struct gp_patch, patch, code->patches) {
		if (patch->address == address && patch->length == GP_SHORT_JUMP_BYTES)
			return address + GP_SHORT_JUMP_BYTES + (int8_t)patch->after[1];
		if (patch->address == address && patch->length == GP_JUMP_BYTES)
			return address;
	}
	return 0;
}

/* The door's jump is led through one more probe, and then on to where it went. */
static void put_before_door(struct emitter *emitter, struct gp_moved moved, uint64_t jump,
			    const struct gp_call *call)
{
	struct gp_moved hop = { moved.address, here(emitter), 0, moved.length, GP_JUMP_BYTES };

	put_probe(emitter, call);
	hop.copy = here(emitter);
	PUT(emitter, JMP);
	put_field(emitter, moved.probes - (here(emitter) + FIELD_BYTES));
	g_array_append_val(emitter->code->moved, hop);
	add_patch(emitter,
		  (struct gp_patch){ jump, GP_JUMP_BYTES, 1, .after = { JMP }, .replaces = true },
		  hop.probes);
}

/* Without unwinding rules, libc's restorer is known to an unwinder only by its bytes. */
static bool can_be_returned_to(const struct gp_layout *layout, uint64_t address)
{
	const struct gp_instruction *found = gp_body_find(layout->body, address);

	if (gp_is_signal_return(layout->object, address))
		return gp_frame_rule_at(layout->object, address).described;
	return found && found != layout->body->instructions && gp_instruction_is_call(found - 1);
}

uint64_t gp_emit_at_return(struct gp_machine_code *code, struct gp_object *object,
			   const struct gp_call *call)
{
	struct gp_function *function = gp_function_at(object, call->address);
	g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(struct gp_call));
	g_autoptr(gp_layout) layout = NULL;

	GP_EACH(const struct gp_moved, moved, code->moved) {
		uint64_t jump;

		if (moved->address != call->address)
			continue;
		jump = jump_of_door(code, call->address);
		if (jump)
			put_before_door(&(struct emitter){ code, object }, *moved, jump, call);
		return jump;
	}
	layout = function ? gp_layout_new_beside(object, function, code) : NULL;
	if (!layout || !can_be_returned_to(layout, call->address) ||
	    gp_layout_solve(layout, g_array_append_val(addresses, call->address), NULL))
		return 0;
	gp_layout_emit(code, layout, g_array_append_val(calls, *call));
	return jump_of_door(code, call->address);
}
