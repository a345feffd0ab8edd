/* Every option of stat, record and tui. Adding one is a row here and a field in spec.h. */
#include "spec/options.h"

#include "base/text.h"
#include "spec/condition.h"
#include "spec/metric.h"
#include "spec/words.h"

#include <string.h>

enum {
	LARGEST_PID = 4194304,
	LARGEST_CPU = 8191,
	MILLISECOND_NS = 1000000,
};

const char *const gp_scope_names[] = { "thread", "process", "cpu", "system", NULL };
const char *const gp_context_names[] = { "task", "softirq", "hardirq", NULL };

static const char *const engines[] = { "auto", "kernel", "inline", NULL };
static const char *const call_graphs[] = { "fp", "dwarf", NULL };
/* In the order of enum gp_split, and then the values. */
const char *const gp_split_names[] = {
	"context", "irq", "thread", "process", "cpu", "core", "socket", "caller", NULL,
};

#define SETTER(name)                                                                               \
	static struct gp_error *name(const struct gp_option_row *row, void *field,                 \
				     const char *value)

SETTER(set_flag)
{
	*(bool *)field = true;
	return NULL;
}

SETTER(set_text)
{
	g_free(*(char **)field);
	*(char **)field = g_strdup(value);
	return NULL;
}

SETTER(add_text)
{
	g_ptr_array_add(*(GPtrArray **)field, g_strdup(value));
	return NULL;
}

SETTER(set_count)
{
	return gp_parse_count(value, row->least, row->most ? row->most : INT64_MAX, field);
}

SETTER(set_time)
{
	return gp_parse_time(value, 0, field);
}

SETTER(set_interval)
{
	uint64_t ns;

	GP_TRY(gp_parse_time(value, MILLISECOND_NS, &ns));
	if (ns < MILLISECOND_NS)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "the shortest interval is 1 ms");
	*(uint64_t *)field = ns / MILLISECOND_NS;
	return NULL;
}

SETTER(set_delay)
{
	bool until_enabled = g_str_equal(value, "-1");
	uint64_t ns = 0;

	if (!until_enabled)
		GP_TRY(gp_parse_time(value, MILLISECOND_NS, &ns));
	*(int64_t *)field = until_enabled ? -1 : (int64_t)(ns / MILLISECOND_NS);
	return NULL;
}

SETTER(set_percentage)
{
	char *end;
	double percent = g_ascii_strtod(value, &end);

	end += strspn(end, " \t");
	if (end == value || (*end && !g_str_equal(end, "%")))
		return gp_error_new(GP_ERROR_USAGE, "write it as 5% or 0.5%",
				    "'%s' is not a percentage", value);
	/* Without its sign, 0.05 could be meant as 5%. */
	if (!*end && percent > 0 && percent < 1)
		return gp_error_new(GP_ERROR_USAGE, "write it as 5% or 0.5%",
				    "'%s' needs its %% sign", value);
	if (!(percent >= 0.01 && percent <= 1000))
		return gp_error_new(GP_ERROR_LIMIT, NULL, "'%s' is not from 0.01%% to 1000%%",
				    value);
	*(double *)field = percent / 100;
	return NULL;
}

SETTER(set_share)
{
	if (g_regex_match_simple("^0+(\\.0*)?\\s*%?$", value, G_REGEX_RAW, 0)) {
		*(double *)field = 0;
		return NULL;
	}
	return set_percentage(row, field, value);
}

SETTER(add_numbers)
{
	g_autoptr(GArray) numbers = g_array_copy(*(GArray **)field);

	GP_TRY(gp_parse_numbers(value, (int)row->least, (int)row->most, row->most == LARGEST_CPU,
				numbers));
	g_array_unref(*(GArray **)field);
	*(GArray **)field = g_steal_pointer(&numbers);
	return NULL;
}

SETTER(set_engine)
{
	unsigned engine;

	GP_TRY(gp_parse_keyword(value, engines, "engine", &engine));
	return set_text(row, field, engine ? engines[engine] : NULL);
}

SETTER(add_events)
{
	struct gp_event_text events = { .list = g_strdup(value) };

	g_array_append_val(*(GArray **)field, events);
	return NULL;
}

