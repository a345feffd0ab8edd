/* The pieces of gateprof's HTML pages. Every text is escaped. */
#pragma once

#include "base/histogram.h"

void gp_html_begin(GString *out, const char *title);
void gp_html_end(GString *out);
/* The caller closes it with "</details>". */
void gp_html_section(GString *out, const char *title, const char *summary, bool open);
/* Opens a table and its first row; `headings` ends with NULL. */
void gp_html_headings(GString *out, const char *const *headings);
/* Takes the text over. */
void gp_html_cell(GString *out, char *text);
/* A paragraph for each char * of `lines`. */
void gp_html_lines(GString *out, const char *class, const GPtrArray *lines);
/* The attribute of a <figure> from which the page's script draws a histogram. */
void gp_html_buckets(GString *out, const char *attribute, const struct gp_histogram *histogram,
		     double scale);
