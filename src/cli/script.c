/* gateprof script: a recording, sample by sample. */
#include "script.h"

#include <unistd.h>

#define FLUSH_BYTES 65536

static const struct {
	const char *name;  /* perf's, where it has one */
	const char *alias; /* the key in --json */
	unsigned bits;
	unsigned needs; /* enum gp_sample_has */
} known_fields[] = {
	{ "comm", NULL, SCRIPT_COMM, GP_HAS_THREAD },
	{ "pid", NULL, SCRIPT_PID, GP_HAS_THREAD },
	{ "tid", NULL, SCRIPT_TID, GP_HAS_THREAD },
	{ "cpu", NULL, SCRIPT_CPU, GP_HAS_CPU },
	{ "time", NULL, SCRIPT_TIME, GP_HAS_TIME },
	{ "period", NULL, SCRIPT_PERIOD },
	{ "event", NULL, SCRIPT_EVENT },
	{ "ip", NULL, SCRIPT_IP, GP_HAS_IP },
	{ "sym", "symbol", SCRIPT_SYMBOL, GP_HAS_IP },
	{ "symoff", NULL, SCRIPT_OFFSET },
	{ "dso", "object", SCRIPT_OBJECT, GP_HAS_IP },
	{ "srcline", "line", SCRIPT_LINE },
	{ "stack", NULL, SCRIPT_STACK, GP_HAS_STACK },
	{ "gates", NULL, SCRIPT_GATES, GP_HAS_GATES },
	{ "context", NULL, SCRIPT_CONTEXT },
	{ "addr", "data_symbol", SCRIPT_ADDR, GP_HAS_ADDR },
	{ "weight", "latency", SCRIPT_LATENCY, GP_HAS_LATENCY },
	{ "data_src", "data_source", SCRIPT_SOURCE },
	{ "uregs", "regs", SCRIPT_USER_REGS },
	{ "iregs", "intr_regs", SCRIPT_INTR_REGS },
	{ "read", NULL, SCRIPT_READ },
	{ "trace", "raw", SCRIPT_RAW },
	{ "bpf-output", NULL, SCRIPT_RAW },
	{ "brstack", "branches", SCRIPT_BRANCHES },
};

struct script {
	struct gp_recording *recording;
	unsigned fields;
	char *gate;
	gboolean json;
	size_t flush_bytes;
	GString *out;
};

extern const struct cli_command cli_script;

static struct gp_error *find_field(const char *name, unsigned *bits)
{
	g_autoptr(GString) remedy = g_string_new("the fields are");

	for (size_t i = 0; i < G_N_ELEMENTS(known_fields); i++) {
		const char *alias = known_fields[i].alias;

		*bits = known_fields[i].bits;
		if (g_ascii_strcasecmp(name, known_fields[i].name) == 0 ||
		    (alias && g_ascii_strcasecmp(name, alias) == 0))
			return NULL;
		g_string_append_printf(remedy, "%s %s", i ? "," : "", known_fields[i].name);
	}
	return gp_error_new(GP_ERROR_USAGE, remedy->str, "-F has no field '%s'", name);
}

/* Plain names replace the default; +NAME and -NAME change it. */
static struct gp_error *parse_fields(char **lists, unsigned *fields)
{
	g_autofree char *list = g_strjoinv(",", lists);
	g_auto(GStrv) words = g_strsplit_set(list, ", \t", -1);
	unsigned named = 0, added = 0, removed = 0, bits;

	for (char **word = words; *word; word++) {
		char sign = **word;
		struct gp_error *error =
			sign ? find_field(*word + (sign == '+' || sign == '-'), &bits) : NULL;

		if (error)
			return error;
		if (sign)
			*(sign == '+' ? &added : sign == '-' ? &removed : &named) |= bits;
	}
	/* As in perf, the stack comes with the instruction pointer. */
	if (named & SCRIPT_IP)
		named |= SCRIPT_STACK;
	if (removed & SCRIPT_IP)
		removed |= SCRIPT_STACK;
	*fields = ((named ? named : *fields) | added) & ~removed;
	return NULL;
}

/* By name, since a glob's gates are named as the recording goes. */
static bool is_in_gate(const struct script *script, const struct gp_sample *sample)
{
	for (size_t i = 0; i < sample->n_spans; i++)
		if (g_str_equal(gp_recording_gate(script->recording, sample->spans[i].gate)->name,
				script->gate))
			return true;
	return false;
}

static bool print_sample(void *context, const struct gp_sample *sample)
{
	struct script *script = context;
	unsigned fields = script->fields;

	if (script->gate && !is_in_gate(script, sample))
		return true;
	for (size_t i = 0; i < G_N_ELEMENTS(known_fields); i++)
		if (known_fields[i].needs & ~sample->has)
			fields &= ~known_fields[i].bits;
	if (script->json)
		script_append_json(script->out, script->recording, sample, fields);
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
	if (!error && script->gate)
		error = gp_recording_find_gate(script->recording, script->gate, &gate);
	return error;
}

static int run(int argc, char **argv)
{
	g_autoptr(GString) out = g_string_new(NULL);
	struct script script = { .fields = ~(unsigned)SCRIPT_LINE, .out = out };
	g_autofree char *input = NULL, *gate = NULL;
	g_auto(GStrv) lists = NULL;
	gboolean hide_stacks = FALSE;
	const GOptionEntry options[] = {
		{ "input", 'i', 0, G_OPTION_ARG_FILENAME, &input,
		  "The recording; - is stdin (default: perf.data)", "FILE" },
		{ "fields", 'F', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists,
		  "Print these fields, or +add and -remove some", "LIST" },
		{ "hide-call-graph", 'G', 0, G_OPTION_ARG_NONE, &hide_stacks, "Leave stacks out",
		  NULL },
		{ "gate", 0, 0, G_OPTION_ARG_FILENAME, &gate, "Only the samples inside this gate",
		  "NAME" },
		{ "json", 0, 0, G_OPTION_ARG_NONE, &script.json, "One JSON object a line", NULL },
		{ NULL },
	};
	struct gp_error *error = cli_parse(&cli_script, options, &argc, &argv);

	if (!error && lists)
		error = parse_fields(lists, &script.fields);
	if (hide_stacks)
		script.fields &= ~(unsigned)SCRIPT_STACK;
	script.gate = gate ? g_strstrip(gate) : NULL;
	if (!error)
		error = cli_open_recording(input, argc, argv, &script.recording);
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
	.run = run,
};
