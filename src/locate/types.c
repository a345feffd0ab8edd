#include "locate/types.h"

#include "locate/abi.h"
#include "locate/dwarf_index.h"
#include "symbols/eh_frame.h"
#include "symbols/names.h"

#include <dwarf.h>

enum passing {
	NOTHING,
	INTEGER,
	FLOATING,
	AGGREGATE /* its registers depend on too much, so what follows it is not known */
};

struct parameters {
	Dwarf_Die dies[GP_ARGUMENTS]; /* an `addr` of NULL: the hidden pointer to the result */
	struct gp_type types[GP_ARGUMENTS];
	unsigned count;
	bool complete;
};

static bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) &&
	       !dwarf_peel_type(type, type);
}

static enum passing classify(Dwarf_Die *die, struct gp_type *out)
{
	Dwarf_Die type, underlying;
	Dwarf_Word size, encoding;

	if (!type_of(die, &type))
		return NOTHING;
	if (dwarf_tag(&type) == DW_TAG_enumeration_type && type_of(&type, &underlying))
		type = underlying;
	size = gp_die_number(&type, DW_AT_byte_size);
	encoding = gp_die_number(&type, DW_AT_encoding);
	switch (dwarf_tag(&type)) {
	case DW_TAG_pointer_type:
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		*out = (struct gp_type){ .size = 8, .is_pointer = true };
		return INTEGER;
	case DW_TAG_base_type:
	case DW_TAG_enumeration_type:
		if (encoding == DW_ATE_float || encoding == DW_ATE_complex_float)
			return FLOATING;
		if (!size || size > 8)
			return AGGREGATE;
		*out = (struct gp_type){ size, encoding == DW_ATE_signed ||
						       encoding == DW_ATE_signed_char };
		return INTEGER;
	default:
		return AGGREGATE;
	}
}

/* On x86-64 a result that does not fit in registers takes the first argument. False: not known. */
static bool add_hidden_pointer(struct gp_object *object, Dwarf_Die *function,
			       struct parameters *out)
{
	struct gp_type unused;
	Dwarf_Die type, unit;

	if (gp_object_isa(object) != &gp_isa_x86_64 || classify(function, &unused) != AGGREGATE ||
	    !type_of(function, &type))
		return true;
	if (gp_die_number(&type, DW_AT_byte_size) <= 16)
		return dwarf_diecu(function, &unit, NULL, NULL) && gp_unit_is_c(&unit);
	out->types[out->count++] = (struct gp_type){ .size = 8, .is_pointer = true };
	return true;
}

static struct parameters parameters_of(struct gp_object *object, Dwarf_Die *concrete)
{
	Dwarf_Die function = gp_die_origin(*concrete), child;
	struct parameters out = { 0 };

	if (!add_hidden_pointer(object, &function, &out))
		return out;
	for (int end = dwarf_child(&function, &child); !end;
	     end = dwarf_siblingof(&child, &child)) {
		int tag = dwarf_tag(&child);
		enum passing passing;

		if (tag == DW_TAG_unspecified_parameters || tag == DW_TAG_GNU_formal_parameter_pack)
			return out;
		/* Go lists results as parameters, and GCC a destructor's flag that is never passed.
		 */
		if (tag != DW_TAG_formal_parameter ||
		    gp_die_flag(&child, DW_AT_variable_parameter) ||
		    !g_strcmp0(dwarf_diename(&child), "__in_chrg"))
			continue;
		if (out.count == GP_ARGUMENTS)
			break;
		passing = classify(&child, &out.types[out.count]);
		if (passing == INTEGER)
			out.dies[out.count++] = child;
		else if (passing != FLOATING)
			return out;
	}
	/* Assembly, and debug information without types, list no parameters at all. */
	out.complete = out.count || gp_die_flag(&function, DW_AT_prototyped);
	return out;
}

bool gp_argument_parameter(struct gp_object *object, Dwarf_Die *function, unsigned number,
			   Dwarf_Die *out)
{
	struct parameters parameters = parameters_of(object, function);

	if (number >= parameters.count)
		return false;
	*out = parameters.dies[number];
	return out->addr;
}

static bool child_tagged(Dwarf_Die *parent, int tag, Dwarf_Die *out)
{
	int end = dwarf_child(parent, out);

	while (!end && dwarf_tag(out) != tag)
		end = dwarf_siblingof(out, out);
	return !end;
}

/* The first parameter is a Pin<&mut Future>, and the future is an enum with a variant for each
 * state. */
