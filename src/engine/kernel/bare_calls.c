#include "engine/kernel/bare_calls.h"

#ifdef __x86_64__

#include "arch/rewriter.h"
#include "arch/x86_64/registers.h"
#include "base/array.h"
#include "locate/body.h"
#include "symbols/decode.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#include <string.h>
#include <sys/syscall.h>

#define X86_LOAD_CONSTANT 0xb8	/* and the register's low three bits */
#define X86_CALL 0xe8		/* and with the low bit set, a jump */
#define X86_THROUGH_MEMORY 0xff /* starts such a call or jump */
#define FIELD_BYTES 4

static const long numbers[] = { SYS_madvise,	   SYS_mmap,	     SYS_mremap,      SYS_mprotect,
				SYS_pkey_mprotect, GP_COMPUTED_CALL, GP_NO_MORE_CALLS };
static const enum hold holds[] = { HOLD_DISCARD, HOLD_MAP,     HOLD_MOVE,
				   HOLD_PROTECT, HOLD_PROTECT, HOLD_COMPUTED };

/* The five arguments that matter, and then the call's number. */
static const uint8_t kernel_registers[GP_ARGUMENTS] = { RDI, RSI, RDX, R10, R8, RAX };
static const uint8_t wrapper_registers[GP_ARGUMENTS] = { RSI, RDX, RCX, R8, R9, RDI };

static enum hold hold_for(long number)
{
	for (size_t i = 0; i < G_N_ELEMENTS(holds); i++)
		if (numbers[i] == number)
			return holds[i];
	return HOLD_NONE;
}

static struct hold_point point_at(uint64_t address, enum hold hold, const uint8_t *registers)
{
	struct hold_point point = { hold, address };

	for (int i = 0; i < GP_ARGUMENTS; i++)
		point.arguments[i] = (struct gp_operand){ GP_OPERAND_REGISTER, registers[i] };
	return point;
}

static bool loads_constant(struct gp_object *object, const struct gp_instruction *instruction,
			   uint32_t *constant)
{
	const uint8_t *code = gp_object_bytes(object, instruction->address, instruction->length);
	bool is_extended = code[0] == 0x41;

	if (instruction->length != 1 + is_extended + sizeof(*constant) ||
	    (code[is_extended] & 0xf8) != X86_LOAD_CONSTANT)
		return false;
	memcpy(constant, code + 1 + is_extended, sizeof(*constant));
	return true;
}

static struct gp_operand loaded_by(const struct gp_instruction *load)
{
	struct gp_operand operand = { GP_OPERAND_MEMORY, load->base, .size = load->access_size,
				      .offset = load->displacement };

	if (load->pc_relative) {
		operand.reg = GP_REGISTER_SITE;
		operand.offset -= (int64_t)load->address;
	} else if (load->index != GP_NO_REGISTER) {
		operand.index = load->index;
		operand.scale = load->scale;
	}
	return operand;
}

/* Has an argument that `last` is about to set be read from where it comes from. */
static bool look_through(struct gp_object *object, const struct gp_instruction *last,
			 struct gp_operand *argument)
{
	uint32_t constant;

	if (!(last->writes & 1U << argument->reg))
		return true;
	if (last->operation == GP_OP_MOVE)
		argument->reg = last->source;
	else if (last->operation == GP_OP_LOAD &&
		 (last->pc_relative || last->base != GP_NO_REGISTER))
		*argument = loaded_by(last);
	else if (loads_constant(object, last, &constant))
		*argument = (struct gp_operand){ GP_OPERAND_CONSTANT, .offset = constant };
	else
		return false;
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

	if (!last || !last->probeable)
		return;
	point = point_at(last->address, hold_for(call->number), kernel_registers);
	for (int i = 0; i < GP_ARGUMENTS; i++)
		if (!look_through(object, last, &point.arguments[i]))
			return;
	g_array_append_val(points, point);
}

/* The ways to syscall(): itself or its PLT entry, or else 0; and the words that point to it. */
struct wrapper {
	uint64_t function;
	GArray *slots;
};

static void add_slot(void *slots, const struct gp_relocation *relocation)
{
	if (!g_strcmp0(relocation->symbol, "syscall"))
		gp_addresses_add(slots, relocation->address);
}

static struct wrapper find_wrapper(struct gp_object *object)
{
	struct wrapper wrapper = { 0, gp_addresses_new() };
	const struct gp_function *functions;
	uint64_t offset;
	size_t count;

