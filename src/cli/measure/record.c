/* gateprof record */
#include "../../format/number.h"
#include "measure.h"

#include <gateprof/record.h>

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define URGENT (-10) /* as a nice value */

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
	for (const char *note; (note = gp_recorder_notice(recorder, *said)); ++*said)
		cli_say("%s", note);
}

static void print_warnings(const struct gp_recorder_summary *summary)
{
	g_autofree char *lost = gp_format_counted(summary->lost, "sample");
	g_autofree char *throttled = gp_format_counted(summary->throttled, "time");

	if (summary->lost)
		cli_say("lost %s; sample less often, or use larger buffers with -m", lost);
	if (summary->throttled)
		cli_say("the kernel throttled sampling %s, so the samples stand for fewer events "
			"than there were; sample less often",
			throttled);
}

static void print_summary(const struct gp_recorder_summary *summary)
{
	g_autofree char *samples = gp_format_counted(summary->samples, "sample");
	g_autofree char *spans = gp_format_counted(summary->spans, "span");
	g_autofree char *rejected = gp_format_count(summary->rejected_spans);
	g_autofree char *in_probes = gp_format_count(summary->probe_samples);
	g_autofree char *size = gp_format_bytes(summary->bytes);
	g_autoptr(GString) line = g_string_new(samples);

	if (summary->gated)
		g_string_append_printf(line, " from %s", spans);
	if (summary->rejected_spans)
		g_string_append_printf(line, " (%s more rejected)", rejected);
	g_string_append_printf(line, " written to %s (%s)", summary->path, size);
	if (summary->probe_samples)
		g_string_append_printf(line, "; %s in the probes left out", in_probes);
	cli_say("%s", line->str);
}

/* A nice value belongs to one thread, and the recorder has several. */
static void hurry(void)
{
	int nice = MIN(getpriority(PRIO_PROCESS, 0), URGENT);
	g_autoptr(GDir) threads = g_dir_open("/proc/self/task", 0, NULL);

	for (const char *tid; threads && (tid = g_dir_read_name(threads));)
		setpriority(PRIO_PROCESS, (id_t)g_ascii_strtoull(tid, NULL, 10), nice);
}

static int record(struct gp_recorder *recorder, const struct gp_spec *spec,
		  const struct cli_recording *recording)
{
	bool to_stdout = !strcmp(recording->path, "-"), is_own = recording->finished;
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
	if (is_own)
		recording->started(recording->context);
	else
		print_notes(recorder, &said);
	error = cli_drive(run, NULL, !gp_spec_get(spec, "quiet"));
	if (error)
		status = cli_fail(error);
	error = gp_run_stop(run);
	if (!is_own) {
		print_notes(recorder, &said);
		print_warnings(gp_recorder_summary(recorder));
	}
	if (error)
		status = cli_fail(error);
	if (!status && is_own)
		status = recording->finished(recording->context);
	else if (!status && !gp_spec_get(spec, "quiet"))
		print_summary(gp_recorder_summary(recorder));

	int target_status = cli_exit_status(run);

	gp_run_close(run);
	return status ? status : target_status;
}

int cli_record_run(const struct gp_spec *spec, char **argv, const struct cli_recording *recording)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_auto(GStrv) command_line = NULL;
	struct gp_recorder *recorder = NULL;

	if (gp_spec_get(spec, "dry-run"))
		return describe(spec);
	g_strv_builder_add(words, "gateprof");
	g_strv_builder_addv(words, (const char **)argv);
	command_line = g_strv_builder_end(words);

	const struct gp_recorder_options options = {
		.size = sizeof(options),
		.path = recording->path,
		.max_bytes = recording->max_bytes,
		.command_line = (const char *const *)command_line,
	};
	struct gp_error *error = gp_recorder_new(&options, &recorder);
	int status = error ? cli_fail(error) : record(recorder, spec, recording);

	gp_recorder_free(recorder);
	return status;
}

static int run_record(int argc, char **argv)
{
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_record, argv, &spec);

	if (error)
		return cli_fail(error);

	const char *path = gp_spec_get(spec, "output");
	int status;

	/* As in perf. */
	if (!g_strcmp0(gp_spec_get(spec, "user-regs"), "?") ||
	    !g_strcmp0(gp_spec_get(spec, "intr-regs"), "?"))
		status = cli_list_regs.run(1, (char *[]){ "regs", NULL });
	else
		status = cli_record_run(spec, argv,
					&(struct cli_recording){ path ? path : "perf.data" });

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
	.purpose = GP_FOR_RECORD,
	.run = run_record,
};
