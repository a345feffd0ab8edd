#include "values/sequence.h"

/* The libraries' strings, slices and vectors, by their fields. */
static const struct {
	const char *data; /* a pointer to the elements, or a structure that has one pointer */
	const char *length;
} sequences[] = {
	{ "_M_dataplus", "_M_string_length" }, /* std::string */
	{ "_M_str", "_M_len" },		       /* std::string_view */
	{ "__data_", "__size_" },	       /* the same in libc++ */
	{ "__data", "__size" },
	{ "data_ptr", "length" }, /* Rust's &str and slices */
	{ "buf", "len" },	  /* Rust's Vec, and so its String */
	{ "str", "len" },	  /* Go's string */
	{ "array", "len" },	  /* Go's slices */
};

/* A program's own structure may have such fields too, with another meaning. */
static bool is_from_library(const struct gp_data_type *type)
{
	static const char *const names[] = { "basic_string", "&",  "*",
					     "Vec<",	     "[]", "alloc::boxed::Box<" };

	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		if (gp_data_type_is_named(type, names[i]))
			return true;
	return type->object && gp_object_is_go(type->object);
}

/* `when` is 1 or 0. */
static const struct gp_formula *choose(const struct gp_formula *when, const struct gp_formula *one,
				       const struct gp_formula *other)
{
	const struct gp_formula *differs =
		gp_formula_of((struct gp_step){ GP_STEP_XOR }, one, other);

	return gp_formula_of((struct gp_step){ GP_STEP_XOR },
			     gp_formula_of((struct gp_step){ GP_STEP_MULTIPLY }, differs, when),
			     other);
}

/*
 * The lowest bit says that the words are a capacity, a length and a pointer. Otherwise the rest of
 * the first byte is the length, and the text follows it.
 */
static bool split_llvm_string(const struct gp_datum *datum, struct gp_datum *data,
			      struct gp_datum *length)
{
	struct gp_types *types = datum->type->owner;
	const struct gp_formula *at = NULL, *first, *is_long, *words[3];

	gp_error_free(gp_datum_address(datum, &at));
	if (!at)
		return false;
	for (size_t i = 1; i < G_N_ELEMENTS(words); i++)
		words[i] = gp_formula_load(gp_formula_with(GP_STEP_ADD, at, i * sizeof(uint64_t)),
					   sizeof(uint64_t), false);
	first = gp_formula_load(at, 1, false);
	is_long = gp_formula_with(GP_STEP_AND, first, 1);
	*data = gp_datum_of(gp_pointer_type(gp_scalar_type(types, GP_DATA_INTEGER, 1, true)),
			    choose(is_long, words[2], gp_formula_with(GP_STEP_ADD, at, 1)));
	*length = gp_datum_of(
		gp_scalar_type(types, GP_DATA_INTEGER, sizeof(uint64_t), false),
		choose(is_long, words[1], gp_formula_with(GP_STEP_SHIFT_RIGHT, first, 1)));
	return true;
}

/* Splits a string, a slice or a vector into a pointer to its elements and their number. */
static bool split_sequence(const struct gp_datum *datum, struct gp_datum *data,
			   struct gp_datum *length)
{
	struct gp_datum whole = *datum;
	struct gp_types *types = whole.type->owner;

	if (gp_data_type_is_named(whole.type, "String"))
		gp_datum_unwrap(&whole);
	*data = *length = whole;
	if (gp_dwarf_std_string(whole.type) == GP_LLVM_STRING)
		return split_llvm_string(&whole, data, length);
	if (gp_dwarf_std_string(whole.type) == GP_GNU_STRING) {
		data->type = gp_pointer_type(gp_scalar_type(types, GP_DATA_INTEGER, 1, true));
		length->type = gp_scalar_type(types, GP_DATA_INTEGER, sizeof(uint64_t), false);
		length->bit_offset += 64;
		return true;
	}
	for (size_t i = 0; is_from_library(whole.type) && i < G_N_ELEMENTS(sequences); i++) {
		*data = *length = whole;
		if (!gp_datum_enter(data, sequences[i].data) || !gp_datum_enter_pointer(data) ||
		    !gp_datum_enter(length, sequences[i].length))
			continue;
		/* A Vec's own pointer is to bytes, whatever it holds. */
		if (gp_data_type_is_named(whole.type, "Vec<") && whole.type->target)
			data->type = gp_pointer_type(whole.type->target);
		return true;
	}
	return false;
}

