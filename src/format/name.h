/* Fitting a name into some columns of a terminal. All text here is printable UTF-8. */
#pragma once

#include <glib.h>

unsigned gp_char_columns(gunichar c);
unsigned gp_text_columns(const char *text);

/*
 * A name that is too wide loses what is in its brackets, the innermost first. Then one with scopes
 * loses its start, since the end tells such names apart, and any other its middle. `ellipsis`
 * stands for what was left out.
 */
char *gp_fit_name(const char *name, unsigned columns, const char *ellipsis);
