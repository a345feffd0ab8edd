#include "reading.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRESS_AFTER_US 500000
#define PROGRESS_EVERY_US 100000
#define PIPE_PATIENCE_MS 2000

static struct {
	int64_t next_us;
	bool shown;
} progress;

static int write_failure;

/* It takes nothing from the pipe, which may be meant for another reader. */
static bool pipe_brings_recording(void)
{
	struct pollfd input = { STDIN_FILENO, POLLIN };
	char magic[8];
	int copy[2];
	bool found;

	if (poll(&input, 1, PIPE_PATIENCE_MS) == 0)
		fputs("gateprof: stdin is a silent pipe, so perf.data is read; -i chooses\n",
		      stderr);
	if (pipe2(copy, O_CLOEXEC) < 0)
		return false;
	found = tee(STDIN_FILENO, copy[1], sizeof(magic), SPLICE_F_NONBLOCK) == sizeof(magic) &&
		read(copy[0], magic, sizeof(magic)) == sizeof(magic) &&
		(!memcmp(magic, "PERFILE2", sizeof(magic)) ||
		 !memcmp(magic, "2ELIFREP", sizeof(magic)));
	close(copy[0]);
	close(copy[1]);
	return found;
}

struct gp_error *cli_open_recording(const char *input, int argc, char **argv,
				    struct gp_recording **out)
{
	struct stat status;

	for (int i = 1; i < argc; i++) {
		if (g_str_equal(argv[i], "--"))
			continue;
		if (input)
			return gp_error_new(GP_ERROR_USAGE, "name one recording, with -i",
					    "unexpected argument '%s'", argv[i]);
		input = argv[i];
	}
	/* perf reads a pipe unasked. A script's own stdin must not hide a perf.data, though. */
	if (!input && fstat(STDIN_FILENO, &status) == 0 && S_ISFIFO(status.st_mode) &&
	    (access("perf.data", F_OK) != 0 || pipe_brings_recording()))
		input = "-";
	return gp_recording_open(input ? input : "perf.data", out);
}

static void show_progress(void *unused, uint64_t bytes, uint64_t total_bytes)
{
	int64_t now_us = g_get_monotonic_time();

	if (now_us < progress.next_us)
		return;
	progress.next_us = now_us + PROGRESS_EVERY_US;
	progress.shown = true;
	fprintf(stderr, "\rreading samples: %.0f MiB", (double)bytes / (1 << 20));
	if (total_bytes)
		fprintf(stderr, " (%.0f%%)", 100.0 * (double)bytes / (double)total_bytes);
}

struct gp_error *cli_read_recording(struct gp_recording *recording,
				    struct gp_recording_visitor visitor, bool quiet)
{
	struct gp_error *error;

	visitor.size = sizeof(visitor);
	visitor.progress = !quiet && isatty(STDERR_FILENO) ? show_progress : NULL;
	progress.next_us = g_get_monotonic_time() + PROGRESS_AFTER_US;
	error = gp_recording_read(recording, &visitor);
	if (progress.shown)
		fprintf(stderr, "\r%40s\r", "");
	return error;
}

void cli_print_warnings(const struct gp_recording *recording)
{
	const char *warning;

	for (size_t i = 0; (warning = gp_recording_warning(recording, i)); i++) {
		g_autofree char *text = gp_printable(warning);

		fprintf(stderr, "gateprof: warning: %s\n", text);
	}
}

bool cli_write(GString *text)
{
	if (!write_failure && fwrite(text->str, 1, text->len, stdout) != text->len)
		write_failure = errno;
	g_string_truncate(text, 0);
	return !write_failure;
}

struct gp_error *cli_finish_output(void)
{
	if (!write_failure && fflush(stdout) != 0)
		write_failure = errno;
	if (!write_failure || write_failure == EPIPE)
		return NULL;
	return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot write the output: %s",
			    g_strerror(write_failure));
}

/* How much of the text needs no escape, on a terminal or in JSON. */
static size_t plain_length(const char *text)
{
	const char *at = text;

	while (*at >= ' ' && *at <= '~' && *at != '"' && *at != '\\')
		at++;
	return (size_t)(at - text);
}

void cli_append_printable(GString *out, const char *text)
{
	size_t length = plain_length(text);
	g_autofree char *safe = text[length] ? gp_printable(text) : NULL;

	g_string_append_len(out, safe ? safe : text, safe ? -1 : (gssize)length);
}

/* A script of a million samples spends most of its time in printf otherwise. */
static inline void append_digits(GString *out, uint64_t number, unsigned base)
{
	char digits[20], *at = digits + sizeof(digits);

	do {
		*--at = "0123456789abcdef"[number % base];
		number /= base;
	} while (number);
	g_string_append_len(out, at, digits + sizeof(digits) - at);
}

void cli_append_number(GString *out, uint64_t number)
{
	append_digits(out, number, 10);
}

void cli_append_hex(GString *out, uint64_t number)
{
	append_digits(out, number, 16);
}

static void append_quoted(GString *out, const char *text)
{
	size_t length = plain_length(text);
	g_autofree char *rest = text[length] ? g_utf8_make_valid(text + length, -1) : NULL;

	g_string_append_c(out, '"');
	g_string_append_len(out, text, (gssize)length);
	for (const char *at = rest; at && *at; at = g_utf8_next_char(at)) {
		gunichar character = g_utf8_get_char(at);

		if (character == '"' || character == '\\')
			g_string_append_c(out, '\\');
		if (g_unichar_iscntrl(character) || character == 0x2028 || character == 0x2029)
			g_string_append_printf(out, "\\u%04x", character);
		else
			g_string_append_unichar(out, character);
	}
	g_string_append_c(out, '"');
}

static void start_value(GString *out, const char *key)
{
	if (out->len > 0 && !strchr("{[\n", out->str[out->len - 1]))
		g_string_append_len(out, ", ", 2);
	if (key) {
		append_quoted(out, key);
		g_string_append_len(out, ": ", 2);
	}
}

void cli_json_open(GString *out, const char *key, char bracket)
{
	start_value(out, key);
	g_string_append_c(out, bracket);
}

void cli_json_string(GString *out, const char *key, const char *text)
{
	start_value(out, key);
	if (text)
		append_quoted(out, text);
	else
		g_string_append(out, "null");
}

void cli_json_number(GString *out, const char *key, uint64_t number)
{
	start_value(out, key);
	cli_append_number(out, number);
}

void cli_json_signed(GString *out, const char *key, int64_t number)
{
	start_value(out, key);
	if (number < 0)
		g_string_append_c(out, '-');
	cli_append_number(out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

void cli_json_address(GString *out, const char *key, uint64_t address)
{
	start_value(out, key);
	g_string_append(out, "\"0x");
	cli_append_hex(out, address);
	g_string_append_c(out, '"');
}

void cli_json_bool(GString *out, const char *key, bool value)
{
	start_value(out, key);
	g_string_append(out, value ? "true" : "false");
}

void cli_json_field(GString *out, const struct gp_field *field)
{
	if (field->type == GP_FIELD_TEXT)
		cli_json_string(out, field->name, field->text);
	else if (field->type == GP_FIELD_ADDRESS)
		cli_json_address(out, field->name, field->number);
	else if (field->type == GP_FIELD_FLAG)
		cli_json_bool(out, field->name, field->number);
	else if (field->type == GP_FIELD_SIGNED)
		cli_json_signed(out, field->name, (int64_t)field->number);
	else
		cli_json_number(out, field->name, field->number);
}
