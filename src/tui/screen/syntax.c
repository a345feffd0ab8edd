/* Just enough of C, C++, Rust and Go to tell comments, literals and keywords apart. */
#include "views.h"

#include <string.h>

#define WORD G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

static const char *const keywords[] = {
	"break",    "case",   "catch",	  "char",   "const",  "continue", "default", "defer",
	"do",	    "double", "else",	  "enum",   "float",  "fn",	  "for",     "func",
	"goto",	    "if",     "inline",	  "int",    "let",    "long",	  "loop",    "match",
	"mut",	    "return", "sizeof",	  "static", "struct", "switch",	  "throw",   "try",
	"unsigned", "void",   "volatile", "while",  NULL,
};

static size_t quoted_length(const char *text)
{
	size_t length = 1;

	while (text[length] && text[length] != *text)
		length += text[length] == '\\' && text[length + 1] ? 2 : 1;
	return text[length] ? length + 1 : 1;
}

static enum tui_style word_style(const char *text, size_t length)
{
	g_autofree char *word = g_strndup(text, length);

	if (g_ascii_isdigit(*word))
		return TUI_LITERAL;
	return g_strv_contains(keywords, word) ? TUI_KEYWORD : TUI_PLAIN;
}

static size_t next_token(const char *text, bool *in_comment, enum tui_style *style)
{
	size_t length = strspn(text, WORD);

	*style = TUI_COMMENT;
	if (*in_comment || g_str_has_prefix(text, "/*")) {
		const char *end = strstr(text + (*in_comment ? 0 : 2), "*/");

		*in_comment = !end;
		return end ? (size_t)(end + 2 - text) : strlen(text);
	}
	if (g_str_has_prefix(text, "//"))
		return strlen(text);
	*style = TUI_LITERAL;
	if (*text == '"' || *text == '\'')
		return quoted_length(text);
	*style = word_style(text, length);
	return length ? length : 1 + strcspn(text + 1, WORD "/\"'");
}

void tui_put_source(struct tui_pen *pen, const char *text, bool in_comment)
{
	while (*text && pen->column < pen->end) {
		enum tui_style style;
		size_t length = next_token(text, &in_comment, &style);
		g_autofree char *token = g_strndup(text, length);

		tui_put(pen, style, token);
		text += length;
	}
}

bool tui_ends_in_comment(const char *text, bool in_comment)
{
	const char *opens = g_strrstr(text, "/*"), *closes = g_strrstr(text, "*/");
	enum tui_style style;

	if (!opens)
		return in_comment && !closes;
	while (*text)
		text += next_token(text, &in_comment, &style);
	return in_comment;
}
