/* gateprof report: where a recording's samples fell. */
#include "report.h"

#define DEFAULT_PERCENT_LIMIT 0.5
#define DEFAULT_SLOWEST 3
#define MAX_SLOWEST 10000

static const struct {
	const char *name;
	const char *aliases; /* perf's names for it */
	unsigned keys;
} sort_keys[] = {
	{ "symbol", "sym function", GP_KEY_FUNCTION },
	{ "object", "dso", GP_KEY_OBJECT },
	{ "line", "srcline", GP_KEY_LINE },
	{ "address", "addr ip", GP_KEY_ADDRESS },
	{ "gate", "", GP_KEY_GATE },
	{ "context", "", GP_KEY_CONTEXT },
	{ "comm", "", GP_KEY_COMM },
	{ "process", "tgid", GP_KEY_PROCESS },
	/* perf's key of this name makes a row of each thread. */
	{ "pid", "", GP_KEY_PROCESS | GP_KEY_THREAD },
	{ "tid", "thread", GP_KEY_THREAD },
	{ "cpu", "", GP_KEY_CPU },
	{ "variable", "symbol_daddr data_symbol", GP_KEY_VARIABLE },
	{ "level", "mem data_source", GP_KEY_DATA_SOURCE },
	{ "latency", "weight local_weight", GP_KEY_LATENCY },
	/* Columns that every table has anyway. */
	{ "overhead", "overhead_children period sample", 0 },
};

static struct {
	char *input, *gate, *annotate, *callers, *callees;
	char **sort;
	int slowest;
	double percent_limit;
	gboolean no_children, by_children, inlined, memory, json, unused;
	bool hides_tree;
} request = { .slowest = DEFAULT_SLOWEST, .percent_limit = DEFAULT_PERCENT_LIMIT };

static struct gp_error *add_column(struct report *report, const char *name)
{
	g_autoptr(GString) remedy = g_string_new("the keys are");

	for (size_t i = 0; i < G_N_ELEMENTS(sort_keys); i++) {
		g_auto(GStrv) names = g_strsplit(sort_keys[i].aliases, " ", -1);
		unsigned keys = sort_keys[i].keys;

		if (g_str_equal(sort_keys[i].name, name) ||
		    g_strv_contains((const char *const *)names, name)) {
			for (keys &= ~report->keys; keys; keys &= keys - 1) {
				report->columns[__builtin_popcount(report->keys)] = keys & -keys;
				report->keys |= keys & -keys;
			}
			return NULL;
		}
		if (keys)
			g_string_append_printf(remedy, "%s %s", i ? "," : "", sort_keys[i].name);
	}
	return gp_error_new(GP_ERROR_USAGE, remedy->str, "--sort has no key '%s'", name);
}

static struct gp_error *add_columns(struct report *report, const char *list)
{
	g_autofree char *lower = g_ascii_strdown(list, -1);
	g_auto(GStrv) words = g_strsplit_set(lower, ", \t", -1);
	struct gp_error *error = NULL;

	for (char **word = words; *word && !error; word++)
		if (**word)
			error = add_column(report, *word);
	return error;
}

/* perf's words for the one tree that there is, and for none. */
static gboolean choose_tree(const char *flag, const char *list, void *unused, GError **error)
{
	static const char *const ours[] = {
		"graph", "caller", "function", "percent", "none", NULL
	};
	g_auto(GStrv) words = g_strsplit(list ? list : "", ",", -1);

	request.hides_tree = g_strv_contains((const char *const *)words, "none");
	for (char **word = words; *word; word++) {
		if (g_strv_contains(ours, *word))
			continue;
		g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
			    "%s takes graph or none, not '%s': --percent-limit prunes the tree, "
			    "--callers FUNC looks up it, and 'gateprof export' folds it",
			    flag, *word);
		return FALSE;
	}
	return TRUE;
}

static struct gp_error *configure(struct report *report)
{
	g_autofree char *sort = request.sort ? g_strjoinv(",", request.sort) : g_strdup("");
	const char *usual = request.memory ? "variable,level" : "symbol,object";
	bool adds = *g_strchug(sort) == '+';
	struct gp_error *error = adds ? add_columns(report, usual) : NULL;