bool gp_future_type_of(Dwarf_Die *body, struct gp_future_type *out)
{
	Dwarf_Die function = gp_die_origin(*body), die, type, states;
	unsigned count = 0;

	if (!child_tagged(&function, DW_TAG_formal_parameter, &die) || !type_of(&die, &type) ||
	    !child_tagged(&type, DW_TAG_member, &die) || !type_of(&die, &type) ||
	    !type_of(&type, &die) || !child_tagged(&die, DW_TAG_variant_part, &states) ||
	    !child_tagged(&states, DW_TAG_member, &die))
		return false;
	out->state_offset = (int64_t)gp_die_number(&die, DW_AT_data_member_location);
	for (int end = dwarf_child(&states, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_tag(&die) == DW_TAG_variant && !count++ &&
		    (!child_tagged(&die, DW_TAG_member, &type) || !type_of(&type, &out->unresumed)))
			return false;
	out->awaits = count > GP_FUTURE_AWAITING;
	return count;
}

static struct parameters parameters_of_future(Dwarf_Die *body, struct gp_future_type *type)
{
	struct parameters out = { 0 };
	Dwarf_Die member;

	if (!gp_future_type_of(body, type))
		return out;
	for (int end = dwarf_child(&type->unresumed, &member); !end && out.count < GP_ARGUMENTS;
	     end = dwarf_siblingof(&member, &member)) {
		enum passing passing = dwarf_tag(&member) == DW_TAG_member
					       ? classify(&member, &out.types[out.count])
					       : FLOATING;

		if (passing == INTEGER)
			out.dies[out.count++] = member;
		else if (passing != FLOATING)
			return out;
	}
	out.complete = true;
	return out;
}

bool gp_future_argument(Dwarf_Die *body, unsigned number, Dwarf_Die *out)
{
	struct gp_future_type type;
	struct parameters parameters = parameters_of_future(body, &type);

	if (number < parameters.count)
		*out = parameters.dies[number];
	return number < parameters.count;
}

void gp_future_arguments(Dwarf_Die *body, struct gp_site *site)
{
	struct gp_future_type type;
	struct parameters parameters = parameters_of_future(body, &type);

	for (unsigned i = 0; i < parameters.count; i++)
		site->arguments[i] = (struct gp_operand){
			GP_OPERAND_MEMORY,
			site->coroutine.reg,
			.size = parameters.types[i].size,
			.is_signed = parameters.types[i].is_signed,
			.offset = site->coroutine.offset - type.state_offset +
				  (int64_t)gp_die_number(&parameters.dies[i],
							 DW_AT_data_member_location),
		};
}

static enum passing classify_result(Dwarf_Die *concrete, bool is_go, struct gp_type *out)
{
	Dwarf_Die function = gp_die_origin(*concrete), child;

	for (int end = dwarf_child(&function, &child); is_go && !end;
	     end = dwarf_siblingof(&child, &child))
		if (gp_die_flag(&child, DW_AT_variable_parameter))
			return classify(&child, out);
	return classify(&function, out);
}

static bool signature_of(struct gp_object *object, const struct gp_copy *copy,
			 struct gp_signature *out)
{
	struct parameters parameters;
	Dwarf_Die function;

	if (copy->instance)
		function = gp_instance(object, copy->instance - 1)->die;
	else if (!copy->sites->len ||
		 g_array_index(copy->sites, struct gp_site, 0).role != GP_SITE_ENTER ||
		 !gp_subprogram_at(object, copy->address, &function))
		return false;
	parameters = gp_copy_is_future(copy)
			     ? parameters_of_future(&function, &(struct gp_future_type){ 0 })
			     : parameters_of(object, &function);
	*out = (struct gp_signature){ .n_arguments =
					      parameters.complete ? (int)parameters.count : -1 };
	memcpy(out->arguments, parameters.types, sizeof(out->arguments));
	switch (classify_result(&function, copy->go, &out->result)) {
	case NOTHING:
		out->returns_nothing = parameters.complete && !copy->go;
		break;
	case FLOATING:
		out->returns_floating = true;
		break;
	default:
		break;
	}
	return true;
}

static bool types_differ(struct gp_type a, struct gp_type b)
{
	return a.size != b.size || a.is_signed != b.is_signed;
}

/* Overloads, instances of a template and static functions share a name, but not their types. */
static void compare_signatures(struct gp_signature *first, const struct gp_signature *other)
{
	bool both_whole = first->n_arguments >= 0 && other->n_arguments >= 0;

	for (unsigned i = 0; i < GP_ARGUMENTS; i++)
		if ((both_whole || (first->arguments[i].size && other->arguments[i].size)) &&
		    types_differ(first->arguments[i], other->arguments[i]))
			first->mixed_arguments |= 1U << i;
	if ((both_whole || (first->result.size && other->result.size)) &&
	    types_differ(first->result, other->result))
		first->mixed_result = true;
}

bool gp_locate_signature(struct gp_object *object, const struct gp_match *match,
			 struct gp_signature *out)
{
	struct gp_signature other;

	if (!match->copies->len || !signature_of(object, match->copies->pdata[0], out))
		return false;
	for (unsigned i = 1; i < match->copies->len; i++)
		if (signature_of(object, match->copies->pdata[i], &other))
			compare_signatures(out, &other);
	return true;
}

static bool frame_base(struct gp_object *object, uint64_t address, struct gp_operand *out)
{
	Dwarf_Attribute attribute;
	Dwarf_Die function;
	Dwarf_Op *operations;
	size_t count;

	if (!gp_subprogram_at(object, address, &function) ||
	    dwarf_getlocation_addr(dwarf_attr(&function, DW_AT_frame_base, &attribute), address,
				   &operations, &count, 1) != 1 ||
	    count != 1)
		return false;
	if (operations->atom == DW_OP_call_frame_cfa)
		return gp_object_cfa(object, address, &out->reg, &out->offset);
	out->reg = operations->atom - DW_OP_reg0;
	return operations->atom >= DW_OP_reg0 && operations->atom <= DW_OP_reg31;
}

/* The kind of operand that a one-step expression gives. */
static unsigned read_operation(struct gp_object *object, const Dwarf_Op *operation, bool is_value,
			       uint64_t address, struct gp_operand *out)
{
	unsigned atom = operation->atom;

	if (atom >= DW_OP_reg0 && atom <= DW_OP_reg31) {
		out->reg = atom - DW_OP_reg0;
		return GP_OPERAND_REGISTER;
	}
	if ((atom >= DW_OP_lit0 && atom <= DW_OP_lit31) ||
	    (atom >= DW_OP_const1u && atom <= DW_OP_consts)) {
		out->offset = atom >= DW_OP_lit0 ? atom - DW_OP_lit0 : (int64_t)operation->number;
		return is_value ? GP_OPERAND_CONSTANT : GP_OPERAND_NONE;
	}
	if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
		out->reg = atom - DW_OP_breg0;
	} else if (atom == DW_OP_addr) {
		out->reg = GP_REGISTER_SITE;
		out->offset = (int64_t)-address;
	} else if (atom != DW_OP_fbreg || !frame_base(object, address, out)) {
		return GP_OPERAND_NONE;
	}
	out->offset = (int64_t)(out->offset + operation->number);
	return is_value ? GP_OPERAND_REGISTER : GP_OPERAND_MEMORY;
}

