#include "values/datum.h"

#include "base/array.h"
#include "values/variants.h"

enum {
	DEEPEST_MEMBER = 16,
	MOST_POINTERS = 4,
	MOST_VISITS = 4096 /* of members in one search, which damaged DWARF could make endless */
};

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

struct gp_datum gp_datum_at(struct gp_data_type *type, const struct gp_formula *address)
{
	return (struct gp_datum){ type, .n_pieces = 1,
				  .pieces = { { GP_REST_OF_DATUM, address, true } } };
}

struct gp_datum gp_datum_of(struct gp_data_type *type, const struct gp_formula *word)
{
	return (struct gp_datum){ type, .n_pieces = 1, .pieces = { { sizeof(uint64_t), word } } };
}

struct gp_error *gp_datum_refuse(const struct gp_datum *datum, const char *which,
				 const char *remedy)
{
	g_autofree char *what = gp_data_type_describe(datum->type);

	return gp_error_new(GP_ERROR_USAGE, remedy, "is %s, %s", what, which);
}

struct gp_error *gp_optimised_out(void)
{
	return gp_error_new(GP_ERROR_UNSUPPORTED,
			    "read it at a point where it is in use, or build with -O0",
			    "is optimised out");
}

/* The piece in which the datum starts, and at which of its bits; or NULL. */
static const struct gp_piece *first_piece(const struct gp_datum *datum, uint64_t *bit)
{
	*bit = datum->bit_offset;
	for (const struct gp_piece *piece = datum->pieces; piece < datum->pieces + datum->n_pieces;
	     piece++) {
		if (*bit / 8 < piece->size)
			return piece->formula ? piece : NULL;
		*bit -= 8 * piece->size;
	}
	return NULL;
}

static struct gp_error *read_bits(const struct gp_datum *datum, const struct gp_formula **word)
{
	unsigned count = datum->bit_size ? datum->bit_size : 8 * datum->type->size;
	bool is_signed = datum->type->is_signed;
	uint64_t bit;
	const struct gp_piece *piece = first_piece(datum, &bit);

	if (!piece || (bit + count + 7) / 8 > piece->size)
		return gp_optimised_out();
	*word = piece->formula;
	if (piece->is_in_memory) {
		*word = gp_formula_with(GP_STEP_ADD, *word, bit / 8);
		bit %= 8;
	}
	if (bit + count > 64)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "lies across two words");
	if (piece->is_in_memory)
		*word = gp_formula_load(*word, (bit + count + 7) / 8, is_signed);
	if (!piece->is_in_memory || datum->bit_size)
		*word = gp_formula_bits(*word, bit, count, is_signed);
	*word = gp_formula_require(*word, datum->guard);
	return NULL;
}

/* Only the running program knows where one lies. */
static void find_virtual_base(struct gp_datum *datum, uint64_t table_distance)
{
	const struct gp_formula *address = NULL, *table;

	gp_error_free(gp_datum_address(datum, &address));
	if (address) {
		table = gp_formula_load(address, sizeof(uint64_t), false);
		address = gp_formula_of(
			(struct gp_step){ GP_STEP_ADD }, address,
			gp_formula_load(gp_formula_with(GP_STEP_ADD, table, -table_distance),
					sizeof(uint64_t), true));
	}
	*datum = gp_datum_at(datum->type, address);
}

static void enter_member(struct gp_datum *datum, const struct gp_member *member)
{
	if (member->table_distance)
		find_virtual_base(datum, member->table_distance);
	datum->type = member->type;
	datum->bit_offset += member->bit_offset;
	datum->bit_size = member->bit_size;
}

static const GArray *members_of(struct gp_data_type *type)
{
	static const GArray none;

	return type->kind == GP_DATA_STRUCT && gp_data_type_expand(type)->members ? type->members
										  : &none;
}

static const GArray *variants_of(struct gp_data_type *type)
{
	static const GArray none;

	return type->kind == GP_DATA_STRUCT && gp_data_type_expand(type)->variants ? type->variants
										   : &none;
}

static struct gp_error *read_tag(const struct gp_datum *datum, const struct gp_formula **tag)
{
	struct gp_datum part = *datum;

	enter_member(&part, &datum->type->tag);
	return read_bits(&part, tag);
}

/* Where the enum holds another variant, the datum becomes unreadable. */
static void enter_variant(struct gp_datum *datum, unsigned index)
{
	const struct gp_formula *tag = NULL;

	if (datum->type->tag.type) {
		gp_error_free(read_tag(datum, &tag));
		datum->guard = tag ? gp_variant_is_held(datum->type, index, tag) : NULL;
		datum->n_pieces = tag ? datum->n_pieces : 0;
	}
	enter_member(datum, &g_array_index(datum->type->variants, struct gp_variant, index).member);
}

