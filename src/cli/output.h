/* Where the commands' output goes: a terminal, stdout or a file. */
#pragma once

#include <gateprof/output.h>
#include <gateprof/result.h>
#include <glib.h>

/* Sets the table's width, length and colour to suit `fd`, which is -1 for a file. */
void cli_table_options(struct gp_view_options *options, int fd);

/* Writes the result to a file, or to stdout where `pattern` is NULL. */
struct gp_error *cli_deliver_result(const char *pattern, const struct gp_result *result,
				    const struct gp_view_options *view);

/* Writes the text to stdout and empties it. False once stdout has failed. */
bool cli_write(GString *text);
/* Flushes stdout; the error says why the output is not whole. */
struct gp_error *cli_finish_output(void);

/* Whether two paths name one regular file. Either may be NULL. */
bool cli_same_file(const char *path, const char *other);
/* An error if writing `output` would replace `input`. */
struct gp_error *cli_spare_input(const char *input, const char *output);