/* The function's own entry for a declared parameter, which has the location. */
static bool find_parameter(Dwarf_Die *function, const Dwarf_Die *parameter, Dwarf_Die *own)
{
	int end = dwarf_child(function, own);

	while (!end && gp_die_origin(*own).addr != parameter->addr)
		end = dwarf_siblingof(own, own);
	return !end;
}

static struct gp_operand operand_of(struct gp_object *object, Dwarf_Die *function,
				    const Dwarf_Die *parameter, struct gp_type type,
				    uint64_t address)
{
	struct gp_operand operand = { .size = type.size, .is_signed = type.is_signed };
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	Dwarf_Die child;
	size_t count;

	if (!find_parameter(function, parameter, &child))
		return operand;
	if (dwarf_attr(&child, DW_AT_const_value, &attribute)) {
		/* The fixed-size forms hold bits; the operand's own size and sign then apply. */
		if (!dwarf_formudata(&attribute, (Dwarf_Word *)&operand.offset))
			operand.kind = GP_OPERAND_CONSTANT;
	} else if (dwarf_getlocation_addr(dwarf_attr(&child, DW_AT_location, &attribute), address,
					  &operations, &count, 1) == 1 &&
		   (count == 1 || (count == 2 && operations[1].atom == DW_OP_stack_value))) {
		operand.kind = read_operation(object, operations, count == 2, address, &operand);
	}
	if (operand.reg != GP_REGISTER_SITE && operand.reg >= gp_object_isa(object)->registers)
		operand.kind = GP_OPERAND_NONE;
	return operand;
}