SETTER(set_filter)
{
	GArray *lists = *(GArray **)field;
	struct gp_event_text *last;
	g_autofree char *earlier = NULL;

	if (!lists->len)
		return gp_error_new(GP_ERROR_USAGE, "put it after the -e of a tracepoint",
				    "there is no event to filter");
	last = &g_array_index(lists, struct gp_event_text, lists->len - 1);
	earlier = last->filter;
	last->filter = earlier ? g_strdup_printf("(%s) && (%s)", earlier, value) : g_strdup(value);
	return NULL;
}

static struct gp_error *add_points(GPtrArray *points, const char *value, bool chain, bool ended)
{
	g_autoptr(GPtrArray) parsed = gp_points_new();

	GP_TRY(gp_point_parse_chain(value, parsed));
	if (parsed->len > 1 && !chain)
		return gp_error_new(GP_ERROR_USAGE, NULL, "only --in takes 'OUTER > INNER'");
	for (unsigned i = 0; ended && i < parsed->len; i++) {
		const struct gp_point *point = parsed->pdata[i];

		if (i && g_str_equal(point->text, ((struct gp_point *)parsed->pdata[i - 1])->text))
			return gp_error_new(
				GP_ERROR_UNSUPPORTED, "name it once",
				"'%s' stands under itself, and a recursive call is part of "
				"the outermost one's span",
				point->text);
		if (!gp_point_has_end(point))
			return gp_error_at(
				gp_error_new(GP_ERROR_USAGE,
					     "name a function, a system call, lines or a marker; "
					     "or use --on POINT --off POINT",
					     "'%s' is an instant, with no inside", point->text),
				NULL, value, strstr(value, point->text) - value,
				strlen(point->text));
	}
	g_ptr_array_extend_and_steal(points, g_steal_pointer(&parsed));
	return NULL;
}

SETTER(add_chain)
{
	return add_points(*(GPtrArray **)field, value, true, true);
}

SETTER(add_region)
{
	return add_points(*(GPtrArray **)field, value, false, true);
}

SETTER(add_point)
{
	return add_points(*(GPtrArray **)field, value, false, false);
}

static struct gp_error *parse_key(const char *value, void **key)
{
	g_autoptr(GPtrArray) values = gp_values_new();

	GP_TRY(gp_values_parse(value, values));
	if (values->len != 1)
		return gp_error_new(GP_ERROR_USAGE, "name one that tells requests apart",
				    "a key is one value, and '%s' is %u", value, values->len);
	/* The earlier key goes with the list. */
	g_ptr_array_add(values, *key);
	*key = g_ptr_array_steal_index(values, 0);
	return NULL;
}

SETTER(set_span_key)
{
	GPtrArray *key = *(GPtrArray **)field;
	void *parsed = NULL;

	GP_TRY(parse_key(value, &parsed));
	g_ptr_array_set_size(key, 0);
	g_ptr_array_add(key, parsed);
	return NULL;
}

SETTER(add_work)
{
	struct gp_gate_spec *gate = field;

	GP_TRY(add_points(gate->work, value, false, true));
	g_ptr_array_set_size(gate->work_keys, (int)gate->work->len);
	return NULL;
}

SETTER(set_work_key)
{
	GPtrArray *work_keys = *(GPtrArray **)field;

	if (!work_keys->len)
		return gp_error_new(GP_ERROR_USAGE, "put it after its --work POINT",
				    "there is no --work before it");
	return parse_key(value, &work_keys->pdata[work_keys->len - 1]);
}

SETTER(set_scope)
{
	unsigned scope;

	GP_TRY(gp_parse_keyword(value, gp_scope_names, "scope", &scope));
	*(enum gp_scope *)field = scope;
	return NULL;
}

SETTER(set_contexts)
{
	g_auto(GStrv) words = gp_split_list(value);
	unsigned contexts = 0;
	unsigned context;

	for (char **word = words; *word; word++) {
		GP_TRY(gp_parse_keyword(*word, gp_context_names, "context", &context));
		contexts |= 1U << context;
	}
	if (!contexts)
		return gp_error_new(GP_ERROR_USAGE, NULL, "the list of contexts is empty");
	*(unsigned *)field = contexts;
	return NULL;
}

SETTER(add_metric_sets)
{
	g_auto(GStrv) words = gp_split_list(value);
	unsigned sets = 0;
	unsigned set;

	for (char **word = words; *word; word++) {
		GP_TRY(gp_parse_keyword(*word, gp_metric_set_names, "set of metrics", &set));
		sets |= 1U << set;
	}
	if (!sets)
		return gp_error_new(GP_ERROR_USAGE, "see 'gateprof list metrics'",
				    "the list is empty");
	*(unsigned *)field |= sets;
	return NULL;
}

