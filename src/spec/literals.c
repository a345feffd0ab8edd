#include "spec/literals.h"

#include <errno.h>
#include <string.h>

#define LAST_ERRNO 133

/* The first type that holds it, by C's rules. */
static struct gp_c_type type_of_literal(uint64_t value, bool decimal, const char *suffix)
{
	bool is_unsigned = strpbrk(suffix, "uU");
	uint64_t most_in_32 = decimal && !is_unsigned ? INT32_MAX : UINT32_MAX;

	if (value <= most_in_32 && !strpbrk(suffix, "lL"))
		return (struct gp_c_type){ 4, !is_unsigned && value <= INT32_MAX };
	return (struct gp_c_type){ 8, !is_unsigned && value <= INT64_MAX };
}

/* 1.5, 1e-3, or 0.1f for the float that is nearest to it. */
static struct gp_expression *fraction(struct gp_scanner *scanner)
{
	size_t start = gp_scan_offset(scanner);
	struct gp_expression *made;
	char *end;
	double value = g_ascii_strtod(scanner->at, &end);

	if (g_ascii_tolower(*end) == 'f') {
		value = (float)value;
		end++;
	}
	scanner->at = end + strspn(end, GP_NAME_CHARACTERS ".");
	if (scanner->at != end)
		return gp_scan_fail(scanner, start, gp_scan_offset(scanner), "this is not a number",
				    NULL);
	made = gp_scan_make(scanner, GP_OP_FLOAT, start, NULL, NULL);
	memcpy(&made->number, &value, sizeof(value));
	return made;
}

static struct gp_expression *number(struct gp_scanner *scanner)
{
	size_t start = gp_scan_offset(scanner);
	size_t length = strspn(scanner->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._");
	g_autofree char *word = g_strndup(scanner->at, length);
	bool binary = g_ascii_strncasecmp(word, "0b", 2) == 0 && g_ascii_isdigit(word[2]);
	char *suffix;
	uint64_t value;

	if (word[strspn(word, G_CSET_DIGITS)] && strchr(".eE", word[strspn(word, G_CSET_DIGITS)]))
		return fraction(scanner);
	errno = 0;
	value = g_ascii_strtoull(binary ? word + 2 : word, &suffix, binary ? 2 : 0);
	scanner->at += length;
	if (errno || suffix[strspn(suffix, "uUlL")])
		return gp_scan_fail(scanner, start, start + length,
				    "this is not an integer of 64 bits", NULL);
	return gp_scan_make_number(scanner, start, value,
				   type_of_literal(value, *word != '0', suffix));
}

static struct gp_expression *character(struct gp_scanner *scanner)
{
	static const char escapes[] = "n\nt\tr\r\\\\''0";
	size_t start = gp_scan_offset(scanner);
	const char *inside = scanner->at + 1;
	const char *escape = inside[0] == '\\' && inside[1] ? strchr(escapes, inside[1]) : NULL;

	if (!*inside || (*inside == '\\' && !escape) || inside[escape ? 2 : 1] != '\'')
		return gp_scan_fail_here(scanner, "this is not one character in quotes", NULL);
	scanner->at = inside + (escape ? 3 : 2);
	return gp_scan_make_number(scanner, start, (unsigned char)(escape ? escape[1] : *inside),
				   GP_C_INT);
}

static struct gp_expression *quoted(struct gp_scanner *scanner)
{
	size_t start = gp_scan_offset(scanner);
	const char *end = scanner->at + 1;
	g_autofree char *inside = NULL;
	struct gp_expression *made;

	while (*end && *end != '"')
		end += end[0] == '\\' && end[1] ? 2 : 1;
	if (!*end)
		return gp_scan_fail_here(scanner, "this string has no closing quote", NULL);
	inside = g_strndup(scanner->at + 1, end - scanner->at - 1);
	scanner->at = end + 1;
	made = gp_scan_make(scanner, GP_OP_TEXT, start, NULL, NULL);
	made->name = g_strcompress(inside);
	if (strlen(made->name) > GP_STRING_BYTES)
		return gp_scan_fail(scanner, start, made->end, "a string is at most 255 bytes long",
				    NULL);
	return made;
}

int gp_named_constant(const char *word)
{
	if (g_ascii_strcasecmp(word, "null") == 0 || g_ascii_strcasecmp(word, "false") == 0)
		return 0;
	if (g_ascii_strcasecmp(word, "true") == 0)
		return 1;
	for (int number = 1; *word == 'E' && number <= LAST_ERRNO; number++)
		if (g_strcmp0(strerrorname_np(number), word) == 0)
			return number;
	return -1;
}

bool gp_starts_literal(const char *text)
{
	return g_ascii_isdigit(text[*text == '.']) || *text == '\'' || *text == '"';
}

struct gp_expression *gp_parse_literal(struct gp_scanner *scanner)
{
	if (g_ascii_isdigit(*scanner->at))
		return number(scanner);
	if (*scanner->at == '.')
		return fraction(scanner);
	return *scanner->at == '"' ? quoted(scanner) : character(scanner);
}