void gp_inlined_arguments(struct gp_object *object, Dwarf_Die *copy, struct gp_site *site)
{
	struct parameters parameters = parameters_of(object, copy);

	for (unsigned i = 0; i < parameters.count; i++)
		if (parameters.dies[i].addr)
			site->arguments[i] = operand_of(object, copy, &parameters.dies[i],
							parameters.types[i], site->address);
}

static bool is_passed_in(const struct gp_isa *isa, const struct gp_operand *operand)
{
	return operand->kind == GP_OPERAND_CONSTANT ||
	       (operand->kind == GP_OPERAND_REGISTER &&
		(operand->reg == GP_REGISTER_SITE ||
		 memchr(isa->arguments, operand->reg, GP_ARGUMENTS)));
}

/* False without DWARF, and with the kind that has only lines. */
static bool has_parameters(struct gp_object *object, const struct gp_function *function)
{
	Dwarf_Die die;

	if (!gp_subprogram_at(object, function->address, &die))
		return false;
	die = gp_die_origin(die);
	for (int end = dwarf_child(&die, &die); !end; end = dwarf_siblingof(&die, &die))
		if (dwarf_tag(&die) == DW_TAG_formal_parameter ||
		    dwarf_tag(&die) == DW_TAG_GNU_formal_parameter_pack)
			return true;
	return false;
}

/* LLVM's callers pass nothing for a parameter that is never used, and its DWARF gives no place. */
static bool is_unused(Dwarf_Die *function, const Dwarf_Die *parameter)
{
	Dwarf_Die own;

	return !find_parameter(function, parameter, &own) ||
	       !(dwarf_hasattr(&own, DW_AT_location) || dwarf_hasattr(&own, DW_AT_const_value));
}

void gp_correct_arguments(struct gp_object *object, struct gp_function *function,
			  struct gp_site *site)
{
	bool changed = function->symbol && gp_symbol_is_clone(function->symbol);
	bool may_change = gp_may_ignore_abi(object, function);
	bool by_llvm = gp_built_by_llvm(object, function->address);
	struct gp_site described = { .address = function->address };
	struct parameters parameters = { 0 };
	Dwarf_Die die;

	if ((may_change || by_llvm) && gp_subprogram_at(object, function->address, &die)) {
		parameters = parameters_of(object, &die);
		gp_inlined_arguments(object, &die, &described);
	}
	if ((may_change || by_llvm) && !has_parameters(object, function)) {
		changed |= may_change && !gp_keeps_abi_in_fact(object, function);
		for (unsigned i = 0; by_llvm && !changed && i < GP_ARGUMENTS; i++)
			if (!gp_is_passed(object, function, site->arguments[i].reg))
				site->arguments[i] = (struct gp_operand){ 0 };
	}
	for (unsigned i = 0; i < parameters.count; i++) {
		const struct gp_operand *place = &described.arguments[i];
		bool unused =
			parameters.dies[i].addr && by_llvm && is_unused(&die, &parameters.dies[i]);

		/* LLVM drops a static function's unused and constant parameters, and keeps its
		 * name. */
		changed |= may_change && parameters.dies[i].addr &&
			   (unused || place->kind == GP_OPERAND_CONSTANT ||
			    (is_passed_in(gp_object_isa(object), place) &&
			     place->reg != site->arguments[i].reg));
		if (unused)
			site->arguments[i] = (struct gp_operand){ 0 };
	}
	for (unsigned i = 0; changed && i < GP_ARGUMENTS; i++)
		site->arguments[i] = is_passed_in(gp_object_isa(object), &described.arguments[i])
					     ? described.arguments[i]
					     : (struct gp_operand){ 0 };
}

struct gp_error *gp_locate_explain_argument(struct gp_object *object, const struct gp_match *match,
					    unsigned argument)
{
	const struct gp_copy *copy = match->copies->pdata[0];
	const struct gp_function *function = gp_function_at(object, copy->address);
	const char *remedy = "build it with -O0, or read the value in a function that uses it";

	if (copy->inlined && !copy->instance)
		remedy = "only functions and USDT probes have arguments";
	else if (copy->inlined)
		remedy = "keep the function out of line, with __attribute__((noinline))";
	else if (function && !has_parameters(object, function))
		remedy = gp_debug_exists(object) && !gp_debug_problem(object)
				 ? "its debug information has no variables: build it with -g2"
				 : gp_debug_remedy(object);
	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy,
			    "the compiler left no arg%u to read at %s", argument, match->name);
}
