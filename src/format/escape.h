/* Text from a target or a file, written so that it stays text wherever it goes. */
#pragma once

#include <gateprof/base.h>
#include <glib.h>

/* How many bytes at its start need no escape, on a terminal or in JSON. */
size_t gp_plain_length(const char *text);

/* For a terminal, as gp_printable() does. */
void gp_append_printable(GString *out, const char *text);
/* For XML and HTML, as content or within quotes. `before` and `after` are written as they are. */
void gp_append_markup(GString *out, const char *before, const char *text, const char *after);
/* The same for Markdown, where it must not become markup, a link or a mention of someone. */
void gp_append_markdown(GString *out, const char *before, const char *text, const char *after);
/* One CSV cell: quoted where it needs to be, and never a formula to a spreadsheet. */
void gp_append_csv_text(GString *out, const char *text, const char *separator);
/* A cell that is gateprof's own, such as a number, and may start with a sign. */
void gp_append_csv_plain(GString *out, const char *text, const char *separator);
