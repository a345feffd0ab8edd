#include "format/escape.h"

#include <string.h>

size_t gp_plain_length(const char *text)
{
	const char *at = text;

	while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
		at++;
	return (size_t)(at - text);
}

void gp_append_printable(GString *out, const char *text)
{
	size_t length = gp_plain_length(text);
	g_autofree char *safe = text[length] ? gp_printable(text) : NULL;

	g_string_append_len(out, safe ? safe : text, safe ? -1 : (gssize)length);
}

void gp_append_markup(GString *out, const char *before, const char *text, const char *after)
{
	g_autofree char *printable = gp_printable(text ? text : "");
	g_autoptr(GString) legal = g_string_new(printable);
	g_autofree char *escaped = NULL;

	/* XML forbids these two, and refuses the whole document for one. */
	g_string_replace(legal, "\xef\xbf\xbe", "\\ufffe", 0);
	g_string_replace(legal, "\xef\xbf\xbf", "\\uffff", 0);
	escaped = g_markup_escape_text(legal->str, (gssize)legal->len);
	g_string_append_printf(out, "%s%s%s", before, escaped, after);
}

/* The colon of an address, or of an emoji such as the one in std::thread::id. */
static bool is_live_colon(const char *at)
{
	size_t word = *at == ':' ? strspn(at + 1, G_CSET_a_2_z G_CSET_DIGITS "_+-") : 0;

	return g_str_has_prefix(at, "://") || (word && at[1 + word] == ':');
}

void gp_append_markdown(GString *out, const char *before, const char *text, const char *after)
{
	g_autofree char *printable = gp_printable(text);

	g_string_append(out, before);
	for (const char *at = printable; *at; at++) {
		bool inside_word =
			at > printable && g_ascii_isalnum(at[-1]) && g_ascii_isalnum(at[1]);

		if (strchr("<>&", *at))
			g_string_append(out, *at == '<' ? "&lt;" : *at == '>' ? "&gt;" : "&amp;");
		else if (strchr("@#", *at) || is_live_colon(at))
			g_string_append_printf(out, "%c&#8203;", *at);
		else if (strchr("\\`*[]|~$", *at) || (*at == '_' && !inside_word))
			g_string_append_printf(out, "\\%c", *at);
		else
			g_string_append_c(out, *at);
	}
	g_string_append(out, after);
}

void gp_append_csv_plain(GString *out, const char *text, const char *separator)
{
	if (!strchr(text, '"') && !strstr(text, separator)) {
		g_string_append(out, text);
		return;
	}
	g_string_append_c(out, '"');
	for (; *text; text++)
		g_string_append_len(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
	g_string_append_c(out, '"');
}

/*
 * A spreadsheet runs a cell that starts with = + - or @, even after spaces or within quotes, and
 * takes one that starts with an apostrophe as text. It may also split the line at a comma or a
 * semicolon that is not our separator, so what follows those is a cell's start too.
 */
void gp_append_csv_text(GString *out, const char *text, const char *separator)
{
	g_autofree char *printable = gp_printable(text);
	g_autoptr(GString) cell = g_string_new(NULL);

	for (const char *at = printable; *at; at++) {
		bool starts_cell =
			at == printable || (strchr(",;", at[-1]) && at[-1] != *separator);
		const char *first = starts_cell ? at + strspn(at, " \"") : "";

		if (*first && strchr("=+-@", *first))
			g_string_append_c(cell, '\'');
		g_string_append_c(cell, *at);
	}
	gp_append_csv_plain(out, cell->str, separator);
}
