#include "engine/inline/notes.h"

#define MOST_NOTES 16

struct gp_inline_notes {
	GPtrArray *texts;
	const char *reason;
};

struct gp_inline_notes *gp_inline_notes_new(void)
{
	struct gp_inline_notes *notes = g_new0(struct gp_inline_notes, 1);

	notes->texts = g_ptr_array_new_with_free_func(g_free);
	return notes;
}

void gp_inline_notes_free(struct gp_inline_notes *notes)
{
	g_ptr_array_unref(notes->texts);
	g_free(notes);
}

static void add(struct gp_inline_notes *notes, char *text)
{
	if (notes->texts->len == MOST_NOTES ||
	    g_ptr_array_find_with_equal_func(notes->texts, text, g_str_equal, NULL))
		g_free(text);
	else
		g_ptr_array_add(notes->texts, text);
}

void gp_inline_note(struct gp_inline_notes *notes, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	add(notes, g_strdup_vprintf(format, arguments));
	va_end(arguments);
}

void gp_inline_mark(struct gp_inline_notes *notes, const char *reason, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	add(notes, g_strdup_vprintf(format, arguments));
	va_end(arguments);
	notes->reason = reason;
}

const char *gp_inline_mark_reason(const struct gp_inline_notes *notes)
{
	return notes->reason;
}

void gp_inline_notes_copy(const struct gp_inline_notes *notes, struct gp_tally *tally)
{
	for (unsigned i = 0; i < notes->texts->len; i++)
		gp_tally_note(tally, GP_WHOLE, "%s", (const char *)notes->texts->pdata[i]);
}