static bool enter_named_variant(struct gp_datum *datum, const char *name)
{
	const GArray *variants = variants_of(datum->type);

	for (unsigned i = 0; i < variants->len; i++) {
		if (g_str_equal(g_array_index(variants, struct gp_variant, i).member.name, name)) {
			enter_variant(datum, i);
			return true;
		}
	}
	return false;
}

/* Makes an Option what it holds. */
static void open_option(struct gp_datum *datum)
{
	if (gp_data_type_is_named(datum->type, "Option<") && enter_named_variant(datum, "Some") &&
	    members_of(datum->type)->len)
		enter_member(datum, &g_array_index(datum->type->members, struct gp_member, 0));
}

/* Goes into a structure for as long as one member fills it. */
static void unwrap(struct gp_datum *datum)
{
	for (int depth = 0; depth < DEEPEST_MEMBER; depth++) {
		const struct gp_member *only = NULL;
		unsigned count = 0;

		GP_EACH(const struct gp_member, member, members_of(datum->type)) {
			bool is_empty = member->type->kind == GP_DATA_STRUCT &&
					member->type->size <= 1 && !members_of(member->type)->len;

			only = is_empty ? only : member;
			count += !is_empty;
		}
		if (count != 1)
			return;
		enter_member(datum, only);
	}
}

struct gp_error *gp_datum_read(struct gp_datum *datum, const struct gp_formula **word)
{
	struct gp_datum inner = *datum;

	unwrap(&inner);
	if (variants_of(inner.type)->len && inner.type->tag.type) {
		GP_TRY(read_tag(&inner, word));
		*word = gp_variant_held(inner.type, *word);
		*datum = gp_datum_of(gp_variant_names(inner.type), *word);
		return NULL;
	}
	if (!gp_data_type_is_integral(inner.type) && inner.type->kind != GP_DATA_FLOAT)
		return gp_datum_refuse(
			datum, "and a number is needed",
			datum->type->kind == GP_DATA_VOID
				? "say what is there, as in *(int *)POINTER or *(int *)&NAME"
				: "name a field or an element; or write str() around a string");
	*datum = inner;
	return read_bits(datum, word);
}

struct gp_error *gp_datum_address(const struct gp_datum *datum, const struct gp_formula **address)
{
	uint64_t bit;
	const struct gp_piece *piece = first_piece(datum, &bit);

	if (!piece)
		return gp_optimised_out();
	if (!piece->is_in_memory || datum->bit_size)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "has no address");
	*address = gp_formula_require(gp_formula_with(GP_STEP_ADD, piece->formula, bit / 8),
				      datum->guard);
	return NULL;
}

static struct gp_error *follow(struct gp_datum *datum)
{
	const struct gp_formula *address = NULL;

	GP_TRY(read_bits(datum, &address));
	*datum = gp_datum_at(gp_data_type_expand(datum->type)->target, address);
	return NULL;
}

struct gp_error *gp_datum_follow_reference(struct gp_datum *datum)
{
	return datum->type->kind == GP_DATA_REFERENCE ? follow(datum) : NULL;
}

/* Goes to the first pointer inside a structure. */
/* NOLINTNEXTLINE(misc-no-recursion): `visits` bounds it */
static bool find_pointer(struct gp_datum *datum, unsigned depth, unsigned *visits)
{
	struct gp_data_type *type = datum->type;
	uint64_t bit_offset = datum->bit_offset;

	GP_EACH(const struct gp_member, member, members_of(type)) {
		if (member->table_distance)
			continue;
		enter_member(datum, member);
		if (depth && ++*visits < MOST_VISITS && find_pointer(datum, depth - 1, visits))
			return true;
		datum->type = type;
		datum->bit_offset = bit_offset;
	}
	return type->kind == GP_DATA_POINTER;
}

static bool enter_pointer(struct gp_datum *datum)
{
	return find_pointer(datum, DEEPEST_MEMBER, &(unsigned){ 0 });
}

/* Whether it is a pointer, once a smart pointer has been made the plain one that is inside. */
static bool as_pointer(struct gp_datum *datum)
{
	struct gp_data_type *type = datum->type;

	if (type->kind == GP_DATA_STRUCT &&
	    (gp_data_type_is_named(type, "shared_ptr<") ||
	     gp_data_type_is_named(type, "NonNull<") ||
	     (gp_data_type_is_named(type, "unique_ptr<") && type->size == sizeof(uint64_t))))
		return enter_pointer(datum);
	return type->kind == GP_DATA_POINTER;
}

