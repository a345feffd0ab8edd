#include "base/text.h"

#include <string.h>

enum {
	KEPT = 3,
	LONGEST_WORD = 255
};

struct gp_nearest {
	char *word;
	unsigned count;
	struct {
		char *shown;
		unsigned distance;
	} best[KEPT + 1];
};

char *gp_printable(const char *text)
{
	GString *shown = g_string_sized_new(strlen(text));

	while (*text) {
		gunichar c = g_utf8_get_char_validated(text, -1);

		/* Format characters go too: they can turn the rest of a line around. */
		if (g_unichar_validate(c) && !g_unichar_iscntrl(c) &&
		    g_unichar_type(c) != G_UNICODE_FORMAT) {
			g_string_append_unichar(shown, c);
			text = g_utf8_next_char(text);
		} else {
			g_string_append_printf(shown, "\\x%02x", (unsigned char)*text++);
		}
	}
	return g_string_free(shown, FALSE);
}

struct gp_nearest *gp_nearest_new(const char *word)
{
	struct gp_nearest *nearest = g_new0(struct gp_nearest, 1);

	nearest->word = g_strndup(word, LONGEST_WORD);
	return nearest;
}

void gp_nearest_free(struct gp_nearest *nearest)
{
	if (!nearest)
		return;
	for (unsigned i = 0; i < nearest->count; i++)
		g_free(nearest->best[i].shown);
	g_free(nearest->word);
	g_free(nearest);
}

/* Levenshtein's distance, blind to letter case. */
static unsigned edit_distance(const char *word, size_t length, const char *name)
{
	unsigned row[LONGEST_WORD + 1];

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (; *name; name++) {
		unsigned diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			unsigned change =
				diagonal + (g_ascii_tolower(*name) != g_ascii_tolower(word[j - 1]));

			diagonal = row[j];
			row[j] = MIN(change, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

void gp_nearest_offer(struct gp_nearest *nearest, const char *name, const char *where)
{
	size_t length = strlen(nearest->word);
	size_t offered = strlen(name);
	unsigned allowed = length < 4 ? 1 : MAX(2, length / 4);
	g_autofree char *shown = NULL;
	unsigned distance, at;

	if (offered > length + allowed || length > offered + allowed)
		return;
	distance = edit_distance(nearest->word, length, name);
	if (distance > allowed)
		return;
	shown = where ? g_strdup_printf("%s (%s)", name, where) : g_strdup(name);
	for (at = 0; at < nearest->count; at++)
		if (g_str_equal(nearest->best[at].shown, shown))
			return;
	for (; at > 0 && nearest->best[at - 1].distance > distance; at--)
		nearest->best[at] = nearest->best[at - 1];
	nearest->best[at].shown = g_steal_pointer(&shown);
	nearest->best[at].distance = distance;
	if (nearest->count < KEPT)
		nearest->count++;
	else
		g_free(nearest->best[KEPT].shown);
}

char *gp_nearest_hint(const struct gp_nearest *nearest)
{
	GString *hint;

	if (!nearest->count)
		return NULL;
	hint = g_string_new("did you mean ");
	for (unsigned i = 0; i < nearest->count; i++) {
		if (i)
			g_string_append(hint, i + 1 == nearest->count ? " or " : ", ");
		g_string_append(hint, nearest->best[i].shown);
	}
	return g_string_free(g_string_append_c(hint, '?'), FALSE);
}
