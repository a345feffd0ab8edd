#include "base/note.h"

#include <string.h>

#define MOST_OF_A_CODE 16

void gp_notes_add(GPtrArray **notes, enum gp_note_code code, const char *text)
{
	unsigned alike = 0;
	struct gp_note *note;

	if (!text)
		return;
	if (!*notes)
		*notes = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; i < (*notes)->len; i++) {
		note = (*notes)->pdata[i];
		if (note->code == code &&
		    (++alike == MOST_OF_A_CODE || g_str_equal(note->text, text)))
			return;
	}
	note = g_malloc(sizeof(*note) + strlen(text) + 1);
	note->code = code;
	memcpy(note->text, text, strlen(text) + 1);
	g_ptr_array_add(*notes, note);
}

const char *gp_notes_text(const GPtrArray *notes, unsigned index)
{
	return notes && index < notes->len ? ((const struct gp_note *)notes->pdata[index])->text
					   : NULL;
}

const char *gp_notes_find(const GPtrArray *notes, enum gp_note_code code)
{
	for (unsigned i = 0; notes && i < notes->len; i++)
		if (((const struct gp_note *)notes->pdata[i])->code == code)
			return gp_notes_text(notes, i);
	return NULL;
}