SETTER(add_condition)
{
	struct gp_condition *condition = NULL;

	GP_TRY(gp_condition_parse(value, &condition));
	g_ptr_array_add(*(GPtrArray **)field, condition);
	return NULL;
}

SETTER(add_shown)
{
	g_autoptr(GPtrArray) shown = gp_values_new();

	GP_TRY(gp_values_parse(value, shown));
	gp_values_merge(*(GPtrArray **)field, shown);
	return NULL;
}

SETTER(add_key)
{
	*(unsigned *)field |= row->least;
	return NULL;
}

SETTER(add_keys)
{
	struct gp_spec *spec = field;
	g_autoptr(GPtrArray) values = gp_values_new();
	g_auto(GStrv) words = gp_values_split(value);
	unsigned wanted = 0;

	for (char **word = words; *word; word++) {
		unsigned key = 0;
		g_autoptr(gp_error) no_key = gp_parse_keyword(*word, gp_split_names, "key", &key);

		if (no_key)
			GP_TRY(gp_values_parse(*word, values));
		else
			wanted |= 1U << key;
	}
	spec->keys |= wanted;
	gp_values_merge(spec->by_values, values);
	return NULL;
}

#define STAT GP_FOR_STAT
#define RECORD GP_FOR_RECORD
#define TUI GP_FOR_TUI
#define WHY GP_FOR_WHY
#define ALL (STAT | RECORD | TUI)
#define TREE GP_FOR_TREE
#define ANY (ALL | WHY | TREE)

#define OPTION(name, letter, argument, purposes, help)                                             \
	{                                                                                          \
		sizeof(struct gp_option), name, letter, argument, false, purposes, SECTION, help   \
	}
#define OPTIONAL(name, letter, argument, purposes, help)                                           \
	{                                                                                          \
		sizeof(struct gp_option), name, letter, argument, true, purposes, SECTION, help    \
	}
#define CHOICE(name, letter, argument, purposes, keywords, help)                                   \
	{                                                                                          \
		sizeof(struct gp_option), name, letter, argument, false, purposes, SECTION, help,  \
			keywords                                                                   \
	}
#define IN_SPEC(field) GP_OF_COMMAND, offsetof(struct gp_spec, field), GP_FEATURE_NONE
#define IN_GATE(field, needs) GP_OF_GATE, offsetof(struct gp_gate_spec, field), GP_FEATURE_##needs
#define NEW_GATE(field) GP_MAKES_GATE, offsetof(struct gp_gate_spec, field)

