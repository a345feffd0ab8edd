/* Names in text: what they are made of, and which are nearest to a misspelt one. */
#pragma once

#include "base/error.h"

static inline bool gp_is_word_character(char c)
{
	return g_ascii_isalnum(c) || c == '_';
}

struct gp_nearest *gp_nearest_new(const char *word);
void gp_nearest_free(struct gp_nearest *nearest);
GP_AUTOPTR(gp_nearest)

/* `where`, which may be NULL, is shown in brackets after the name. Both are copied if kept. */
void gp_nearest_offer(struct gp_nearest *nearest, const char *name, const char *where);

/* "did you mean A or B?", or NULL when nothing offered was near. */
char *gp_nearest_hint(const struct gp_nearest *nearest);
