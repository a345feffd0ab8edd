/* A program's types, from its DWARF. None of it is trusted: types can contain themselves. */
#include "values/type.h"

#include "base/array.h"
#include "gate/predicate.h"
#include "values/declarations.h"

#include <dwarf.h>
#include <string.h>

enum {
	MOST_DIMENSIONS = 16,
	MOST_TYPEDEFS = 64
};

static bool referred_type(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type);
}

static bool peel(Dwarf_Die *type)
{
	for (int i = 0; i < MOST_TYPEDEFS; i++) {
		if (dwarf_peel_type(type, type))
			return false;
		if (!gp_die_follow(type, DW_AT_signature, type))
			return true;
	}
	return false;
}

static void expand_pointer(struct gp_data_type *type)
{
	type->target = gp_dwarf_type_of(type->owner, type->object, &type->die);
}

/* `int a[2][3]` is one entry with two ranges, and becomes an array of arrays. */
static void expand_array(struct gp_data_type *type)
{
	uint64_t counts[MOST_DIMENSIONS];
	unsigned dimensions = 0;

	type->target = gp_dwarf_type_of(type->owner, type->object, &type->die);
	GP_EACH_CHILD(range, &type->die) {
		if (dwarf_tag(&range) != DW_TAG_subrange_type || dimensions == MOST_DIMENSIONS)
			continue;
		counts[dimensions] = gp_die_number(&range, DW_AT_upper_bound);
		if (counts[dimensions])
			counts[dimensions]++;
		else
			counts[dimensions] = gp_die_number(&range, DW_AT_count);
		dimensions++;
	}
	while (dimensions-- > 1)
		type->target = gp_types_add(
			type->owner, NULL,
			(struct gp_data_type){ GP_DATA_ARRAY, .target = type->target,
					       .size = type->target->size * counts[dimensions] });
}

/* Compilers write: dup, deref, the distance, minus, deref, plus. 0 for anything else. */
static uint64_t table_distance(const Dwarf_Op *operations, size_t count)
{
	if (count != 6 || operations[0].atom != DW_OP_dup || operations[3].atom != DW_OP_minus)
		return 0;
	if (operations[2].atom >= DW_OP_lit0 && operations[2].atom <= DW_OP_lit31)
		return operations[2].atom - DW_OP_lit0;
	return operations[2].number;
}

static bool place_member(Dwarf_Die *die, uint64_t *offset, struct gp_member *member)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	*offset = 0;
	if (!dwarf_attr(die, DW_AT_data_member_location, &attribute) ||
	    !dwarf_formudata(&attribute, offset))
		return true;
	if (dwarf_getlocation(&attribute, &operations, &count))
		return false;
	if (count == 1 && operations->atom == DW_OP_plus_uconst) {
		*offset = operations->number;
		return true;
	}
	member->table_distance = table_distance(operations, count);
	return member->table_distance;
}

static bool read_member(struct gp_data_type *type, Dwarf_Die *die, struct gp_member *member)
{
	uint64_t offset, unit = gp_die_number(die, DW_AT_byte_size);

	*member = (struct gp_member){ dwarf_diename(die),
				      .bit_size = gp_die_number(die, DW_AT_bit_size) };
	if (gp_die_flag(die, DW_AT_declaration) || !place_member(die, &offset, member))
		return false;
	member->type = gp_dwarf_type_of(type->owner, type->object, die);
	member->bit_offset = 8 * offset + gp_die_number(die, DW_AT_data_bit_offset);
	/* Before DWARF 5, bits were counted down from the top of a unit of storage. */
	if (dwarf_hasattr(die, DW_AT_bit_offset))
		member->bit_offset += 8 * (unit ? unit : member->type->size) -
				      gp_die_number(die, DW_AT_bit_offset) - member->bit_size;
	return true;
}

static void add_member(struct gp_data_type *type, Dwarf_Die *die)
{
	struct gp_member member;

	if (!read_member(type, die, &member))
		return;
	type->is_passed_by_address |= member.table_distance != 0;
	g_array_append_val(type->members, member);
}

static void add_variants(struct gp_data_type *type, Dwarf_Die *part)
{
	Dwarf_Die die;

	if (type->variants ||
	    (gp_die_follow(part, DW_AT_discr, &die) &&
	     (!read_member(type, &die, &type->tag) || !gp_data_type_is_integral(type->tag.type))))
		return;
	type->variants = GP_ARRAY_OF(struct gp_variant);
	GP_EACH_CHILD(child, part) {
		struct gp_variant variant = { .has_tag = dwarf_hasattr(&child, DW_AT_discr_value),
					      .tag = gp_die_number(&child, DW_AT_discr_value) };

		if (type->tag.type)
			variant.tag = gp_extend(variant.tag, type->tag.type->size, false);
		if (dwarf_tag(&child) == DW_TAG_variant && !dwarf_child(&child, &die) &&
		    read_member(type, &die, &variant.member) && variant.member.name)
			g_array_append_val(type->variants, variant);
	}
}

