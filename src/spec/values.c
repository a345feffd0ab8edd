/* The values that a span can keep, and their types, as C spells them. */
#include "spec/condition.h"

#include "spec/words.h"

#include <limits.h>
#include <string.h>

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

/* Those of the kernel's system calls and of <stdint.h>, each between spaces. */
static const struct {
	const char *names;
	struct gp_c_type type;
} typedefs[] = {
	{ " s8 i8 int8_t ", { 1, true } },
	{ " u8 uint8_t bool _bool ", { 1, false } },
	{ " s16 i16 int16_t ", { 2, true } },
	{ " u16 uint16_t umode_t ", { 2, false } },
	{ " s32 i32 int32_t pid_t clockid_t timer_t key_t key_serial_t mqd_t rwf_t ", { 4, true } },
	{ " u32 uint32_t uid_t gid_t qid_t mode_t socklen_t ", { 4, false } },
	{ " s64 i64 int64_t ssize_t isize off_t loff_t intptr_t ptrdiff_t time_t ", { 8, true } },
	{ " u64 uint64_t size_t usize uintptr_t aio_context_t ", { 8, false } },
};

static bool find_typedef(const char *word, struct gp_c_type *type)
{
	g_autofree char *spaced = g_strconcat(" ", word + strspn(word, "_"), " ", NULL);

	for (size_t i = 0; i < G_N_ELEMENTS(typedefs); i++) {
		if (strstr(typedefs[i].names, spaced)) {
			*type = typedefs[i].type;
			return true;
		}
	}
	return false;
}

bool gp_c_type_parse(const char *text, struct gp_c_type *out)
{
	g_autofree char *lower = g_ascii_strdown(text, -1);
	g_auto(GStrv) words = g_strsplit_set(g_strstrip(lower), " \t", -1);
	struct gp_c_type type = { .size = 4, .is_signed = true };
	bool named = false;
	bool has_sign = false;

	if (g_str_has_suffix(lower, "*") || g_str_has_suffix(lower, "*const") ||
	    g_str_has_suffix(lower, "* const")) {
		*out = (struct gp_c_type){ .size = 8, .is_pointer = true };
		return g_ascii_isalpha(*lower) || *lower == '_';
	}
	for (char **word = words; *word; word++) {
		if (g_strv_contains((const char *[]){ "", "const", "volatile", NULL }, *word))
			continue;
		named = true;
		if (g_str_equal(*word, "unsigned") || g_str_equal(*word, "signed")) {
			type.is_signed = **word == 's';
			has_sign = true;
		} else if (g_str_equal(*word, "char")) {
			type.size = 1;
			type.is_signed = has_sign ? type.is_signed : CHAR_MIN < 0;
		} else if (g_str_equal(*word, "short") || g_str_equal(*word, "long")) {
			type.size = **word == 's' ? 2 : 8;
		} else if (!g_str_equal(*word, "int") && !find_typedef(*word, &type)) {
			return false;
		}
	}
	*out = type;
	return named;
}

int gp_argument_number(const char *name)
{
	guint64 number;

	if (g_ascii_strncasecmp(name, "arg", 3) != 0 ||
	    !g_ascii_string_to_unsigned(name + 3, 10, 0, INT_MAX, &number, NULL))
		return -1;
	return (int)number;
}

static void free_value(void *pointer)
{
	struct gp_value_spec *value = pointer;

	if (!value)
		return;
	g_free(value->text);
	g_free(value->name);
	g_free(value);
}

GPtrArray *gp_values_new(void)
{
	return g_ptr_array_new_with_free_func(free_value);
}

static struct gp_value_spec *parse_value(const char *item)
{
	const char *inside = g_ascii_strncasecmp(item, "str", 3) == 0 ? item + 3 : "";
	bool is_string = inside[strspn(inside, " ")] == '(' && g_str_has_suffix(item, ")");
	g_autofree char *name = g_strdup(is_string ? strchr(item, '(') + 1 : item);
	struct gp_value_spec *value;

	if (is_string)
		name[strlen(name) - 1] = '\0';
	if (!*g_strstrip(name) || name[strspn(name, NAME_CHARACTERS)] || g_ascii_isdigit(*name))
		return NULL;
	value = g_new0(struct gp_value_spec, 1);
	value->is_string = is_string;
	value->name = gp_argument_number(name) >= 0 || g_ascii_strcasecmp(name, "ret") == 0
			      ? g_ascii_strdown(name, -1)
			      : g_strdup(name);
	value->text = is_string ? g_strdup_printf("str(%s)", value->name) : g_strdup(value->name);
	return value;
}

struct gp_error *gp_values_parse(const char *text, GPtrArray *values)
{
	g_auto(GStrv) items = gp_split_list(text);

	if (g_strv_length(items) > GP_MAX_CAPTURES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d values",
				    GP_MAX_CAPTURES);
	for (char **item = items; *item; item++) {
		struct gp_value_spec *value = parse_value(*item);

		if (!value)
			return gp_error_at(
				gp_error_new(GP_ERROR_USAGE,
					     "write argN, ret, a field's name, or str() of one",
					     "'%s' is not a value", *item),
				NULL, text, strstr(text, *item) - text, strlen(*item));
		g_ptr_array_add(values, value);
	}
	return NULL;
}

static gboolean same_value(const void *a, const void *b)
{
	return g_str_equal(((const struct gp_value_spec *)a)->text,
			   ((const struct gp_value_spec *)b)->text);
}

void gp_values_merge(GPtrArray *into, GPtrArray *from)
{
	for (unsigned i = 0; i < from->len; i++)
		if (!g_ptr_array_find_with_equal_func(into, from->pdata[i], same_value, NULL))
			g_ptr_array_add(into, g_steal_pointer(&from->pdata[i]));
}