struct gp_error *gp_datum_reach_fields(struct gp_datum *datum)
{
	struct gp_datum given = *datum;

	for (int i = 0; i < MOST_POINTERS && as_pointer(datum); i++)
		GP_TRY(follow(datum));
	if (datum->type->kind != GP_DATA_STRUCT)
		return gp_datum_refuse(&given, "which leads to no fields",
				       "say what it points to, as in ((struct NAME *)arg0)->FIELD");
	if (!gp_data_type_expand(datum->type)->members)
		return gp_datum_refuse(datum, "which the debug information only declares",
				       "with Clang, build with -fstandalone-debug");
	return NULL;
}

/* A class's own fields hide those of its bases. */
/* NOLINTNEXTLINE(misc-no-recursion): `visits` bounds it */
static bool find_field(struct gp_datum *datum, const char *field, unsigned depth, unsigned *visits)
{
	const struct gp_datum whole = *datum;
	struct gp_data_type *type = datum->type;

	GP_EACH(const struct gp_member, member, members_of(type)) {
		if (!g_strcmp0(member->name, field)) {
			enter_member(datum, member);
			return true;
		}
	}
	GP_EACH(const struct gp_member, member, members_of(type)) {
		if (member->name || !depth || ++*visits >= MOST_VISITS)
			continue;
		enter_member(datum, member);
		if (find_field(datum, field, depth - 1, visits))
			return true;
		*datum = whole;
	}
	return false;
}

/* `option.0` is what it holds, and `option.name` a field of that. */
static bool enter_through_option(struct gp_datum *datum, const char *name)
{
	struct gp_datum held = *datum;
	g_autoptr(gp_error) error = NULL;

	open_option(&held);
	if (held.type == datum->type)
		return false;
	if (!g_str_equal(name, "__0")) {
		error = gp_datum_reach_fields(&held);
		if (error || !find_field(&held, name, DEEPEST_MEMBER, &(unsigned){ 0 }))
			return false;
	}
	*datum = held;
	return true;
}

bool gp_datum_enter(struct gp_datum *datum, const char *field)
{
	/* Rust's tuples have fields named __0, __1 and so on. */
	g_autofree char *name = g_strconcat(g_ascii_isdigit(*field) ? "__" : "", field, NULL);

	return enter_named_variant(datum, name) || enter_through_option(datum, name) ||
	       find_field(datum, name, DEEPEST_MEMBER, &(unsigned){ 0 });
}

void gp_datum_list_fields(const struct gp_datum *datum,
			  void (*each)(void *context, const char *name), void *context)
{
	g_autoptr(GPtrArray) types = g_ptr_array_new();

	GP_EACH(const struct gp_variant, variant, variants_of(datum->type))
		each(context, variant->member.name);
	g_ptr_array_add(types, datum->type);
	for (unsigned i = 0; i < types->len && i < MOST_VISITS; i++) {
		GP_EACH(const struct gp_member, member, members_of(types->pdata[i])) {
			if (member->name)
				each(context, member->name);
			else
				g_ptr_array_add(types, member->type);
		}
	}
}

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
		unwrap(&whole);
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
		if (!gp_datum_enter(data, sequences[i].data) || !enter_pointer(data) ||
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
		enter_pointer(datum);
	else if (gp_data_type_is_named(datum->type, "array<"))
		unwrap(datum);
}

struct gp_error *gp_datum_index(struct gp_datum *datum, const struct gp_formula *index)
{
	bool is_constant = index->step.op == GP_STEP_CONSTANT;
	const struct gp_formula *address = NULL;
	struct gp_data_type *element;

	open_option(datum);
	open_container(datum);
	if (!as_pointer(datum) && datum->type->kind != GP_DATA_ARRAY)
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
						  : read_bits(datum, &address));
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
	open_option(datum);
	for (int i = 0; i < MOST_POINTERS && as_pointer(datum) && !holds_bytes(datum->type); i++) {
		/* An array of pointers to text is not text itself. */
		if (datum->type->target->kind != GP_DATA_STRUCT &&
		    datum->type->target->kind != GP_DATA_ARRAY &&
		    !gp_data_type_is_named(datum->type, "&"))
			break;
		GP_TRY(follow(datum));
		open_option(datum);
	}
	if (datum->type->kind == GP_DATA_STRUCT && split_sequence(datum, &data, &count) &&
	    holds_bytes(data.type)) {
		GP_TRY(read_bits(&data, address));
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
		return read_bits(datum, address);
	return gp_datum_refuse(&given, "and points to no text",
			       "name its bytes, as in str(X.data, X.length) or str((char *)X)");
}