	if (!error)
		error = add_columns(report, sort + adds);
	if (error)
		return error;
	if (!(request.percent_limit >= 0 && request.percent_limit <= 100))
		return gp_error_new(GP_ERROR_USAGE, NULL, "--percent-limit takes 0 to 100");
	if (request.slowest < 0 || request.slowest > MAX_SLOWEST)
		return gp_error_new(GP_ERROR_USAGE, NULL, "--top takes 0 to %d", MAX_SLOWEST);
	if (request.annotate && (request.callers || request.callees))
		return gp_error_new(GP_ERROR_USAGE, "run one report for each",
				    "--annotate does not go with --callers or --callees");
	report->tree = !request.hides_tree;
	report->least = request.percent_limit / 100;
	report->memory = request.memory;
	report->by_children = request.by_children;
	report->children = !request.no_children && !request.memory;
	/* A line belongs to the code that was inlined, not to the call that brought it in. */
	report->inlined = request.inlined || report->keys & GP_KEY_LINE;
	return report->keys ? NULL : add_columns(report, usual);
}

static bool take_sample(void *context, const struct gp_sample *sample)
{
	gp_profile_add(((struct report *)context)->profile, sample);
	return true;
}

static void take_span(void *context, const struct gp_recorded_span *span)
{
	struct report *report = context;
	struct report_spans *spans;

	gp_profile_add_span(report->profile, span);
	if (span->id.gate >= report->spans->len)
		g_array_set_size(report->spans, span->id.gate + 1);
	spans = &g_array_index(report->spans, struct report_spans, span->id.gate);
	spans->count++;
	spans->duration_ns += span->duration_ns;
}

static struct gp_error *load(struct report *report)
{
	struct gp_recording_visitor visitor = { .context = report,
						.sample = take_sample,
						.span = take_span,
						.needs_source =
							report->inlined || request.annotate };
	struct gp_profile_options kept = { sizeof(kept), report->keys, (unsigned)request.slowest };
	struct gp_error *error;

	if (report->memory)
		kept.keys |= GP_KEY_VARIABLE | GP_KEY_DATA_SOURCE | GP_KEY_LATENCY;
	report->profile = gp_profile_new(&kept);
	error = cli_read_recording(report->recording, visitor, false);
	if (!error && request.gate)
		error = gp_recording_find_gate(report->recording, g_strstrip(request.gate),
					       &report->gate);
	if (!error)
		report_weigh_gates(report);
	return error;
}

enum focus {
	CALLERS,
	CALLEES,
	ANNOTATE
};

static struct gp_error *focus_on(const struct report *report, char *name, enum focus focus)
{
	static const char *const keys[] = { "callers", "callees", "annotations" };
	g_autoptr(GPtrArray) functions = g_ptr_array_new();
	struct gp_error *error;

	if (!name)
		return NULL;
	error = report_find_functions(report, g_strstrip(name), functions);
	if (report->json)
		gp_json_array(report->json, keys[focus]);
	for (size_t i = 0; !error && i < functions->len; i++) {
		if (focus == ANNOTATE)
			error = report_annotate(report, functions->pdata[i]);
		else
			report_relatives(report, functions->pdata[i], focus == CALLERS);
	}
	if (report->json)
		gp_json_end(report->json);
	return error;
}

static struct gp_error *print(const struct report *report)
{
	struct gp_error *error = report->memory ? report_check_memory(report) : NULL;

	if (report->json)
		report_json(report);
	else if (!request.annotate && !request.callers && !request.callees)
		report_text(report);
	if (!error)
		error = focus_on(report, request.callers, CALLERS);
	if (!error)
		error = focus_on(report, request.callees, CALLEES);
	if (!error)
		error = focus_on(report, request.annotate, ANNOTATE);
	if (error)
		return error;
	if (report->json)
		gp_json_end(report->json);
	cli_write(report->out);
	return cli_finish_output();
}

