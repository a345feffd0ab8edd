/*
 * DWARF's location expressions, run on formulas instead of numbers.
 *
 * A compiler that gives a parameter one place for its whole function means the place that the
 * prologue copies it to. At the entry nothing is there yet, so such a location is *premature*, and
 * the calling convention is asked instead.
 */
#include "values/location.h"

#include "arch/instruction.h"
#include "gate/operand.h"
#include "symbols/eh_frame.h"
#include "values/declarations.h"
#include "values/homes.h"

#include <dwarf.h>
#include <string.h>

enum {
	DEEPEST_STACK = 16,
	X86_XMM0 = 17,
	ARM64_V0 = 64,
	REGISTER_ARGUMENTS = 8, /* at most, of each kind */
};

struct reader {
	const struct gp_frame_view *frame;
	Dwarf_Attribute attribute;
	bool is_listed; /* the location holds for some addresses only */
	bool is_premature;
	const char *reason; /* why it cannot be read; NULL where it is optimised out */
	const struct gp_formula *stack[DEEPEST_STACK];
	unsigned depth;
	bool is_value; /* the top is the variable's value, not its address */
};

const struct gp_formula *gp_frame_address(const struct gp_frame_view *frame, uint64_t address)
{
	if (frame->bias)
		return gp_formula_with(GP_STEP_ADD, frame->bias, address);
	if (gp_object_is_fixed(frame->object))
		return gp_formula_constant(frame->pool, address);
	return frame->site ? gp_formula_leaf(frame->pool, GP_STEP_REGISTER, GP_REGISTER_SITE,
					     address - frame->site)
			   : NULL;
}

static bool push(struct reader *reader, const struct gp_formula *formula)
{
	if (!formula || reader->depth == DEEPEST_STACK)
		return false;
	reader->stack[reader->depth++] = formula;
	return true;
}

static bool push_constant(struct reader *reader, uint64_t number)
{
	return push(reader, gp_formula_constant(reader->frame->pool, number));
}

static bool push_register(struct reader *reader, uint64_t number, uint64_t offset)
{
	const struct gp_isa *isa = gp_object_isa(reader->frame->object);
	bool is_x86 = isa == &gp_isa_x86_64;
	uint64_t floating = number - (is_x86 ? X86_XMM0 : ARM64_V0);
	bool is_argument = is_x86 ? memchr(isa->arguments, (int)number, GP_ARGUMENTS) != NULL
				  : number < REGISTER_ARGUMENTS;

	if (floating < GP_FLOAT_REGISTERS) {
		number = GP_FIRST_FLOAT_REGISTER + floating;
		is_argument = floating < REGISTER_ARGUMENTS;
	} else if (number >= isa->registers) {
		reader->reason = "is in a register that cannot be read";
		return false;
	}
	reader->is_premature |= !is_argument && !reader->is_listed;
	return reader->frame->site &&
	       push(reader, gp_formula_leaf(reader->frame->pool, GP_STEP_REGISTER, number, offset));
}

static bool push_cfa(struct reader *reader, uint64_t offset)
{
	const struct gp_frame_view *frame = reader->frame;
	int64_t distance;
	uint8_t reg;

	reader->is_premature |= (int64_t)offset < 0;
	return frame->site && gp_object_cfa(frame->object, frame->address, &reg, &distance) &&
	       push(reader, gp_formula_leaf(frame->pool, GP_STEP_REGISTER, reg, distance + offset));
}

static bool push_frame_base(struct reader *reader, uint64_t offset)
{
	Dwarf_Die function = reader->frame->function;
	Dwarf_Attribute attribute;
	Dwarf_Op *base;
	size_t count;

	if (!function.addr ||
	    dwarf_getlocation_addr(gp_location_attribute(&function, DW_AT_frame_base, &attribute),
				   reader->frame->address, &base, &count, 1) != 1 ||
	    count != 1)
		return false;
	if (base->atom == DW_OP_call_frame_cfa)
		return push_cfa(reader, offset);
	reader->is_premature = true;
	if (base->atom >= DW_OP_breg0 && base->atom <= DW_OP_breg31)
		return push_register(reader, base->atom - DW_OP_breg0, base->number + offset);
	return base->atom >= DW_OP_reg0 && base->atom <= DW_OP_reg31 &&
	       push_register(reader, base->atom - DW_OP_reg0, offset);
}

static bool push_address(struct reader *reader, const Dwarf_Op *operation)
{
	Dwarf_Addr address = operation->number;
	Dwarf_Attribute indexed;

	if (operation->atom != DW_OP_addr &&
	    (dwarf_getlocation_attr(&reader->attribute, operation, &indexed) ||
	     dwarf_formaddr(&indexed, &address)))
		return false;
	if (!gp_frame_address(reader->frame, address))
		reader->reason = "is a global, which cannot be found from this point";
	/* The linker gives address 0 to a variable that it has dropped. */
	return address && push(reader, gp_frame_address(reader->frame, address));
}

