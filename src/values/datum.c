#include "values/datum.h"

#include "base/array.h"
#include "values/variants.h"

enum {
	DEEPEST_MEMBER = 16,
	MOST_VISITS = 4096 /* of members in one search, which damaged DWARF could make endless */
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

struct gp_error *gp_datum_read_bits(const struct gp_datum *datum, const struct gp_formula **word)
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
	return gp_datum_read_bits(&part, tag);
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

void gp_datum_open_option(struct gp_datum *datum)
{
	if (gp_data_type_is_named(datum->type, "Option<") && enter_named_variant(datum, "Some") &&
	    members_of(datum->type)->len)
		enter_member(datum, &g_array_index(datum->type->members, struct gp_member, 0));
}

void gp_datum_unwrap(struct gp_datum *datum)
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

	gp_datum_unwrap(&inner);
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
	return gp_datum_read_bits(datum, word);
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

struct gp_error *gp_datum_follow(struct gp_datum *datum)
{
	const struct gp_formula *address = NULL;

	GP_TRY(gp_datum_read_bits(datum, &address));
	*datum = gp_datum_at(gp_data_type_expand(datum->type)->target, address);
	return NULL;
}

struct gp_error *gp_datum_follow_reference(struct gp_datum *datum)
{
	return datum->type->kind == GP_DATA_REFERENCE ? gp_datum_follow(datum) : NULL;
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

bool gp_datum_enter_pointer(struct gp_datum *datum)
{
	return find_pointer(datum, DEEPEST_MEMBER, &(unsigned){ 0 });
}

bool gp_datum_as_pointer(struct gp_datum *datum)
{
	struct gp_data_type *type = datum->type;

	if (type->kind == GP_DATA_STRUCT &&
	    (gp_data_type_is_named(type, "shared_ptr<") ||
	     gp_data_type_is_named(type, "NonNull<") ||
	     (gp_data_type_is_named(type, "unique_ptr<") && type->size == sizeof(uint64_t))))
		return gp_datum_enter_pointer(datum);
	return type->kind == GP_DATA_POINTER;
}

struct gp_error *gp_datum_reach_fields(struct gp_datum *datum)
{
	struct gp_datum given = *datum;

	for (int i = 0; i < GP_MOST_POINTERS && gp_datum_as_pointer(datum); i++)
		GP_TRY(gp_datum_follow(datum));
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

	gp_datum_open_option(&held);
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
