/* What report and script share: reading a recording, and writing its text safely. */
#pragma once

#include "cli.h"

#include <gateprof/recording.h>

/* `input` is -i, or NULL; what is left in argv may name the file instead. */
struct gp_error *cli_open_recording(const char *input, int argc, char **argv,
				    struct gp_recording **out);
/* Reads it, showing progress on a terminal if that takes long, unless `quiet`. */
struct gp_error *cli_read_recording(struct gp_recording *recording,
				    struct gp_recording_visitor visitor, bool quiet);
/* To stderr. */
void cli_print_warnings(const struct gp_recording *recording);

/* Writes the text to stdout and empties it. False once stdout has failed. */
bool cli_write(GString *text);
/* Flushes stdout; the error says why the output is not whole. */
struct gp_error *cli_finish_output(void);

void cli_append_printable(GString *out, const char *text);
void cli_append_number(GString *out, uint64_t number);
void cli_append_hex(GString *out, uint64_t number);

/* JSON. Each puts a comma first where one is needed; `key` is NULL inside an array. */
void cli_json_open(GString *out, const char *key, char bracket);
/* NULL is null. */
void cli_json_string(GString *out, const char *key, const char *text);
void cli_json_number(GString *out, const char *key, uint64_t number);
void cli_json_signed(GString *out, const char *key, int64_t number);
void cli_json_address(GString *out, const char *key, uint64_t address);
void cli_json_bool(GString *out, const char *key, bool value);
void cli_json_field(GString *out, const struct gp_field *field);