/* Makes a container the array, or the pointer to the elements, that is inside it. */
static void open_container(struct gp_datum *datum)
{
	struct gp_datum data, length;

	if (datum->type->kind != GP_DATA_STRUCT)
		return;
	if (split_sequence(datum, &data, &length))
		*datum = data;
	else if (gp_data_type_is_named(datum->type, "vector<") &&
		 !gp_data_type_is_named(datum->type, "vector<bool"))
		gp_datum_enter_pointer(datum);
	else if (gp_data_type_is_named(datum->type, "array<"))
		gp_datum_unwrap(datum);
}

struct gp_error *gp_datum_index(struct gp_datum *datum, const struct gp_formula *index)
{
	bool is_constant = index->step.op == GP_STEP_CONSTANT;
	const struct gp_formula *address = NULL;
	struct gp_data_type *element;

	gp_datum_open_option(datum);
	open_container(datum);
	if (!gp_datum_as_pointer(datum) && datum->type->kind != GP_DATA_ARRAY)
		return gp_datum_refuse(datum, "and a pointer or an array is needed",
				       "say what it points to, as in *(int *)arg0");
	element = gp_data_type_expand(gp_data_type_expand(datum->type)->target);
	if (!element->size && (!is_constant || index->step.number))
		return gp_datum_refuse(datum, "whose elements have no known size",
				       "cast it, as in ((int *)arg0)[1]");
	if (datum->type->kind == GP_DATA_ARRAY && is_constant && index->step.number <= UINT32_MAX) {
		datum->type = element;
		datum->bit_offset += 8 * element->size * index->step.number;
		return NULL;
	}
	GP_TRY(datum->type->kind == GP_DATA_ARRAY ? gp_datum_address(datum, &address)
						  : gp_datum_read_bits(datum, &address));
	index = gp_formula_with(GP_STEP_MULTIPLY, index, element->size);
	*datum = gp_datum_at(element,
			     gp_formula_of((struct gp_step){ GP_STEP_ADD }, address, index));
	return NULL;
}

static bool holds_bytes(struct gp_data_type *type)
{
	const struct gp_data_type *element = gp_data_type_expand(type)->target;

	return element->kind == GP_DATA_VOID ||
	       (element->kind == GP_DATA_INTEGER && element->size == 1);
}

struct gp_error *gp_datum_text(struct gp_datum *datum, const struct gp_formula **address,
			       const struct gp_formula **length)
{
	struct gp_datum given = *datum, data, count;

	*length = NULL;
	gp_datum_open_option(datum);
	for (int i = 0;
	     i < GP_MOST_POINTERS && gp_datum_as_pointer(datum) && !holds_bytes(datum->type); i++) {
		/* An array of pointers to text is not text itself. */
		if (datum->type->target->kind != GP_DATA_STRUCT &&
		    datum->type->target->kind != GP_DATA_ARRAY &&
		    !gp_data_type_is_named(datum->type, "&"))
			break;
		GP_TRY(gp_datum_follow(datum));
		gp_datum_open_option(datum);
	}
	if (datum->type->kind == GP_DATA_STRUCT && split_sequence(datum, &data, &count) &&
	    holds_bytes(data.type)) {
		GP_TRY(gp_datum_read_bits(&data, address));
		return gp_datum_read(&count, length);
	}
	if (datum->type->kind == GP_DATA_ARRAY && holds_bytes(datum->type)) {
		GP_TRY(gp_datum_address(datum, address));
		/* One of a single byte stands for text that goes on past its structure's end. */
		if (datum->type->size > 1)
			*length = gp_formula_constant((*address)->pool, datum->type->size);
		return NULL;
	}
	if (datum->type->kind == GP_DATA_POINTER
		    ? holds_bytes(datum->type)
		    : datum->type->kind == GP_DATA_INTEGER && datum->type->size == sizeof(uint64_t))
		return gp_datum_read_bits(datum, address);
	return gp_datum_refuse(&given, "and points to no text",
			       "name its bytes, as in str(X.data, X.length) or str((char *)X)");
}
