/* The values that a span can keep, and their types, as C spells them. */
#include "spec/condition.h"

#include <limits.h>
#include <string.h>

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
	gp_condition_free(value->parsed);
	g_free(value);
}

GPtrArray *gp_values_new(void)
{
	return g_ptr_array_new_with_free_func(free_value);
}

/* A value's key is the value as typed; but a name, or str() of one, has one spelling. */
static char *key_of(const struct gp_condition *parsed)
{
	const struct gp_expression *root = parsed->root;

	if (root->op == GP_OP_NAME)
		return g_strdup(root->name);
	if (root->op == GP_OP_STRING && root->left->op == GP_OP_NAME && !root->right)
		return g_strdup_printf("str(%s)", root->left->name);
	return g_strdup(parsed->text);
}

char **gp_values_split(const char *text)
{
	GPtrArray *items = g_ptr_array_new();
	const char *start = text;
	int depth = 0;

	for (const char *at = text; at == text || at[-1]; at++) {
		char *item;

		depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
		if (*at && (*at != ',' || depth > 0))
			continue;
		item = g_strstrip(g_strndup(start, at - start));
		if (*item)
			g_ptr_array_add(items, item);
		else
			g_free(item);
		start = at + 1;
	}
	g_ptr_array_add(items, NULL);
	return (char **)g_ptr_array_free(items, FALSE);
}

struct gp_error *gp_values_parse(const char *text, GPtrArray *values)
{
	g_auto(GStrv) items = gp_values_split(text);

	if (g_strv_length(items) > GP_MAX_CAPTURES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a span keeps at most %d values",
				    GP_MAX_CAPTURES);
	for (char **item = items; *item; item++) {
		struct gp_condition *parsed = NULL;
		struct gp_value_spec *value;

		GP_TRY(gp_value_parse(*item, &parsed));
		value = g_new(struct gp_value_spec, 1);
		*value = (struct gp_value_spec){ key_of(parsed), parsed };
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