/* What a register held at the function's entry is known only there. */
static bool push_entry_value(struct reader *reader, const Dwarf_Op *operation)
{
	Dwarf_Attribute inner;
	Dwarf_Op *reg;
	size_t count;

	return reader->frame->at_entry &&
	       !dwarf_getlocation_attr(&reader->attribute, operation, &inner) &&
	       !dwarf_getlocation(&inner, &reg, &count) && count == 1 && reg->atom >= DW_OP_reg0 &&
	       reg->atom <= DW_OP_reg31 && push_register(reader, reg->atom - DW_OP_reg0, 0);
}

static bool push_block(struct reader *reader, const Dwarf_Block *block)
{
	uint64_t word = 0;

	reader->is_value = true;
	memcpy(&word, block->data, MIN(block->length, sizeof(word)));
	return block->length <= sizeof(word) && push_constant(reader, word);
}

static bool convert(struct reader *reader, const Dwarf_Op *operation, const struct gp_formula *top)
{
	const struct gp_data_type *type;
	Dwarf_Die die;

	if (!operation->number)
		return push(reader, top);
	if (dwarf_getlocation_die(&reader->attribute, operation, &die))
		return false;
	type = gp_dwarf_type(reader->frame->types, reader->frame->object, die);
	return gp_data_type_is_integral(type) &&
	       push(reader, gp_formula_bits(top, 0, 8 * type->size, type->is_signed));
}

static bool combine(struct reader *reader, unsigned atom, const struct gp_formula *left,
		    const struct gp_formula *right)
{
	static const struct {
		uint8_t atom, op;
	} operators[] = {
		{ DW_OP_plus, GP_STEP_ADD },	    { DW_OP_mul, GP_STEP_MULTIPLY },
		{ DW_OP_and, GP_STEP_AND },	    { DW_OP_or, GP_STEP_OR },
		{ DW_OP_xor, GP_STEP_XOR },	    { DW_OP_shl, GP_STEP_SHIFT_LEFT },
		{ DW_OP_shr, GP_STEP_SHIFT_RIGHT }, { DW_OP_shra, GP_STEP_SHIFT_RIGHT },
	};

	if (atom == DW_OP_minus)
		return push(reader, gp_formula_subtract(left, right));
	if (atom == DW_OP_swap)
		return push(reader, right) && push(reader, left);
	if (atom == DW_OP_over)
		return push(reader, left) && push(reader, right) && push(reader, left);
	for (size_t i = 0; i < G_N_ELEMENTS(operators); i++) {
		struct gp_step step = { operators[i].op, .is_signed = atom == DW_OP_shra };

		if (operators[i].atom == atom)
			return push(reader, gp_formula_of(step, left, right));
	}
	return false;
}

/* An operation that takes its operands from the stack. */
static bool transform(struct reader *reader, const Dwarf_Op *operation)
{
	const struct gp_formula *top;

	if (!reader->depth)
		return false;
	top = reader->stack[--reader->depth];
	switch (operation->atom) {
	case DW_OP_drop:
		return true;
	case DW_OP_dup:
		push(reader, top);
		return push(reader, top);
	case DW_OP_deref:
		return push(reader, gp_formula_load(top, sizeof(uint64_t), false));
	case DW_OP_deref_size:
		return operation->number - 1 < sizeof(uint64_t) &&
		       push(reader, gp_formula_load(top, operation->number, false));
	case DW_OP_plus_uconst:
		return push(reader, gp_formula_with(GP_STEP_ADD, top, operation->number));
	case DW_OP_neg:
		return push(reader, gp_formula_with(GP_STEP_MULTIPLY, top, UINT64_MAX));
	case DW_OP_not:
		return push(reader, gp_formula_with(GP_STEP_XOR, top, UINT64_MAX));
	case DW_OP_convert:
	case DW_OP_GNU_convert:
		return convert(reader, operation, top);
	case DW_OP_form_tls_address:
	case DW_OP_GNU_push_tls_address:
		reader->reason = "is thread-local, in a place that cannot be found from this point";
		return top->step.op == GP_STEP_CONSTANT &&
		       push(reader, gp_home_in_thread(reader->frame, top->step.number));
	default:
		if (reader->depth &&
		    combine(reader, operation->atom, reader->stack[--reader->depth], top))
			return true;
		reader->reason = "is optimised into a calculation that cannot be repeated";
		return false;
	}
}

