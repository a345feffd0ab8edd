/* What the inline engine has to tell the reader of every gate. */
#pragma once

#include "engine/tally.h"

/* The reasons that several files mark with. */
#define GP_UNFOLLOWED "part of the target ran without the agent"
#define GP_PATCHES_GONE "some code ran without its probes"
#define GP_UNPATCHED "some code could not be patched"
#define GP_OVERWRITTEN "the target wrote over the agent's memory"

struct gp_inline_notes *gp_inline_notes_new(void);
void gp_inline_notes_free(struct gp_inline_notes *notes);

/* Repeats are dropped, and so is everything after the first few. */
void gp_inline_note(struct gp_inline_notes *notes, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Also marks every gate, since some of its spans may have gone unseen. `reason` is static. */
void gp_inline_mark(struct gp_inline_notes *notes, const char *reason, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* The reason of the latest mark, or NULL. */
const char *gp_inline_mark_reason(const struct gp_inline_notes *notes);
void gp_inline_notes_copy(const struct gp_inline_notes *notes, struct gp_tally *tally);
