/* The progress line of a download from debuginfod. */
#include "command.h"

#include <gateprof/symbols.h>
#include <stdio.h>
#include <unistd.h>

static void show(const struct gp_download *download)
{
	static const char *const outcomes[] = {
		[GP_DOWNLOAD_DONE] = "done",
		[GP_DOWNLOAD_ABSENT] = "no server has it",
		[GP_DOWNLOAD_TIMED_OUT] = "no answer (DEBUGINFOD_TIMEOUT=SECONDS waits longer)",
		[GP_DOWNLOAD_FAILED] = "failed (DEBUGINFOD_VERBOSE=1 says why)",
	};
	static bool line_started;
	g_autofree char *name = gp_printable(download->name);
	bool redraws = isatty(STDERR_FILENO);

	if (redraws || !line_started)
		fprintf(stderr,
			"%sgateprof: asking debuginfod about %s: ", redraws ? "\r\033[K" : "",
			name);
	line_started = download->state == GP_DOWNLOAD_RUNNING;
	if (!line_started)
		fprintf(stderr, "%s\n", outcomes[download->state]);
	else if (redraws && download->total_bytes)
		fprintf(stderr, "%.0f%% of %.1f MB",
			100.0 * (double)download->bytes / (double)download->total_bytes,
			(double)download->total_bytes / 1e6);
	else if (redraws && download->bytes)
		fprintf(stderr, "%.1f MB", (double)download->bytes / 1e6);
}

void cli_show_downloads(void)
{
	gp_watch_downloads(show);
}