	if (!gp_object_imports(object, "syscall")) {
		if (gp_object_find_function(object, "syscall", &offset))
			gp_object_address_of(object, offset, &wrapper.function);
		return wrapper;
	}
	functions = gp_object_functions(object, &count);
	for (size_t i = 0; i < count; i++)
		if (functions[i].is_stub && !g_strcmp0(functions[i].symbol, "syscall@plt"))
			wrapper.function = functions[i].address;
	gp_visit_relocations(object, add_slot, wrapper.slots);
	gp_addresses_sort(wrapper.slots);
	return wrapper;
}

/* The number that the straight way to a call of syscall() gives it; else GP_COMPUTED_CALL. */
static long number_passed(struct gp_object *object, const struct gp_body *body,
			  const struct gp_instruction *at)
{
	uint32_t number;

	while (at > body->instructions && gp_instruction_falls_through(--at) &&
	       !gp_instruction_is_call(at))
		if (at->writes & 1U << RDI)
			return loads_constant(object, at, &number) ? (long)number
								   : GP_COMPUTED_CALL;
	return GP_COMPUTED_CALL;
}

/* `field` is a displacement that leads to syscall(), if it ends a call or a jump. */
static void add_wrapper_call(struct gp_object *object, uint64_t field, GArray *points)
{
	struct gp_function *function = gp_function_at(object, field);
	g_autoptr(gp_body) body =
		function && !function->is_stub ? gp_body_new(object, function) : NULL;
	const struct gp_instruction *call = body ? gp_body_find(body, field) : NULL;
	struct hold_point point;

	if (!call || gp_instruction_end(call) != field + FIELD_BYTES || !call->probeable ||
	    (!gp_instruction_is_call(call) && gp_instruction_falls_through(call)))
		return;
	point = point_at(call->address, hold_for(number_passed(object, body, call)),
			 wrapper_registers);
	if (point.hold)
		g_array_append_val(points, point);
}

struct wrapper_search {
	struct gp_object *object;
	struct wrapper wrapper;
	GArray *points;
};

static void consider_call(void *context, uint64_t address, const uint8_t *at, size_t before)
{
	const struct wrapper_search *search = context;
	bool is_direct = *at != X86_THROUGH_MEMORY;
	unsigned opcode_bytes = is_direct ? 1 : 2;
	int32_t distance;
	uint64_t target;

	memcpy(&distance, at + opcode_bytes, sizeof(distance));
	target = address + opcode_bytes + FIELD_BYTES + distance;
	if (is_direct ? target == search->wrapper.function
		      : gp_addresses_contain(search->wrapper.slots, target))
		add_wrapper_call(search->object, address + opcode_bytes, search->points);
}

static void add_wrapper_calls(struct gp_object *object, GArray *points)
{
	static const struct gp_code_pattern direct = { { X86_CALL }, { 0xfe } };
	/* The second byte says that the word is addressed from %rip. */
	static const struct gp_code_pattern by_slot = { { X86_THROUGH_MEMORY, 0x05 },
							{ 0xff, 0xc7 } };
	struct wrapper_search search = { object, find_wrapper(object), points };

	if (search.wrapper.function)
		gp_search_code(object, &direct, consider_call, &search);
	if (search.wrapper.slots->len)
		gp_search_code(object, &by_slot, consider_call, &search);
	g_array_unref(search.wrapper.slots);
}

void kernel_find_bare_calls(struct gp_object *object, GArray *points)
{
	/* A static program's libc passes numbers in registers on its way to every read and lock. */
	bool holds_libc =
		!gp_object_dynamic(object)->needed || !gp_object_dynamic(object)->needed->len;
	g_autoptr(GArray) wrappers = g_array_copy(points);
	g_autoptr(GArray) calls = NULL;

	/* Go's runtime makes all its calls so, and never moves its code. */
	if (gp_object_isa(object) != &gp_isa_x86_64 || gp_object_is_go(object))
		return;
	calls = gp_rewriter.find_system_calls(object, numbers);
	GP_EACH(const struct gp_system_call, call, calls)
		if (!(holds_libc && gp_object_is_program(object) &&
		      call->number == GP_COMPUTED_CALL) &&
		    !has_point_in(wrappers, gp_function_at(object, call->address)))
			add_instruction(object, call, points);
	add_wrapper_calls(object, points);
}

#else

void kernel_find_bare_calls(struct gp_object *object, GArray *points)
{
}

#endif