static const GOptionEntry entries[] = {
	{ "input", 'i', 0, G_OPTION_ARG_FILENAME, &request.input,
	  "The recording; - is stdin (default: perf.data)", "FILE" },
	{ "gate", 0, 0, G_OPTION_ARG_FILENAME, &request.gate, "Only the samples inside this gate",
	  "NAME" },
	{ "sort", 's', 0, G_OPTION_ARG_FILENAME_ARRAY, &request.sort,
	  "Group by these (default: symbol,object); +KEYS adds to those", "KEYS" },
	{ "no-children", 0, 0, G_OPTION_ARG_NONE, &request.no_children,
	  "Count only where samples fell, not in callers", NULL },
	{ "children", 0, 0, G_OPTION_ARG_NONE, &request.by_children,
	  "Order rows by their share with callees", NULL },
	{ "call-graph", 'g', G_OPTION_FLAG_OPTIONAL_ARG, G_OPTION_ARG_CALLBACK, choose_tree,
	  "With none, leave the call tree out", "graph|none" },
	{ "inline", 0, 0, G_OPTION_ARG_NONE, &request.inlined,
	  "Give inlined functions their own samples", NULL },
	{ "callers", 0, 0, G_OPTION_ARG_FILENAME, &request.callers, "Who calls this function",
	  "FUNC" },
	{ "callees", 0, 0, G_OPTION_ARG_FILENAME, &request.callees, "What this function calls",
	  "FUNC" },
	{ "annotate", 0, 0, G_OPTION_ARG_FILENAME, &request.annotate,
	  "Its source and instructions, with their samples", "FUNC" },
	{ "mem", 0, 0, G_OPTION_ARG_NONE, &request.memory,
	  "Group by variable, cache level and latency", NULL },
	{ "top", 0, 0, G_OPTION_ARG_INT, &request.slowest,
	  "Profile each gate's N slowest spans (default: 3)", "N" },
	{ "percent-limit", 0, 0, G_OPTION_ARG_DOUBLE, &request.percent_limit,
	  "Hide rows below this share (default: 0.5)", "PERCENT" },
	{ "json", 0, 0, G_OPTION_ARG_NONE, &request.json, "One JSON document, with every row",
	  NULL },
	/* What fingers that know perf type. */
	{ "stdio", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &request.unused, NULL, NULL },
	{ "show-nr-samples", 'n', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &request.unused, NULL,
	  NULL },
	{ "force", 'f', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &request.unused, NULL, NULL },
	{ NULL },
};

static const char *keyword(const char *option, size_t index)
{
	static const char *const trees[] = { "graph", "none", NULL };

	if (g_str_equal(option, "sort"))
		return sort_keys[index].keys ? sort_keys[index].name : NULL;
	return g_str_equal(option, "call-graph") ? trees[index] : NULL;
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_report, &argc, &argv);
	g_autoptr(GString) out = g_string_new(NULL);
	struct gp_json json = { out, .layout = GP_JSON_INDENTED, .replace_invalid = true };
	struct report report = {
		.out = out,
		.json = request.json ? &json : NULL,
		.gate = GP_ANY_GATE,
		.spans = g_array_new(FALSE, TRUE, sizeof(struct report_spans)),
		.by_gate = g_ptr_array_new_with_free_func(g_free),
	};

	if (!error)
		error = configure(&report);
	if (!error)
		error = cli_open_recording(request.input, argc, argv, &report.recording);
	if (!error)
		error = load(&report);
	if (!error)
		error = print(&report);
	if (report.recording)
		cli_print_warnings(report.recording);
	g_array_unref(report.spans);
	g_ptr_array_unref(report.by_gate);
	gp_profile_free(report.profile);
	gp_recording_free(report.recording);
	return error ? cli_fail(error) : 0;
}

const struct cli_command cli_report = {
	.name = "report",
	.arguments = "[-i FILE]",
	.summary = "Summarise a recording: functions, stacks, gates and slow spans",
	.examples = "  gateprof report\n"
		    "  gateprof report --gate parse --sort comm,symbol --no-children\n"
		    "  gateprof report --callers malloc\n"
		    "  gateprof report --annotate sqlite3VdbeExec\n",
	.options = entries,
	.keyword = keyword,
	.run = run,
};
