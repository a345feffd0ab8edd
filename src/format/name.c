#include "format/name.h"

#include "base/text.h"

#include <stdbool.h>
#include <string.h>

enum {
	DEEPEST_BRACKETS = 3
};

unsigned gp_char_columns(gunichar c)
{
	return g_unichar_iszerowidth(c) ? 0 : g_unichar_iswide(c) ? 2 : 1;
}

unsigned gp_text_columns(const char *text)
{
	unsigned columns = 0;

	for (; *text; text = g_utf8_next_char(text))
		columns += (unsigned char)*text < 128 ? 1 : gp_char_columns(g_utf8_get_char(text));
	return columns;
}

/* Empties the brackets that are `depth` deep. An operator's are no brackets. */
static char *fold_brackets(const char *name, int depth, const char *ellipsis)
{
	GString *folded = g_string_new(NULL);
	int open = 0;

	for (const char *at = name; *at; at++) {
		bool follows_name = at > name && gp_is_word_character(at[-1]) &&
				    !(at - name >= 8 && g_str_has_prefix(at - 8, "operator"));
		bool closes = open && (*at == ')' || (*at == '>' && at[-1] != '-'));

		open -= closes;
		if (open < depth)
			g_string_append_c(folded, *at);
		if (strchr("<(", *at) && (follows_name || open) && ++open == depth &&
		    !strchr(">)", at[1]))
			g_string_append(folded, ellipsis);
	}
	return g_string_free(folded, FALSE);
}

static char *cut(const char *name, unsigned columns, const char *ellipsis)
{
	const char *head = name, *tail = name + strlen(name);
	unsigned used = gp_text_columns(ellipsis);
	bool keeps_start = !strpbrk(name, ":/>");

	for (; keeps_start && used + 2 <= columns / 2; head = g_utf8_next_char(head))
		used += gp_char_columns(g_utf8_get_char(head));
	while (used + gp_char_columns(g_utf8_get_char(g_utf8_prev_char(tail))) <= columns) {
		tail = g_utf8_prev_char(tail);
		used += gp_char_columns(g_utf8_get_char(tail));
	}
	return g_strdup_printf("%.*s%s%s", (int)(head - name), name, ellipsis, tail);
}

char *gp_fit_name(const char *name, unsigned columns, const char *ellipsis)
{
	g_autofree char *fitted = g_strdup(name);

	for (int depth = DEEPEST_BRACKETS; depth && gp_text_columns(fitted) > columns; depth--) {
		g_free(fitted);
		fitted = fold_brackets(name, depth, ellipsis);
	}
	return gp_text_columns(fitted) <= columns ? g_steal_pointer(&fitted)
						  : cut(fitted, columns, ellipsis);
}