/* Whether a method is a destructor, or a copy or move constructor, that the source defines. */
static bool makes_copying_special(struct gp_data_type *type, Dwarf_Die *method)
{
	const char *name = dwarf_diename(method);
	struct gp_data_type *only = NULL;
	unsigned count = 0;

	if (gp_die_number(method, DW_AT_virtuality))
		return true;
	if (!name || !type->name || gp_die_flag(method, DW_AT_artificial) ||
	    gp_die_flag(method, DW_AT_deleted) ||
	    gp_die_number(method, DW_AT_defaulted) == DW_DEFAULTED_in_class)
		return false;
	if (*name == '~')
		return true;
	if (strlen(name) != strcspn(type->name, "<") || !g_str_has_prefix(type->name, name))
		return false;
	GP_EACH_CHILD(parameter, method)
		if (dwarf_tag(&parameter) == DW_TAG_formal_parameter &&
		    !gp_die_flag(&parameter, DW_AT_artificial) && !count++)
			only = gp_dwarf_type_of(type->owner, type->object, &parameter);
	return count == 1 && only->kind == GP_DATA_REFERENCE &&
	       gp_data_type_expand(only)->target == type;
}

static void expand_struct(struct gp_data_type *type)
{
	uint64_t convention;

	if (gp_die_flag(&type->die, DW_AT_declaration) &&
	    (gp_dwarf_std_string(type) || !gp_find_definition(type->object, &type->die))) {
		type->is_passed_by_address = gp_dwarf_std_string(type) != GP_NO_STD_STRING;
		return;
	}
	convention = gp_die_number(&type->die, DW_AT_calling_convention);
	type->size = gp_die_number(&type->die, DW_AT_byte_size);
	type->members = GP_ARRAY_OF(struct gp_member);
	type->is_passed_by_address = convention == DW_CC_pass_by_reference;
	GP_EACH_CHILD(child, &type->die) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_member || tag == DW_TAG_inheritance)
			add_member(type, &child);
		else if (tag == DW_TAG_variant_part)
			add_variants(type, &child);
		else if (tag == DW_TAG_template_type_parameter && !type->target)
			type->target = gp_dwarf_type_of(type->owner, type->object, &child);
		else if (tag == DW_TAG_subprogram && !convention)
			type->is_passed_by_address |= makes_copying_special(type, &child);
	}
}

/* libc++ has other layouts too, each in a namespace of its own. */
enum gp_std_string gp_dwarf_std_string(struct gp_data_type *type)
{
	g_autofree char *name = type->object && gp_data_type_is_named(type, "basic_string<char,")
					? gp_qualified_name(&type->die)
					: NULL;

	if (name && g_str_has_prefix(name, "::std::__cxx11::"))
		return GP_GNU_STRING;
	return name && g_str_has_prefix(name, "::std::__1::") ? GP_LLVM_STRING : GP_NO_STD_STRING;
}

static void describe_number(struct gp_data_type *type, uint64_t encoding)
{
	if (!type->size || type->size > sizeof(uint64_t) || encoding == DW_ATE_complex_float ||
	    (encoding == DW_ATE_float && type->size < sizeof(float)))
		return;
	type->kind = encoding == DW_ATE_boolean ? GP_DATA_BOOL : GP_DATA_INTEGER;
	if (encoding == DW_ATE_float)
		type->kind = GP_DATA_FLOAT;
	type->is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
}

static void describe_enum(struct gp_data_type *type)
{
	Dwarf_Die underlying;

	if (!referred_type(&type->die, &underlying) || !peel(&underlying))
		underlying = type->die;
	if (!type->size)
		type->size = gp_die_number(&underlying, DW_AT_byte_size);
	describe_number(type, gp_die_number(&underlying, DW_AT_encoding));
	if (type->kind == GP_DATA_VOID)
		return;
	type->kind = GP_DATA_ENUM;
	type->enumerators = GP_ARRAY_OF(struct gp_enumerator);
	GP_EACH_CHILD(child, &type->die) {
		struct gp_enumerator each = { dwarf_diename(&child),
					      gp_die_number(&child, DW_AT_const_value) };

		if (dwarf_tag(&child) == DW_TAG_enumerator)
			g_array_append_val(type->enumerators, each);
	}
}

struct gp_data_type *gp_dwarf_type(struct gp_types *types, struct gp_object *object, Dwarf_Die die)
{
	struct gp_data_type type = { .object = object };

	if (!peel(&die))
		return gp_scalar_type(types, GP_DATA_VOID, 0, false);
	if (gp_types_find(types, die.addr))
		return gp_types_find(types, die.addr);
	type.die = die;
	type.name = dwarf_diename(&die);
	type.size = gp_die_number(&die, DW_AT_byte_size);
	switch (dwarf_tag(&die)) {
	case DW_TAG_base_type:
		describe_number(&type, gp_die_number(&die, DW_AT_encoding));
		break;
	case DW_TAG_enumeration_type:
		describe_enum(&type);
		break;
	case DW_TAG_pointer_type:
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		type.kind = dwarf_tag(&die) == DW_TAG_pointer_type ? GP_DATA_POINTER
								   : GP_DATA_REFERENCE;
		type.size = sizeof(uint64_t);
		type.expand = expand_pointer;
		break;
	case DW_TAG_array_type:
		/* A vector is passed in registers that are wider than any that can be read. */
		type.kind = gp_die_flag(&die, DW_AT_GNU_vector) ? GP_DATA_VOID : GP_DATA_ARRAY;
		if (dwarf_aggregate_size(&die, &type.size))
			type.size = 0;
		type.expand = expand_array;
		break;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
	case DW_TAG_union_type:
		type.kind = GP_DATA_STRUCT;
		type.expand = expand_struct;
		break;
	default:
		break;
	}
	return gp_types_add(types, die.addr, type);
}

struct gp_data_type *gp_dwarf_type_of(struct gp_types *types, struct gp_object *object,
				      Dwarf_Die *die)
{
	Dwarf_Die type;

	return referred_type(die, &type) ? gp_dwarf_type(types, object, type)
					 : gp_scalar_type(types, GP_DATA_VOID, 0, false);
}
