#include "engine/kernel/bare_calls.h"

#ifdef __x86_64__

#include "arch/rewriter.h"
#include "locate/body.h"

#include <string.h>
#include <sys/syscall.h>

#define X86_LOAD_CONSTANT 0xb8 /* and the register's low three bits */
#define X86_LOAD_EDI 0xbf
#define X86_CALL 0xe8
#define X86_CALL_BYTES 5
#define ARGUMENT_SETUP_BYTES 64

static const long numbers[] = { SYS_madvise, SYS_mmap, SYS_mremap, SYS_mprotect, GP_NO_MORE_CALLS };
static const enum hold holds[] = { HOLD_DISCARD, HOLD_MAP, HOLD_MOVE, HOLD_PROTECT };

/* By DWARF number: rdi, rsi, rdx, r10 and r8; and for syscall(), rsi, rdx, rcx, r8 and r9. */
#define ARGUMENTS 5
static const uint8_t kernel_registers[ARGUMENTS] = { 5, 4, 1, 10, 8 };
static const uint8_t wrapper_registers[ARGUMENTS] = { 4, 1, 2, 8, 9 };

static struct hold_point point_at(uint64_t address, enum hold hold, const uint8_t *registers)
{
	struct hold_point point = { hold, address };

	for (int i = 0; i < ARGUMENTS; i++)
		point.arguments[i] = (struct gp_operand){ GP_OPERAND_REGISTER, registers[i] };
	return point;
}

/* Has an argument that `last` is about to set be read from where it comes from. */
static bool look_through(struct gp_object *object, const struct gp_instruction *last,
			 struct gp_operand *argument)
{
	const uint8_t *code = gp_object_bytes(object, last->address, last->length);
	bool is_extended = code[0] == 0x41;
	uint32_t constant;

	if (!(last->writes & 1U << argument->reg))
		return true;
	if (last->operation == GP_OP_MOVE) {
		argument->reg = last->source;
		return true;
	}
	if (last->length != 1 + is_extended + sizeof(constant) ||
	    (code[is_extended] & 0xf8) != X86_LOAD_CONSTANT)
		return false;
	memcpy(&constant, code + 1 + is_extended, sizeof(constant));
	*argument = (struct gp_operand){ GP_OPERAND_CONSTANT, .offset = constant };
	return true;
}

static bool has_point_in(const GArray *points, const struct gp_function *function)
{
	GP_EACH(const struct hold_point, point, points)
		if (gp_function_holds(function, point->address))
			return true;
	return false;
}

/* A thread stops only after its probed instruction, so the probe goes on the one before the call.
 */
static void add_instruction(struct gp_object *object, const struct gp_system_call *call,
			    GArray *points)
{
	struct gp_function *function = gp_function_at(object, call->address);
	g_autoptr(gp_body) body = gp_body_new(object, function);
	const struct gp_instruction *last = gp_body_find(body, call->address - 1);
	struct hold_point point;
	size_t kind = 0;

	if (!last || !last->probeable)
		return;
	while (numbers[kind] != call->number)
		kind++;
	point = point_at(last->address, holds[kind], kernel_registers);
	for (int i = 0; i < ARGUMENTS; i++)
		if (!look_through(object, last, &point.arguments[i]))
			return;
	g_array_append_val(points, point);
}

/* The address of syscall(), or of its PLT entry; or 0. */
static uint64_t find_wrapper(struct gp_object *object)
{
	size_t count;
	const struct gp_function *functions = gp_object_functions(object, &count);

	for (size_t i = 0; i < count; i++)
		if (!g_strcmp0(functions[i].symbol,
			       functions[i].is_stub ? "syscall@plt" : "syscall"))
			return functions[i].address;
	return 0;
}

static bool starts_instruction(struct gp_object *object, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);
	g_autoptr(gp_body) body = function ? gp_body_new(object, function) : NULL;
	const struct gp_instruction *found = body ? gp_body_find(body, address) : NULL;

	return found && found->address == address;
}

/* The first call of, or jump to, `wrapper` soon after `offset` in a segment; or 0. */
static uint64_t call_after(const struct gp_segment *segment, const uint8_t *code, size_t offset,
			   uint64_t wrapper)
{
	for (size_t at = offset;
	     at < offset + ARGUMENT_SETUP_BYTES && at + X86_CALL_BYTES <= segment->size; at++) {
		int32_t distance;

		memcpy(&distance, code + at + 1, sizeof(distance));
		if ((code[at] & ~1) == X86_CALL &&
		    segment->address + at + X86_CALL_BYTES + distance == wrapper)
			return segment->address + at;
	}
	return 0;
}

static void add_wrapper_calls(struct gp_object *object, const struct gp_segment *segment,
			      uint64_t wrapper, GArray *points)
{
	const uint8_t *code = gp_object_bytes(object, segment->address, segment->size);

	for (size_t kind = 0; code && kind < G_N_ELEMENTS(holds); kind++) {
		const uint8_t load[] = { X86_LOAD_EDI, numbers[kind], 0, 0, 0 };

		for (const uint8_t *at = code;
		     (at = memmem(at, code + segment->size - at, load, sizeof(load))); at++) {
			struct hold_point point =
				point_at(call_after(segment, code, at - code, wrapper), holds[kind],
					 wrapper_registers);

			if (point.address &&
			    starts_instruction(object, segment->address + (at - code)) &&
			    starts_instruction(object, point.address))
				g_array_append_val(points, point);
		}
	}
}

void kernel_find_bare_calls(struct gp_object *object, GArray *points)
{
	g_autoptr(GArray) wrappers = g_array_copy(points);
	g_autoptr(GArray) calls = NULL;
	uint64_t wrapper;

	/* Go's runtime makes all its calls so, and never moves its code. */
	if (gp_object_isa(object) != &gp_isa_x86_64 || gp_object_is_go(object))
		return;
	calls = gp_rewriter.find_system_calls(object, numbers);
	GP_EACH(const struct gp_system_call, call, calls)
		if (!has_point_in(wrappers, gp_function_at(object, call->address)))
			add_instruction(object, call, points);
	wrapper = find_wrapper(object);
	GP_EACH(const struct gp_segment, segment, gp_object_segments(object))
		if (wrapper && segment->executable)
			add_wrapper_calls(object, segment, wrapper, points);
}

#else

void kernel_find_bare_calls(struct gp_object *object, GArray *points)
{
}

#endif
