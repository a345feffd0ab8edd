/*
 * A note is a sentence for the reader of a result. Its code says what it is about, so that code
 * which acts on a note never has to look at its wording.
 */
#pragma once

#include <glib.h>

enum gp_note_code {
	GP_NOTE_OTHER,	     /* only a person reads it */
	GP_NOTE_UNPROBED,    /* why a gate that was found has no probes */
	GP_NOTE_LAYOUT,	     /* what the compiler made of a gate's code */
	GP_NOTE_VALUES,	     /* how the values of --if, --show or --by are read */
	GP_NOTE_LEFT_OUT,    /* a process of the target that is not measured */
	GP_NOTE_HANDED_OVER, /* some programs of the target went to the kernel engine */
};

struct gp_note {
	enum gp_note_code code;
	char text[];
};

/*
 * Adds to a list of struct gp_note, which is made on first use. A NULL text and a note that the
 * list already has are ignored. So are all but the first 16 of a code, which bounds what a target
 * can make gateprof say without letting one kind of note crowd out another.
 */
void gp_notes_add(GPtrArray **notes, enum gp_note_code code, const char *text);

/* The text at `index`, or NULL past the end. `notes` may be NULL. */
const char *gp_notes_text(const GPtrArray *notes, unsigned index);
/* The text of the first note with that code, or NULL. `notes` may be NULL. */
const char *gp_notes_find(const GPtrArray *notes, enum gp_note_code code);
