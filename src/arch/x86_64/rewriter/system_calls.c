/* Finding `syscall` instructions by the number that the code before them loads. */
#include "arch/x86_64/rewriter/system_calls.h"

#include "arch/x86_64/registers.h"
#include "base/array.h"
#include "locate/body.h"
#include "symbols/eh_frame.h"

#include <string.h>

static bool is_listed(const long *numbers, long number)
{
	while (*numbers != GP_NO_MORE_CALLS && *numbers != number)
		numbers++;
	return *numbers != GP_NO_MORE_CALLS;
}

/* The constant of a `mov $NUMBER, %eax` or `%rax` at `code`; else GP_COMPUTED_CALL. */
static long number_loaded(const uint8_t *code, size_t size)
{
	size_t opcode_bytes = code[0] == 0xb8 ? 1 : 3;
	uint32_t number;

	if (size < opcode_bytes + sizeof(number) ||
	    (opcode_bytes == 3 && memcmp(code, "\x48\xc7\xc0", opcode_bytes) != 0))
		return GP_COMPUTED_CALL;
	memcpy(&number, code + opcode_bytes, sizeof(number));
	return number;
}

/* The instruction that last wrote the number on the straight way to a call; or NULL. */
static const struct gp_instruction *find_load(const struct gp_body *body,
					      const struct gp_instruction *at)
{
	while (at > body->instructions && gp_instruction_falls_through(--at) &&
	       !gp_instruction_is_call(at) && at->operation != GP_OP_SYSCALL)
		if (at->writes & 1U << RAX)
			return at;
	return NULL;
}

/* Each rule for unwinding starts at an instruction, and is found with no list of functions. */
static bool is_inside_instruction(struct gp_object *object, uint64_t address)
{
	g_autofree Dwarf_Frame *frame = gp_object_frame_at(object, address);
	struct gp_instruction decoded;
	bool is_signal_frame = false;
	Dwarf_Addr at = address;

	/* The rules of a signal frame start a byte early. */
	if (!frame || dwarf_frame_info(frame, &at, NULL, &is_signal_frame) < 0 || is_signal_frame)
		return false;
	while (at < address && gp_object_decode(object, at, &decoded))
		at += decoded.length;
	return at > address;
}

/* The two bytes may be part of other instructions. Then the number is GP_NO_MORE_CALLS. */
static struct gp_system_call examine(struct gp_object *object, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);
	g_autoptr(gp_body) body = function ? gp_body_new(object, function) : NULL;
	const struct gp_instruction *call = body ? gp_body_find(body, address) : NULL, *load;
	struct gp_system_call found = { GP_COMPUTED_CALL, address };

	if (!call)
		return (struct gp_system_call){ GP_POSSIBLE_CALL, address };
	if (call->address != address || call->operation != GP_OP_SYSCALL)
		return (struct gp_system_call){ GP_NO_MORE_CALLS };
	load = find_load(body, call);
	if (!load)
		return found;
	found.number =
		number_loaded(gp_object_bytes(object, load->address, load->length), load->length);
	found.loaded_at = load->address;
	if (gp_body_entered_within(object, body, gp_instruction_end(load),
				   gp_instruction_end(call) + 1) == GP_NO)
		found.after = gp_instruction_end(call);
	return found;
}

/* libc has hundreds of calls, and this spares decoding nearly all of them. */
static bool may_be_wanted(const long *numbers, const uint8_t *first, const uint8_t *call)
{
	for (const uint8_t *load = first; load < call; load++)
		if (is_listed(numbers, number_loaded(load, call - load)))
			return true;
	return false;
}

struct search {
	struct gp_object *object;
	const long *numbers;
	GArray *calls;
};

static void add_if_wanted(void *context, uint64_t address, const uint8_t *at, size_t before)
{
	const struct search *search = context;
	struct gp_system_call call = { GP_NO_MORE_CALLS };

	if (may_be_wanted(search->numbers, at - before, at) &&
	    gp_may_start_instruction(at, before) && !is_inside_instruction(search->object, address))
		call = examine(search->object, address);
	if (is_listed(search->numbers, call.number))
		g_array_append_val(search->calls, call);
}

GArray *gp_find_system_calls(struct gp_object *object, const long *numbers)
{
	static const struct gp_code_pattern syscall = { { 0x0f, 0x05 }, { 0xff, 0xff } };
	struct search search = { object, numbers, GP_ARRAY_OF(struct gp_system_call) };

	gp_search_code(object, &syscall, add_if_wanted, &search);
	return search.calls;
}
