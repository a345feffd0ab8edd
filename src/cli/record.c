/* gateprof record */
#include "spec.h"

#include <gateprof/record.h>

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define URGENT (-10) /* as a nice value */

extern const struct cli_command cli_list, cli_record;

static int describe(const struct gp_spec *spec)
{
	g_autofree char *text = NULL;
	struct gp_error *error = gp_recorder_describe(spec, gp_spec_get(spec, "json"), &text);

	if (error)
		return cli_fail(error);
	fputs(text, stdout);
	return 0;
}

/* Prints those from `*said` on. */
static void print_notes(const struct gp_recorder *recorder, size_t *said)
{
	for (const char *note; (note = gp_recorder_notice(recorder, *said)); ++*said) {
		g_autofree char *text = gp_printable(note);

		fprintf(stderr, "gateprof: %s\n", text);
	}
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void print_warnings(const struct gp_recorder_summary *summary)
{
	if (summary->lost)
		fprintf(stderr,
			"gateprof: lost %" PRIu64 " sample%s; sample less often, or use larger "
			"buffers with -m\n",
			summary->lost, plural(summary->lost));
	if (summary->throttled)
		fprintf(stderr,
			"gateprof: the kernel throttled sampling %" PRIu64
			" time%s, so the samples "
			"stand for fewer events than there were; sample less often\n",
			summary->throttled, plural(summary->throttled));
}

static void print_summary(const struct gp_recorder_summary *summary)
{
	g_autofree char *path = gp_printable(summary->path);
	g_autofree char *size = g_format_size_full(summary->bytes, G_FORMAT_SIZE_IEC_UNITS);
	g_autoptr(GString) line = g_string_new(NULL);

	g_string_printf(line, "gateprof: %" PRIu64 " sample%s", summary->samples,
			plural(summary->samples));
	if (summary->gated)
		g_string_append_printf(line, " from %" PRIu64 " span%s", summary->spans,
				       plural(summary->spans));
	if (summary->rejected_spans)
		g_string_append_printf(line, " (%" PRIu64 " more rejected)",
				       summary->rejected_spans);
	/* GLib puts a no-break space before the unit. */
	g_string_append_printf(line, " written to %s (%s)", path, size);
	g_string_replace(line, "\u00a0", " ", 0);
	if (summary->probe_samples)
		g_string_append_printf(line, "; %" PRIu64 " in the probes left out",
				       summary->probe_samples);
	fprintf(stderr, "%s\n", line->str);
}

/* A nice value belongs to one thread, and the recorder has several. */
static void hurry(void)
{
	int nice = MIN(getpriority(PRIO_PROCESS, 0), URGENT);
	g_autoptr(GDir) threads = g_dir_open("/proc/self/task", 0, NULL);

	for (const char *tid; threads && (tid = g_dir_read_name(threads));)
		setpriority(PRIO_PROCESS, (id_t)g_ascii_strtoull(tid, NULL, 10), nice);
}

static int record(struct gp_recorder *recorder, const struct gp_spec *spec, bool to_stdout)
{
	/* The command's own output must not get into the recording. */
	const struct gp_run_options options = { .size = sizeof(options),
						.redirect = to_stdout,
						.stdio = { -1, STDERR_FILENO, -1 },
						.hold = true };
	struct gp_run *run = NULL;
	struct gp_error *error = gp_recorder_start(recorder, spec, &options, &run);
	size_t said = 0;
	int status = 0;

	if (error)
		return cli_fail(error);
	/*
	 * The command has been forked, so neither reaches it. A file that may grow no further is
	 * then a failed write; and where it is allowed, a busy target cannot keep us from its
	 * samples.
	 */
	signal(SIGXFSZ, SIG_IGN);
	hurry();
	print_notes(recorder, &said);
	error = cli_drive(run, NULL);
	if (error)
		status = cli_fail(error);
	error = gp_run_stop(run);
	print_notes(recorder, &said);
	print_warnings(gp_recorder_summary(recorder));
	if (error)
		status = cli_fail(error);
	if (!status && !gp_spec_get(spec, "quiet"))
		print_summary(gp_recorder_summary(recorder));

	int target_status = cli_exit_status(run);

	gp_run_close(run);
	return status ? status : target_status;
}

static int open_and_record(const struct gp_spec *spec, char **argv)
{
	const char *path = gp_spec_get(spec, "output");
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_auto(GStrv) command_line = NULL;
	struct gp_recorder *recorder = NULL;

	g_strv_builder_add(words, "gateprof");
	g_strv_builder_addv(words, (const char **)argv);
	command_line = g_strv_builder_end(words);

	const struct gp_recorder_options options = {
		.size = sizeof(options),
		.path = path ? path : "perf.data",
		.command_line = (const char *const *)command_line,
	};
	struct gp_error *error = gp_recorder_new(&options, &recorder);
	int status = error ? cli_fail(error) : record(recorder, spec, !strcmp(options.path, "-"));

	gp_recorder_free(recorder);
	return status;
}

static int run_record(int argc, char **argv)
{
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_record, GP_FOR_RECORD, argv, &spec);

	if (error)
		return cli_fail(error);

	char *list_regs[] = { "list", "regs", NULL };
	int status;

	/* As in perf. */
	if (!g_strcmp0(gp_spec_get(spec, "user-regs"), "?") ||
	    !g_strcmp0(gp_spec_get(spec, "intr-regs"), "?"))
		status = cli_list.run(2, list_regs);
	else if (gp_spec_get(spec, "dry-run"))
		status = describe(spec);
	else
		status = open_and_record(spec, argv);

	gp_spec_free(spec);
	return status;
}

const struct cli_command cli_record = {
	.name = "record",
	.arguments = "[OPTION...] [--] [COMMAND [ARGUMENT...]]",
	.summary = "Sample inside gates, into a perf.data file",
	.examples = "  gateprof record -g --in sqlite3_step -- sqlite3 :memory: < orders.sql\n"
		    "  gateprof record -g --in handle_request --slower-than 5ms -- ./server\n"
		    "  gateprof record -g --in 'commit > syscall:write' --limit 1000 -p 4242\n"
		    "  gateprof record -d -e page-faults -c 1 --in parse -- ./app\n"
		    "  gateprof record -a -g --context softirq -- sleep 10\n",
	.run = run_record,
};