static bool run(struct reader *reader, const Dwarf_Op *operation)
{
	unsigned atom = operation->atom;
	Dwarf_Block block;

	if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
		return push_constant(reader, atom - DW_OP_lit0);
	if (atom >= DW_OP_const1u && atom <= DW_OP_consts)
		return push_constant(reader, operation->number);
	if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
		return push_register(reader, atom - DW_OP_breg0, operation->number);
	if ((atom >= DW_OP_reg0 && atom <= DW_OP_reg31) || atom == DW_OP_regx) {
		reader->is_value = true;
		return push_register(reader,
				     atom == DW_OP_regx ? operation->number : atom - DW_OP_reg0, 0);
	}
	switch (atom) {
	case DW_OP_bregx:
		return push_register(reader, operation->number, operation->number2);
	case DW_OP_fbreg:
		return push_frame_base(reader, operation->number);
	case DW_OP_call_frame_cfa:
		return push_cfa(reader, 0);
	case DW_OP_addr:
	case DW_OP_addrx:
	case DW_OP_GNU_addr_index:
		return push_address(reader, operation);
	case DW_OP_entry_value:
	case DW_OP_GNU_entry_value:
		return push_entry_value(reader, operation);
	case DW_OP_implicit_value:
		return !dwarf_getlocation_implicit_value(&reader->attribute, operation, &block) &&
		       push_block(reader, &block);
	case DW_OP_stack_value:
		reader->is_value = true;
		return true;
	default:
		return transform(reader, operation);
	}
}

static void end_piece(struct reader *reader, bool failed, uint64_t size, struct gp_datum *out)
{
	if (out->n_pieces < GP_MAX_PIECES)
		out->pieces[out->n_pieces++] = (struct gp_piece){
			MIN(size, GP_REST_OF_DATUM),
			reader->depth && !failed ? reader->stack[reader->depth - 1] : NULL,
			!reader->is_value,
		};
	reader->depth = 0;
	reader->is_value = false;
}

static void read_pieces(struct reader *reader, const Dwarf_Op *operations, size_t count,
			struct gp_datum *out)
{
	bool failed = false;

	for (const Dwarf_Op *at = operations; at < operations + count; at++) {
		/* What follows a piece of a few bits would be out of place. */
		if (at->atom == DW_OP_bit_piece)
			return;
		if (at->atom == DW_OP_piece)
			end_piece(reader, failed, at->number, out);
		failed = at->atom != DW_OP_piece && (failed || !run(reader, at));
	}
	if (!out->n_pieces)
		end_piece(reader, failed, GP_REST_OF_DATUM, out);
}

/*
 * GCC lists what a variable is between statements that have no instructions, with empty ranges. At
 * a function's start the first of those is what it was called with.
 */
static bool find_expression(struct reader *reader, Dwarf_Op **operations, size_t *count)
{
	uint64_t address = reader->frame->address;
	Dwarf_Addr base, start, end;

	if (!dwarf_getlocation(&reader->attribute, operations, count))
		return true;
	reader->is_listed = true;
	for (ptrdiff_t at = 0; (at = dwarf_getlocations(&reader->attribute, at, &base, &start, &end,
							operations, count)) > 0;) {
		if ((address >= start && address < end) ||
		    (address == start && reader->frame->at_start))
			return true;
	}
	return false;
}

static void read_constant(struct reader *reader, struct gp_datum *out)
{
	Dwarf_Block block;
	Dwarf_Word word;
	bool known =
		dwarf_formudata(&reader->attribute, &word)
			? !dwarf_formblock(&reader->attribute, &block) && push_block(reader, &block)
			: push_constant(reader, word);

	reader->is_value = true;
	end_piece(reader, !known, sizeof(word), out);
}

static bool has_any_piece(const struct gp_datum *datum)
{
	for (unsigned i = 0; i < datum->n_pieces; i++)
		if (datum->pieces[i].formula)
			return true;
	return false;
}

struct gp_error *gp_locate_variable(const struct gp_frame_view *frame, Dwarf_Die *variable,
				    struct gp_datum *out)
{
	bool is_passed =
		frame->at_entry && !frame->is_go && dwarf_tag(variable) == DW_TAG_formal_parameter;
	struct reader reader = { frame };
	Dwarf_Op *operations;
	size_t count;

	*out = (struct gp_datum){ gp_dwarf_type_of(frame->types, frame->object, variable) };
	if (gp_location_attribute(variable, DW_AT_location, &reader.attribute)) {
		if (find_expression(&reader, &operations, &count))
			read_pieces(&reader, operations, count, out);
		if (is_passed && (reader.is_premature || !has_any_piece(out)) &&
		    !gp_passed_parameter(frame, variable, out))
			return gp_error_new(GP_ERROR_UNSUPPORTED,
					    "read it at a line of the function, as FILE:LINE",
					    "has no known place until the prologue has run");
	} else if (dwarf_attr_integrate(variable, DW_AT_const_value, &reader.attribute)) {
		read_constant(&reader, out);
	}
	if (has_any_piece(out))
		return NULL;
	return reader.reason ? gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "%s", reader.reason)
			     : gp_optimised_out();
}
