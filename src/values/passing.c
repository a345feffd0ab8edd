/*
 * The calling conventions of x86-64 and arm64, as far as they can be followed from types alone.
 * Rust's is not fixed, so of its structures only those that every version passes alike are known.
 */
#include "values/location.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "locate/abi.h"
#include "values/declarations.h"
#include "values/sequence.h"

#include <dwarf.h>

enum {
	WORD = 8,
	MOST_IN_REGISTERS = 2 * WORD,
	FLOAT_ARGUMENTS = 8,
	MOST_VISITS = 1024,
	X86_RDX = 1,
	X86_RBX = 3,
};

/* How one type is passed. */
struct passing {
	bool unknown, by_address, on_stack;
	unsigned words;
	bool has_integer[2], has_float[2]; /* by word */
	unsigned visits;
};

/* What the parameters so far have taken. */
struct call {
	const struct gp_frame_view *frame;
	bool is_x86, is_rust;
	unsigned integers, floats;
	uint64_t stack_bytes;
};

/* NOLINTNEXTLINE(misc-no-recursion): `visits` bounds it */
static void classify_part(struct gp_data_type *type, uint64_t offset, struct passing *passing)
{
	bool is_small = offset < MOST_IN_REGISTERS;

	if (++passing->visits > MOST_VISITS) {
		passing->unknown = true;
	} else if (type->kind == GP_DATA_STRUCT) {
		passing->by_address |= gp_data_type_expand(type)->is_passed_by_address;
		passing->unknown |= !type->members || type->variants;
		if (type->members && !passing->by_address)
			GP_EACH(const struct gp_member, member, type->members)
				classify_part(member->type,
					      offset + (member->bit_size
								? member->bit_offset / 64 * 8
								: member->bit_offset / 8),
					      passing);
	} else if (type->kind == GP_DATA_ARRAY) {
		uint64_t stride = MAX(gp_data_type_expand(type)->target->size, 1);

		for (uint64_t at = 0; at < MIN(type->size, MOST_IN_REGISTERS); at += stride)
			classify_part(type->target, offset + at, passing);
	} else if (type->kind == GP_DATA_VOID || offset % type->size) {
		passing->unknown = true;
	} else if (is_small) {
		(type->kind == GP_DATA_FLOAT ? passing->has_float
					     : passing->has_integer)[offset / WORD] = true;
	}
}

static struct passing classify(const struct call *call, struct gp_data_type *type)
{
	bool is_aggregate = type->kind == GP_DATA_STRUCT || type->kind == GP_DATA_ARRAY;
	bool is_large = gp_data_type_expand(type)->size > MOST_IN_REGISTERS;
	struct passing passing = { .words = (type->size + WORD - 1) / WORD };

	if (call->is_rust && is_aggregate && (is_large || !type->size))
		return (struct passing){ .by_address = is_large };
	classify_part(type, 0, &passing);
	if (passing.by_address)
		return (struct passing){ .by_address = true };
	/* arm64 gives each member of a structure of floats a register of its own. */
	passing.unknown |= !call->is_x86 && is_aggregate && passing.has_float[0];
	passing.unknown |= call->is_rust && is_aggregate && !gp_data_type_is_named(type, "&");
	passing.on_stack = is_large && call->is_x86;
	passing.by_address = is_large && !call->is_x86;
	for (unsigned i = 0; i < passing.words && !is_large; i++) {
		passing.has_integer[i] |= is_aggregate && !call->is_x86;
		passing.unknown |= !passing.has_integer[i] && !passing.has_float[i];
	}
	return passing;
}

static const struct gp_formula *in_register(const struct call *call, unsigned reg, uint64_t offset)
{
	return gp_formula_leaf(call->frame->pool, GP_STEP_REGISTER, reg, offset);
}

/* Takes the next registers, or the next place on the stack. False where that is not known. */
static bool take(struct call *call, struct gp_data_type *type, struct gp_datum *out)
{
	const struct gp_isa *isa = gp_object_isa(call->frame->object);
	struct passing passing = classify(call, type);
	unsigned integers;

	if (passing.by_address && !passing.unknown)
		passing =
			(struct passing){ .by_address = true, .words = 1, .has_integer = { true } };
	integers = passing.has_integer[0] + passing.has_integer[1];
	*out = (struct gp_datum){ passing.by_address ? gp_pointer_type(type) : type };
	if (passing.unknown)
		return false;
	if (passing.on_stack || call->integers + integers > (call->is_x86 ? 6U : 8U) ||
	    call->floats + passing.words - integers > FLOAT_ARGUMENTS) {
		/* These may split a pair, leave a register unused, or align the stack further. */
		if ((passing.words > 1 && (call->is_rust || !call->is_x86)) ||
		    (type->object && gp_die_number(&type->die, DW_AT_alignment) > WORD))
			return false;
		*out = gp_datum_at(out->type, in_register(call, isa->stack_pointer,
							  isa->pushed_by_call + call->stack_bytes));
		call->stack_bytes += (uint64_t)passing.words * WORD;
		passing.words = 0;
	}
	for (unsigned i = 0; i < passing.words; i++) {
		unsigned reg = GP_FIRST_FLOAT_REGISTER + call->floats;

		if (passing.has_integer[i])
			reg = call->is_x86 ? isa->arguments[call->integers] : call->integers;
		++*(passing.has_integer[i] ? &call->integers : &call->floats);
		out->pieces[out->n_pieces++] = (struct gp_piece){ WORD, in_register(call, reg, 0) };
	}
	if (passing.by_address) {
		g_autoptr(gp_error) error =
			gp_datum_index(out, gp_formula_constant(call->frame->pool, 0));

		return !error;
	}
	return true;
}