static const struct gp_option_row rows[] = {
#define SECTION "Gates"
	{ OPTION("in", 0, "POINT", ANY, "Measure inside POINT; 'A > B' is B at any depth under A"),
	  add_chain, NEW_GATE(in) },
	{ OPTION("on", 0, "POINT", ANY, "Start a gate that POINT opens"), add_point, NEW_GATE(on) },
	{ OPTION("off", 0, "POINT", ANY, "The point that closes it"), add_point, NEW_GATE(off) },
	{ OPTION("gates", 0, "FILE", ANY, "Read gates from FILE, one a line"), NULL, GP_READS_GATES,
	  .verbatim = true },
#undef SECTION
#define SECTION "Options of the gate before them (before any gate: of all)"
	{ OPTION("name", 0, "NAME", ANY, "The gate's name in results"), set_text,
	  IN_GATE(name, NONE) },
	{ OPTION("not-in", 0, "POINT", ANY, "Pause, the clock too, while inside POINT"), add_region,
	  IN_GATE(not_in, GUARDS) },
	{ CHOICE("scope", 0, "SCOPE", ANY, gp_scope_names,
		 "Whose events pass: thread, process, cpu or system"),
	  set_scope, IN_GATE(scope, SCOPES) },
	{ OPTION("if", 0, "CONDITION", ANY, "Keep the spans that pass, such as 'arg0 == 3'"),
	  add_condition, IN_GATE(conditions, VALUES) },
	{ OPTION("skip", 0, "N", ANY, "Ignore the first N spans"), set_count,
	  IN_GATE(selection.skip, SELECTION) },
	{ OPTION("every", 0, "N", ANY, "Take every Nth span"), set_count,
	  IN_GATE(selection.every, SELECTION), 1 },
	{ OPTION("slower-than", 0, "TIME", ANY, "Keep the spans that last longer: 500us, 2ms"),
	  set_time, IN_GATE(selection.slower_than_ns, SELECTION) },
	{ OPTION("calls", 0, "N", ANY, "Stop after N spans are taken"), set_count,
	  IN_GATE(selection.calls, SELECTION), 1 },
	{ OPTION("limit", 0, "N", RECORD | TUI, "Keep exactly N samples, then shut off"), set_count,
	  IN_GATE(limit, NONE), 1 },
	{ CHOICE("context", 0, "LIST", ANY, gp_context_names,
		 "Count only in these of task, softirq, hardirq"),
	  set_contexts, IN_GATE(contexts, CONTEXTS) },
	{ OPTION("show", 0, "VALUES", ANY, "Keep these with each span: 'arg0,str(arg1),ret'"),
	  add_shown, IN_GATE(shown, VALUES) },
	{ OPTION("key", 0, "VALUE", STAT | RECORD | WHY | TUI,
		 "Pair --on and --off by this value, on any thread"),
	  set_span_key, IN_GATE(key, VALUES) },
	{ OPTION("off-key", 0, "VALUE", STAT | RECORD | WHY | TUI,
		 "The key at --off, where it is spelt differently"),
	  set_span_key, IN_GATE(off_key, VALUES) },
	{ OPTION("work", 0, "POINT", STAT | RECORD | WHY | TUI,
		 "Count events inside POINT for the span with its key"),
	  add_work, GP_OF_GATE, 0, GP_FEATURE_VALUES },
	{ OPTION("work-key", 0, "VALUE", STAT | RECORD | WHY | TUI,
		 "The key at the --work before it, where it differs"),
	  set_work_key, IN_GATE(work_keys, VALUES) },
#undef SECTION
#define SECTION "Events"
	{ OPTION("event", 'e', "EVENTS", ALL | TREE,
		 "The events, in perf's syntax: see 'list events'"),
	  add_events, IN_SPEC(events), .in_files = true },
	{ OPTION("filter", 0, "FILTER", ALL | TREE,
		 "A filter for the tracepoints of the -e before it"),
	  set_filter, IN_SPEC(events), .in_files = true },
	{ OPTION("metric", 0, "NAME=EXPR", STAT | TUI, "Derive a figure from events"), add_text,
	  IN_SPEC(metrics), .in_files = true },
	{ CHOICE("metrics", 'M', "LIST", STAT | TUI, gp_metric_set_names,
		 "Count and derive these of topdown, cache, branch, tlb, memory"),
	  add_metric_sets, IN_SPEC(metric_sets), .in_files = true },
#undef SECTION
#define SECTION "Target"
	{ OPTION("pid", 'p', "PIDS", ANY, "Attach to these processes and their descendants"),
	  add_numbers, IN_SPEC(pids), 1, LARGEST_PID },
	{ OPTION("tid", 't', "TIDS", ANY, "Attach to these threads"), add_numbers, IN_SPEC(tids), 1,
	  LARGEST_PID },
	{ OPTION("all-cpus", 'a', NULL, ANY, "Measure the whole machine"), set_flag,
	  IN_SPEC(all_cpus) },
	{ OPTION("cpu", 'C', "CPUS", ANY, "Measure these CPUs: 0,2-4"), add_numbers, IN_SPEC(cpus),
	  0, LARGEST_CPU },
	{ OPTION("cgroup", 'G', "NAME", ANY, "Measure this control group"), set_text,
	  IN_SPEC(cgroup) },
	{ OPTION("no-inherit", 'i', NULL, STAT | RECORD | TREE,
		 "Leave out child processes, and new threads"),
	  set_flag, IN_SPEC(no_inherit) },
	{ OPTION("no-inherit", 0, NULL, WHY, "Leave out child processes, and new threads"),
	  set_flag, IN_SPEC(no_inherit) },
	{ OPTION("wait-all", 0, NULL, ANY, "Measure until the last descendant has ended"), set_flag,
	  IN_SPEC(wait_all) },
	{ OPTION("pending", 0, NULL, ANY, "Wait for points that are not found at the start"),
	  set_flag, IN_SPEC(pending), .in_files = true },
	{ OPTION("delay", 'D', "MS", STAT | RECORD | WHY | TREE,
		 "Start measuring after MS; -1: on --control"),
	  set_delay, IN_SPEC(delay_ms) },
	{ OPTION("control", 0, "fifo:CTL[,ACK]", STAT | RECORD,
		 "Take enable and disable from a FIFO, or fd:CTL[,ACK]"),
	  set_text, IN_SPEC(control) },
	{ OPTION("input", 'i', "FILE", TUI | WHY, "Read a recording in place of a target"),
	  set_text, IN_SPEC(input), .verbatim = true },
#undef SECTION
#define SECTION "Sampling"
	{ OPTION("freq", 'F', "HZ", RECORD | TUI | WHY, "Samples a second, or 'max'"), set_text,
	  IN_SPEC(frequency) },
	{ OPTION("count", 'c', "N", RECORD | TUI, "One sample every N events"), set_count,
	  IN_SPEC(period), 1 },
	{ OPTION("stacks", 'g', NULL, RECORD | TUI, "Record whole call stacks"), set_flag,
	  IN_SPEC(stacks) },
	{ CHOICE("call-graph", 0, "fp|dwarf[,BYTES]", RECORD | TUI, call_graphs,
		 "Record stacks in this way"),
	  set_text, IN_SPEC(call_graph) },
	{ OPTION("off-cpu", 0, NULL, RECORD | TUI, "Record where threads block, and for how long"),
	  set_flag, IN_SPEC(off_cpu) },
	{ OPTION("waits", 0, NULL, RECORD | TUI, "Record every span and every wait, for 'why -i'"),
	  set_flag, IN_SPEC(waits) },
	{ OPTION("mem", 0, NULL, RECORD, "Sample loads, with address, latency and source"),
	  set_flag, IN_SPEC(mem) },
	{ OPTION("data", 'd', NULL, RECORD, "Record data addresses"), set_flag,
	  IN_SPEC(data_address) },
	{ OPTION("weight", 'W', NULL, RECORD, "Record each sample's weight"), set_flag,
	  IN_SPEC(weight) },
	{ OPTIONAL("user-regs", 0, "REGS", RECORD, "Record user registers: see 'list regs'"),
	  set_text, IN_SPEC(user_regs) },
	{ OPTIONAL("intr-regs", 'I', "REGS", RECORD, "Record the registers at the interrupt"),
	  set_text, IN_SPEC(intr_regs) },
	{ OPTION("share-sampler", 0, NULL, RECORD, "Serve several periods from one sampler"),
	  set_flag, IN_SPEC(share_sampler) },
	{ OPTION("mmap-pages", 'm', "SIZE", RECORD | TUI | WHY,
		 "Each ring buffer, in pages or as 4M"),
	  set_text, IN_SPEC(mmap_pages) },
#undef SECTION
#define SECTION "Results"
	{ CHOICE("by", 0, "KEYS", ALL | TREE, gp_split_names,
		 "Split by context, irq, thread, process, cpu, core, socket, caller or a value"),
	  add_keys, GP_OF_COMMAND, 0, .in_files = true },
	{ OPTION("no-aggr", 'A', NULL, STAT, "The same as --by cpu"), add_key, IN_SPEC(keys),
	  GP_SPLIT_CPU },
	{ OPTION("per-core", 0, NULL, STAT, "The same as --by core"), add_key, IN_SPEC(keys),
	  GP_SPLIT_CORE },
	{ OPTION("per-socket", 0, NULL, STAT, "The same as --by socket"), add_key, IN_SPEC(keys),
	  GP_SPLIT_SOCKET },
	{ OPTION("per-thread", 0, NULL, STAT, "The same as --by thread"), add_key, IN_SPEC(keys),
	  GP_SPLIT_THREAD },
	{ OPTION("top", 0, "N", ALL | TREE, "List each gate's N longest spans"), set_count,
	  IN_SPEC(top), 1, 100000, .in_files = true },
	{ OPTION("depth", 0, "N", TREE, "Show N levels of calls under the root"), set_count,
	  IN_SPEC(depth), 1, 100000 },
	{ OPTION("min", 0, "N%", TREE, "Fold calls with less of the root's time; 0% shows all"),
	  set_share, IN_SPEC(least_share) },
	{ OPTION("gate", 0, "NAME", WHY, "Explain this gate, where there are several"), set_text,
	  IN_SPEC(gate) },
	{ OPTION("tree", 0, NULL, WHY, "Count every call, to tell more calls from slower calls"),
	  set_flag, IN_SPEC(counts_calls) },
	{ OPTION("spans", 0, "FILE", STAT | RECORD, "Write every span to FILE as a JSON line"),
	  set_text, IN_SPEC(spans_path), .verbatim = true },
	{ OPTION("output", 'o', "FILE", ANY, "Write to FILE; %h, %p, %r are host, process, rank"),
	  set_text, IN_SPEC(output), .verbatim = true },
	{ OPTION("json", 'j', NULL, STAT | RECORD | WHY | TREE, "Print JSON"), set_flag,
	  IN_SPEC(json) },
	{ OPTION("field-separator", 'x', "SEP", STAT, "Print CSV, with this separator"), set_text,
	  IN_SPEC(separator), .verbatim = true },
	{ OPTION("repeat", 'r', "N", STAT | TREE, "Run the command N times; 0: until Ctrl-C"),
	  set_count, IN_SPEC(repeat), 0, 100000 },
	{ OPTION("interval-print", 'I', "MS", STAT, "Print what each MS added"), set_interval,
	  IN_SPEC(interval_ms) },
	{ OPTION("openmetrics", 0, "FILE", STAT, "Keep FILE up to date for Prometheus"), set_text,
	  IN_SPEC(openmetrics), .verbatim = true },
	{ OPTION("quiet", 'q', NULL, RECORD, "Print only errors"), set_flag, IN_SPEC(quiet) },
#undef SECTION
#define SECTION "Other options"
	{ CHOICE("engine", 0, "ENGINE", ANY, engines, "auto, kernel or inline"), set_engine,
	  IN_SPEC(engine) },
	{ OPTION("budget", 0, "N%", ALL | TREE,
		 "Add at most N% to the target's CPU time, and estimate counts"),
	  set_percentage, IN_SPEC(budget) },
	{ OPTION("fast-returns", 0, NULL, ALL,
		 "Use return probes everywhere: unsafe if the target unwinds"),
	  set_flag, IN_SPEC(fast_returns) },
	{ OPTION("dry-run", 0, NULL, STAT | RECORD | WHY | TREE, "Print the plan, and run nothing"),
	  set_flag, IN_SPEC(dry_run) },
	{ OPTION("help", 'h', NULL, ANY, "Show this help"), set_flag, IN_SPEC(help) },
#undef SECTION
};

