/* gateprof script: a recording, sample by sample. */
#include "script.h"

#include <unistd.h>

#define FLUSH_BYTES 65536

static struct {
	char *input, *gate, **fields;
	gboolean json, hide_stacks, nanoseconds, unused;
} request;

static const GOptionEntry entries[] = {
	{ "input", 'i', 0, G_OPTION_ARG_FILENAME, &request.input,
	  "The recording; - is stdin (default: perf.data)", "FILE" },
	{ "fields", 'F', 0, G_OPTION_ARG_FILENAME_ARRAY, &request.fields,
	  "Print these fields, or +add and -remove some", "LIST" },
	{ "hide-call-graph", 'G', 0, G_OPTION_ARG_NONE, &request.hide_stacks, "Leave stacks out",
	  NULL },
	{ "gate", 0, 0, G_OPTION_ARG_FILENAME, &request.gate, "Only the samples inside this gate",
	  "NAME" },
	{ "json", 0, 0, G_OPTION_ARG_NONE, &request.json, "One JSON object a line", NULL },
	{ "ns", 0, 0, G_OPTION_ARG_NONE, &request.nanoseconds, "Print times to the nanosecond",
	  NULL },
	{ "force", 'f', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &request.unused, NULL, NULL },
	{ NULL },
};

struct script {
	struct gp_recording *recording;
	struct script_fields fields;
	size_t flush_bytes;
	GString *out;
};

/* By name, since a glob's gates are named as the recording goes. */
static bool is_in_gate(const struct script *script, const struct gp_sample *sample)
{
	for (size_t i = 0; i < sample->n_spans; i++)
		if (g_str_equal(gp_recording_gate(script->recording, sample->spans[i].gate)->name,
				request.gate))
			return true;
	return false;
}

static bool print_sample(void *context, const struct gp_sample *sample)
{
	struct script *script = context;
	struct gp_json json = { script->out, .layout = GP_JSON_SPACED, .replace_invalid = true };
	unsigned fields = script_fields_of(
		&script->fields, gp_recording_event(script->recording, sample->event)->type,
		sample);

	if (!fields || (request.gate && !is_in_gate(script, sample)))
		return true;
	if (request.hide_stacks)
		fields &= ~(unsigned)SCRIPT_STACK;
	if (request.nanoseconds)
		fields |= SCRIPT_NANOSECONDS;
	if (request.json)
		script_write_json(&json, script->recording, sample, fields);
	else
		script_append_text(script->out, script->recording, sample, fields);
	return script->out->len < script->flush_bytes || cli_write(script->out);
}

static struct gp_error *print_all(struct script *script)
{
	struct gp_recording_visitor visitor = { .context = script, .sample = print_sample };
	bool on_terminal = isatty(STDOUT_FILENO);
	struct gp_error *error;
	uint32_t gate;

	script->flush_bytes = on_terminal ? 0 : FLUSH_BYTES;
	error = cli_read_recording(script->recording, visitor, on_terminal);
	cli_write(script->out);
	if (!error)
		error = cli_finish_output();
	cli_print_warnings(script->recording);
	script_warn_of_unsampled(&script->fields);
	if (!error && request.gate)
		error = gp_recording_find_gate(script->recording, request.gate, &gate);
	return error;
}

static int run(int argc, char **argv)
{
	g_autoptr(GString) out = g_string_new(NULL);
	struct script script = { .out = out };
	struct gp_error *error = cli_parse(&cli_script, &argc, &argv);

	if (!error)
		error = script_parse_fields(request.fields, &script.fields);
	if (request.gate)
		g_strstrip(request.gate);
	if (!error)
		error = cli_open_recording(request.input, argc, argv, &script.recording);
	if (!error)
		error = print_all(&script);
	gp_recording_free(script.recording);
	return error ? cli_fail(error) : 0;
}

const struct cli_command cli_script = {
	.name = "script",
	.arguments = "[-i FILE]",
	.summary = "Print a recording sample by sample",
	.examples = "  gateprof script\n"
		    "  gateprof script -F comm,time,sym --gate parse\n"
		    "  perf record -o - -- ./app | gateprof script -i - --json\n",
	.options = entries,
	.keyword = script_keyword,
	.run = run,
};
