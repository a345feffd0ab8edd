#include "values/type.h"

#include <inttypes.h>
#include <string.h>

struct gp_types {
	GPtrArray *all;
	GHashTable *by_origin;
	struct gp_data_type *scalars[GP_DATA_TEXT + 1][sizeof(uint64_t) + 1][2];
};

static void free_type(void *pointer)
{
	struct gp_data_type *type = pointer;

	g_clear_pointer(&type->enumerators, g_array_unref);
	g_clear_pointer(&type->members, g_array_unref);
	g_clear_pointer(&type->variants, g_array_unref);
	g_free(type);
}

struct gp_types *gp_types_new(void)
{
	struct gp_types *types = g_new0(struct gp_types, 1);

	types->all = g_ptr_array_new_with_free_func(free_type);
	types->by_origin = g_hash_table_new(NULL, NULL);
	return types;
}

void gp_types_free(struct gp_types *types)
{
	g_ptr_array_unref(types->all);
	g_hash_table_unref(types->by_origin);
	g_free(types);
}

struct gp_data_type *gp_types_add(struct gp_types *types, const void *origin,
				  struct gp_data_type model)
{
	struct gp_data_type *type = g_memdup2(&model, sizeof(model));

	type->owner = types;
	g_ptr_array_add(types->all, type);
	if (origin)
		g_hash_table_insert(types->by_origin, (void *)origin, type);
	return type;
}

struct gp_data_type *gp_types_find(const struct gp_types *types, const void *origin)
{
	return g_hash_table_lookup(types->by_origin, origin);
}

struct gp_data_type *gp_scalar_type(struct gp_types *types, enum gp_data_kind kind, unsigned size,
				    bool is_signed)
{
	struct gp_data_type **known = &types->scalars[kind][MIN(size, sizeof(uint64_t))][is_signed];

	if (!*known)
		*known = gp_types_add(types, NULL,
				      (struct gp_data_type){ kind, NULL, size, is_signed });
	return *known;
}

struct gp_data_type *gp_pointer_type(struct gp_data_type *target)
{
	struct gp_data_type *known = gp_types_find(target->owner, target);
	struct gp_data_type model = { GP_DATA_POINTER, .size = sizeof(uint64_t), .target = target };

	return known ? known : gp_types_add(target->owner, target, model);
}

struct gp_data_type *gp_data_type_expand(struct gp_data_type *type)
{
	void (*expand)(struct gp_data_type *) = type->expand;

	type->expand = NULL;
	if (expand)
		expand(type);
	return type;
}

bool gp_data_type_is_named(const struct gp_data_type *type, const char *prefix)
{
	return type->name && g_str_has_prefix(type->name, prefix);
}

char *gp_data_type_describe(const struct gp_data_type *type)
{
	static const char *const kinds[] = {
		[GP_DATA_VOID] = "of no type that can be read",
		[GP_DATA_INTEGER] = "an integer",
		[GP_DATA_BOOL] = "a boolean",
		[GP_DATA_ENUM] = "an enumeration",
		[GP_DATA_POINTER] = "a pointer",
		[GP_DATA_REFERENCE] = "a reference",
		[GP_DATA_FLOAT] = "a floating-point number",
		[GP_DATA_ARRAY] = "an array",
		[GP_DATA_STRUCT] = "a structure",
		[GP_DATA_TEXT] = "text",
	};

	if (type->kind == GP_DATA_STRUCT && type->name)
		return g_strdup_printf("a struct %.60s", type->name);
	return g_strdup(kinds[type->kind]);
}

/* With the fewest digits that read back as the same number. */
static char *format_float(uint64_t bits, bool is_single)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];
	double value;

	memcpy(&value, &bits, sizeof(value));
	for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
		char format[sizeof("%.17g")];
		double back;

		g_snprintf(format, sizeof(format), "%%.%dg", digits);
		back = g_ascii_strtod(g_ascii_formatd(text, sizeof(text), format, value), NULL);
		if (is_single ? (float)back == (float)value : back == value)
			break;
	}
	return g_strdup(text);
}

char *gp_data_type_format(const struct gp_data_type *type, uint64_t value)
{
	uint64_t mask = type->size < 8 ? (UINT64_C(1) << 8 * type->size) - 1 : UINT64_MAX;

	for (unsigned i = 0; type->enumerators && i < type->enumerators->len; i++) {
		const struct gp_enumerator *each =
			&g_array_index(type->enumerators, struct gp_enumerator, i);

		if (each->name && !((each->value ^ value) & mask))
			return g_strdup(each->name);
	}
	if (type->kind == GP_DATA_FLOAT)
		return format_float(value, type->size == sizeof(float));
	if (type->kind == GP_DATA_POINTER)
		return g_strdup_printf("0x%" PRIx64, value);
	if (type->kind == GP_DATA_BOOL && value <= 1)
		return g_strdup(value ? "true" : "false");
	return !type->is_signed && value > INT64_MAX ? g_strdup_printf("%" PRIu64, value) : NULL;
}
