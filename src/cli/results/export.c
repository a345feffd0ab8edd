#include "../command.h"
#include "../output.h"

#include <gateprof/export.h>
#include <unistd.h>

static struct {
	char **paths;
	char *format, *input, *baseline, *output, *event, *gate;
	gboolean periods;
} request;

static GOptionEntry entries[] = {
	{ "format", 'f', 0, G_OPTION_ARG_FILENAME, &request.format, "The format to write",
	  "FORMAT" },
	{ "input", 'i', 0, G_OPTION_ARG_FILENAME, &request.input, "The file to convert (perf.data)",
	  "FILE" },
	{ "baseline", 0, 0, G_OPTION_ARG_FILENAME, &request.baseline,
	  "Show the difference from this older file", "FILE" },
	{ "output", 'o', 0, G_OPTION_ARG_FILENAME, &request.output, "Write to FILE, not to stdout",
	  "FILE" },
	{ "event", 'e', 0, G_OPTION_ARG_FILENAME, &request.event, "Only this event's stacks",
	  "NAME" },
	{ "gate", 0, 0, G_OPTION_ARG_FILENAME, &request.gate, "Only this gate", "NAME" },
	{ "periods", 0, 0, G_OPTION_ARG_NONE, &request.periods,
	  "Weigh folded stacks by period, not by samples" },
	{ G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &request.paths },
	{ NULL },
};

static void warn(void *context, const char *warning)
{
	cli_say("%s", warning);
}

static const char *format_of(void)
{
	const struct gp_export_format *format;

	for (size_t i = 0; !request.format && request.output && (format = gp_export_format(i)); i++)
		if (g_str_has_suffix(request.output, format->extension))
			return format->name;
	return request.format;
}

static struct gp_error *choose_files(struct gp_export_options *options)
{
	unsigned count = request.paths ? g_strv_length(request.paths) : 0;

	options->input = request.input ? request.input
			 : count       ? request.paths[--count]
				       : "perf.data";
	options->baseline = request.baseline ? request.baseline
			    : count	     ? request.paths[--count]
					     : NULL;
	if (count)
		return gp_error_new(GP_ERROR_USAGE, "'gateprof merge' makes one result of many",
				    "export takes one file, or an old and a new");
	return NULL;
}

static struct gp_error *export(void)
{
	struct gp_export_options options = {
		.size = sizeof(options),
		.format = format_of(),
		.event = request.event,
		.gate = request.gate,
		.periods = request.periods,
		.warn = warn,
	};
	const struct gp_export_format *format = NULL;
	struct gp_output *output = NULL;
	struct gp_error *error = gp_export_find(options.format, &format);

	if (error)
		return error;
	if (format->binary && !request.output && isatty(STDOUT_FILENO))
		return gp_error_new(GP_ERROR_USAGE, "give -o FILE", "%s is not text for a terminal",
				    format->name);
	error = choose_files(&options);
	if (!error)
		error = cli_spare_input(options.input, request.output);
	if (!error)
		error = cli_spare_input(options.baseline, request.output);
	if (!error)
		error = gp_output_open(request.output ? request.output : "-", 0, &output);
	if (!error)
		error = gp_export(&options, output);
	if (!error)
		error = gp_output_commit(output);
	gp_output_free(output);
	return error;
}

static char *describe_formats(void)
{
	GString *text = g_string_new("One of these; by default, what -o's extension implies");
	const struct gp_export_format *format;

	for (size_t i = 0; (format = gp_export_format(i)); i++)
		g_string_append_printf(text, "\n      %-11s %s", format->name, format->summary);
	return g_string_free(text, FALSE);
}

static const char *keyword(const char *option, size_t index)
{
	const struct gp_export_format *format = gp_export_format(index);

	return format && g_str_equal(option, "format") ? format->name : NULL;
}

static int run(int argc, char **argv)
{
	g_autofree char *formats = describe_formats();
	struct gp_error *error;

	entries[0].description = formats;
	error = cli_parse(&cli_export, &argc, &argv);
	if (!error)
		error = export();
	return error ? cli_fail(error) : 0;
}

const struct cli_command cli_export = {
	.name = "export",
	.arguments = "[[OLD] FILE]",
	.summary = "Convert a recording, a result or spans for other viewers",
	.examples = "  gateprof export --format flamegraph -o flame.svg\n"
		    "  gateprof export --format flamegraph -o change.svg perf.data.old perf.data\n"
		    "  gateprof export --format pprof -o cpu.pb.gz perf.data\n"
		    "  gateprof export --format trace -o trace.json spans.jsonl\n"
		    "  gateprof export --format html -o report.html old.json new.json\n",
	.options = entries,
	.keyword = keyword,
	.run = run,
};
