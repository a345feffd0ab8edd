/* Showing results: what `stat`, `merge`, `diff` and `export` share. */
#pragma once

#include <gateprof/output.h>
#include <gateprof/result.h>
#include <glib.h>

/* Sets the table's width, length and colour to suit `fd`, which is -1 for a file. */
void cli_table_options(struct gp_view_options *options, int fd);

/* Writes the text to a file, or to stdout where `pattern` is NULL. */
struct gp_error *cli_deliver(const char *pattern, const char *text);

/* Whether two paths name one regular file. Either may be NULL. */
bool cli_same_file(const char *path, const char *other);
/* An error if writing `output` would replace `input`. */
struct gp_error *cli_spare_input(const char *input, const char *output);