const struct gp_option *gp_option_at(size_t index)
{
	return index < G_N_ELEMENTS(rows) ? &rows[index].option : NULL;
}

static const char *command_of(unsigned purposes)
{
	if (purposes & STAT)
		return "stat";
	if (purposes & RECORD)
		return "record";
	if (purposes & TUI)
		return "tui";
	return purposes & WHY ? "why" : "tree";
}

static struct gp_error *unknown_option(enum gp_purpose purpose, const char *name,
				       const struct gp_option *elsewhere)
{
	g_autofree char *typed = g_strconcat(*name && name[1] ? "--" : "-", name, NULL);
	g_autoptr(gp_nearest) nearest = gp_nearest_new(typed);
	g_autofree char *remedy = NULL;

	for (size_t i = 0; strlen(name) > 1 && i < G_N_ELEMENTS(rows); i++) {
		g_autofree char *offer = g_strconcat("--", rows[i].option.name, NULL);

		if (rows[i].option.purposes & purpose)
			gp_nearest_offer(nearest, offer, NULL);
	}
	remedy = elsewhere ? g_strdup_printf("it belongs to 'gateprof %s'",
					     command_of(elsewhere->purposes))
			   : gp_nearest_hint(nearest);
	if (!remedy)
		remedy = g_strdup_printf("see 'gateprof %s --help'", command_of(purpose));
	return gp_error_new(GP_ERROR_USAGE, remedy, "%s has no option '%s'", command_of(purpose),
			    typed);
}

struct gp_error *gp_option_find(enum gp_purpose purpose, const char *name,
				const struct gp_option_row **out)
{
	const struct gp_option *elsewhere = NULL;

	for (size_t i = 0; *name && i < G_N_ELEMENTS(rows); i++) {
		const struct gp_option *option = &rows[i].option;

		if (name[1] ? g_ascii_strcasecmp(name, option->name) != 0 : *name != option->letter)
			continue;
		if (option->purposes & purpose) {
			*out = &rows[i];
			return NULL;
		}
		elsewhere = option;
	}
	return unknown_option(purpose, name, elsewhere);
}
