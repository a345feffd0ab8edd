#include "spec/words.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

static bool has_hex_prefix(const char *text)
{
	return g_ascii_strncasecmp(text, "0x", 2) == 0;
}

bool gp_read_number(const char *text, uint64_t *out)
{
	bool hex = has_hex_prefix(text);
	guint64 value;

	if (!g_ascii_string_to_unsigned(hex ? text + 2 : text, hex ? 16 : 10, 0, G_MAXUINT64,
					&value, NULL))
		return false;
	*out = value;
	return true;
}

/* Takes a k, M or G off the end of `digits`, and returns what it stands for. */
static uint64_t take_multiplier(GString *digits)
{
	static const char suffixes[] = "kmg";
	const char *suffix;
	uint64_t factor = 1000;

	if (!digits->len)
		return 1;
	suffix = strchr(suffixes, g_ascii_tolower(digits->str[digits->len - 1]));
	if (!suffix)
		return 1;
	for (; suffix > suffixes; suffix--)
		factor *= 1000;
	g_string_truncate(digits, digits->len - 1);
	return factor;
}

struct gp_error *gp_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
	g_autoptr(GString) digits = g_string_new(NULL);
	uint64_t value, factor;

	/* A separator counts only before a group of three, so "1,5" is not taken for 15. */
	for (const char *c = text; *c; c++)
		if (c == text || !strchr(",_", *c) || strspn(c + 1, "0123456789") != 3)
			g_string_append_c(digits, *c);
	factor = take_multiplier(digits);
	if (gp_read_number(digits->str, &value) && g_uint64_checked_mul(&value, value, factor) &&
	    value >= least && value <= most) {
		*out = value;
		return NULL;
	}
	return gp_error_new(GP_ERROR_USAGE, NULL,
			    "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, least,
			    most);
}

static uint64_t unit_ns(const char *name)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = {
		{ "ns", 1 },	       { "nsec", 1 },	       { "us", 1000 },
		{ "usec", 1000 },      { "\u00b5s", 1000 },    { "\u03bcs", 1000 },
		{ "ms", 1000000 },     { "msec", 1000000 },    { "s", 1000000000 },
		{ "sec", 1000000000 }, { "min", 60000000000 }, { "h", 3600000000000 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(units); i++)
		if (g_ascii_strcasecmp(name, units[i].name) == 0)
			return units[i].ns;
	return 0;
}

struct gp_error *gp_parse_time(const char *text, uint64_t bare_ns, uint64_t *out_ns)
{
	static const char remedy[] = "write a number and ns, us, ms, s, min or h, such as 500us";
	size_t length = strspn(text, "0123456789.");
	g_autofree char *number = g_strndup(text, length);
	const char *unit = text + length + strspn(text + length, " \t");
	uint64_t scale = *unit ? unit_ns(unit) : bare_ns;
	char *end;
	double value = g_ascii_strtod(number, &end);

	if (end == number || *end || (*unit && !scale))
		return gp_error_new(GP_ERROR_USAGE, remedy, "'%s' is not a time", text);
	if (!scale && value > 0)
		return gp_error_new(GP_ERROR_USAGE, remedy, "the time '%s' has no unit", text);
	value = value * (double)scale + 0.5;
	if (!(value < 1e18))
		return gp_error_new(GP_ERROR_LIMIT, NULL, "the time '%s' is over 30 years", text);
	*out_ns = (uint64_t)value;
	return NULL;
}

static bool read_range(char *item, bool ranges, uint64_t *first, uint64_t *last)
{
	char *dash = ranges ? strchr(item, '-') : NULL;

	if (dash)
		*dash = '\0';
	return gp_read_number(g_strstrip(item), first) &&
	       gp_read_number(dash ? g_strstrip(dash + 1) : item, last) && *first <= *last;
}

struct gp_error *gp_parse_numbers(const char *text, int least, int most, bool ranges,
				  GArray *numbers)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	/* $(pidof app) has spaces between its numbers, and $(pgrep app) has newlines. */
	g_auto(GStrv) items = g_strsplit_set(text, ranges ? "," : ", \t\n", -1);
	bool any = false;

	for (unsigned i = 0; i < numbers->len; i++)
		g_hash_table_add(seen, GINT_TO_POINTER(g_array_index(numbers, int, i)));
	for (char **item = items; *item; item++) {
		uint64_t first, last;

		if (!*g_strstrip(*item))
			continue;
		any = read_range(*item, ranges, &first, &last) && first >= (uint64_t)least &&
		      last <= (uint64_t)most;
		if (!any)
			break;
		for (int number = (int)first; number <= (int)last; number++)
			if (g_hash_table_add(seen, GINT_TO_POINTER(number)))
				g_array_append_val(numbers, number);
	}
	if (any)
		return NULL;
	return gp_error_new(GP_ERROR_USAGE, ranges ? "write it like 0,2-4" : "write it like 42,43",
			    "'%s' is not a list of numbers from %d to %d", text, least, most);
}

struct gp_error *gp_parse_keyword(const char *word, const char *const *names, const char *what,
				  unsigned *out)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(word);
	g_autofree char *choices = g_strjoinv(", ", (char **)names);
	g_autofree char *remedy = NULL;

	for (unsigned i = 0; names[i]; i++) {
		if (g_ascii_strcasecmp(word, names[i]) == 0) {
			*out = i;
			return NULL;
		}
		gp_nearest_offer(nearest, names[i], NULL);
	}
	remedy = gp_nearest_hint(nearest);
	if (!remedy)
		remedy = g_strconcat("choose from ", choices, NULL);
	return gp_error_new(GP_ERROR_USAGE, remedy, "no %s '%s'", what, word);
}

char **gp_split_list(const char *text)
{
	char **items = g_strsplit(text, ",", -1);
	char **kept = items;

	for (char **item = items; *item; item++) {
		if (*g_strstrip(*item))
			*kept++ = *item;
		else
			g_free(*item);
	}
	*kept = NULL;
	return items;
}

void gp_append_word(GString *line, const char *text)
{
	static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-+=%@:,./";
	g_autofree char *quoted = g_shell_quote(text);

	g_string_append(line, *text && !text[strspn(text, plain)] ? text : quoted);
}