static struct call start_call(const struct gp_frame_view *frame)
{
	Dwarf_Die function = gp_die_origin(frame->function), unit;

	return (struct call){ frame, gp_object_isa(frame->object) == &gp_isa_x86_64,
			      dwarf_diecu(&function, &unit, NULL, NULL) &&
				      dwarf_srclang(&unit) == DW_LANG_Rust };
}

/* Only without optimisation does each parameter have one place, in the frame. */
static bool is_unoptimised(Dwarf_Die function)
{
	GP_EACH_CHILD(child, &function) {
		Dwarf_Attribute attribute;
		Dwarf_Op *operations;
		size_t count;

		if (dwarf_tag(&child) == DW_TAG_formal_parameter &&
		    (dwarf_getlocation(gp_location_attribute(&child, DW_AT_location, &attribute),
				       &operations, &count) ||
		     !count || operations->atom != DW_OP_fbreg))
			return false;
	}
	return true;
}

static bool keeps_convention(const struct gp_frame_view *frame)
{
	const struct gp_function *function = gp_function_at(frame->object, frame->address);
	Dwarf_Die die = frame->function;

	if (!function || gp_die_number(&die, DW_AT_calling_convention) > DW_CC_normal)
		return false;
	return !gp_may_ignore_abi(frame->object, function) || is_unoptimised(die) ||
	       gp_keeps_abi_in_fact(frame->object, function);
}

enum progress {
	GOING_ON,
	FOUND,
	LOST
};

/* NOLINTNEXTLINE(misc-no-recursion): a pack is entered only from the function */
static enum progress take_until(struct call *call, Dwarf_Die *parent, const void *wanted,
				struct gp_datum *out)
{
	enum progress progress = GOING_ON;

	GP_EACH_CHILD(child, parent) {
		if (dwarf_tag(&child) == DW_TAG_GNU_formal_parameter_pack &&
		    dwarf_tag(parent) == DW_TAG_subprogram)
			progress = take_until(call, &child, wanted, out);
		/* GCC lists a flag of constructors and destructors that is never passed. */
		else if (dwarf_tag(&child) != DW_TAG_formal_parameter ||
			 !g_strcmp0(dwarf_diename(&child), "__in_chrg"))
			continue;
		else if (!g_strcmp0(dwarf_diename(&child), "__vtt_parm") ||
			 !take(call,
			       gp_dwarf_type_of(call->frame->types, call->frame->object, &child),
			       out))
			progress = LOST;
		else if (child.addr == wanted)
			progress = FOUND;
		if (progress != GOING_ON)
			break;
	}
	return progress;
}

bool gp_passed_parameter(const struct gp_frame_view *frame, Dwarf_Die *parameter,
			 struct gp_datum *out)
{
	Dwarf_Die function = gp_die_origin(frame->function);
	struct gp_data_type *result = gp_dwarf_type_of(frame->types, frame->object, &function);
	struct call call = start_call(frame);

	/* On x86-64 a result that is not in registers takes the first one for its address. */
	if (call.is_x86 && (result->kind == GP_DATA_STRUCT || result->kind == GP_DATA_ARRAY)) {
		struct passing passing = classify(&call, result);

		call.integers = passing.by_address || passing.on_stack;
		if (passing.unknown && !call.integers && result->size > WORD)
			return false;
	}
	return keeps_convention(frame) &&
	       take_until(&call, &function, gp_die_origin(*parameter).addr, out) == FOUND;
}

bool gp_passed_result(const struct gp_frame_view *frame, struct gp_data_type *type,
		      struct gp_datum *out)
{
	const struct gp_formula *first = gp_formula_leaf(frame->pool, GP_STEP_RESULT, 0, 0);
	struct call call = start_call(frame);
	struct passing passing = classify(&call, type);
	unsigned second = call.is_x86 && frame->is_go ? X86_RBX : X86_RDX;

	*out = (struct gp_datum){ type };
	if (passing.by_address || passing.on_stack) {
		*out = gp_datum_at(type, first);
		return call.is_x86 && !call.is_rust && !frame->is_go;
	}
	/* Go gives each field a register, and an optimiser may drop the fields that go unused. */
	if (passing.unknown ||
	    (type->kind >= GP_DATA_ARRAY && frame->is_go && g_strcmp0(type->name, "string")) ||
	    (!gp_data_type_is_integral(type) && !frame->is_go && type->kind != GP_DATA_FLOAT &&
	     !keeps_convention(frame)))
		return false;
	for (unsigned i = 0; i < passing.words; i++) {
		const struct gp_formula *word = first;

		if (!passing.has_integer[i])
			word = in_register(&call, GP_FIRST_FLOAT_REGISTER + call.floats++, 0);
		else if (call.integers++)
			word = in_register(&call, second, 0);
		out->pieces[out->n_pieces++] = (struct gp_piece){ WORD, word };
	}
	return true;
}
