#include "recording.h"

#include "../format/number.h"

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
	g_autofree char *size = NULL, *share = NULL;

	if (now_us < progress.next_us)
		return;
	progress.next_us = now_us + PROGRESS_EVERY_US;
	progress.shown = true;
	size = gp_format_bytes(bytes);
	share = gp_format_share((double)bytes / (double)total_bytes);
	fprintf(stderr, "\rreading samples: %8s  %6s", size, share);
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

	for (size_t i = 0; (warning = gp_recording_warning(recording, i)); i++)
		cli_say("warning: %s", warning);
}
