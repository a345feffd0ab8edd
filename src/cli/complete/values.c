/* The values that `gateprof complete` offers: events, the target's points, and keywords. */
#include "complete.h"

#include <gateprof/export.h>
#include <gateprof/machine.h>
#include <gateprof/recording.h>
#include <gateprof/symbols.h>
#include <stdlib.h>
#include <string.h>

/* Keeps all of the word up to the last of `separators`, and the spaces after it. */
static void skip_past(struct completion *completion, const char *separators)
{
	for (const char *at = completion->rest; *at; at++)
		if (strchr(separators, *at))
			completion->rest = at + 1;
	completion->rest += strspn(completion->rest, " ");
}

static bool skip_keyword(struct completion *completion, const char *keyword)
{
	bool found = g_str_has_prefix(completion->rest, keyword);

	completion->rest += found ? strlen(keyword) : 0;
	return found;
}

static void offer_words(struct completion *completion, const char *words)
{
	g_auto(GStrv) each = g_strsplit(words, " ", 0);

	for (char **word = each; *word; word++)
		cli_offer(completion, *word, NULL);
}

static void offer_event(void *completion, const struct gp_event_info *event)
{
	if (!event->unavailable)
		cli_offer(completion, event->name, event->description);
}

static void offer_tracepoint(void *completion, const struct gp_event_info *event)
{
	if (g_str_equal(event->source, "tracepoint"))
		cli_offer(completion, event->name, NULL);
}

static void offer_syscall(void *completion, const struct gp_event_info *event)
{
	cli_offer(completion, event->name + strlen("syscalls:sys_enter_"), NULL);
}

static void offer_events(struct completion *completion)
{
	g_autofree char *glob = NULL;

	skip_past(completion, ",{");
	glob = g_strconcat(completion->rest, "*", NULL);
	gp_error_free(gp_list_events(glob, offer_event, completion));
}

static void offer_point(void *completion, const struct gp_point_info *point)
{
	cli_offer(completion, point->point, NULL);
}

/* The colon of OBJECT:FUNC, or NULL. */
static const char *object_end(const char *point)
{
	const char *colon = strchr(point, ':');

	if (!colon || colon[1] == ':' || g_str_has_prefix(point, "usdt:") ||
	    g_str_has_prefix(point, "marker:"))
		return NULL;
	return colon;
}

static void add_target(struct gp_symbols *symbols, const struct completion *completion)
{
	g_auto(GStrv) pids = g_strsplit(completion->pids ? completion->pids : "", ",", 0);
	size_t object;

	for (char **pid = pids; *pid; pid++)
		gp_error_free(gp_symbols_add_process(symbols, (int)strtol(*pid, NULL, 10)));
	if (completion->target && g_str_equal(completion->words[1], "list"))
		gp_error_free(gp_symbols_add_file(symbols, completion->target, &object));
	else if (completion->target)
		gp_error_free(gp_symbols_add_command(symbols, completion->target));
	/* As in `taskset -c 0 ./app`. */
	for (char **word = completion->arguments; word && *word; word++)
		if (!strchr(*word, '/') || (g_file_test(*word, G_FILE_TEST_IS_REGULAR) &&
					    g_file_test(*word, G_FILE_TEST_IS_EXECUTABLE)))
			gp_error_free(gp_symbols_add_command(symbols, *word));
}

static void offer_code(struct completion *completion)
{
	struct gp_symbols *symbols = gp_symbols_new();
	const char *colon = object_end(completion->rest);
	g_autofree char *name =
		colon ? g_strndup(completion->rest, colon - completion->rest) : NULL;
	g_autofree char *glob = g_strconcat(colon ? colon + 1 : completion->rest, "*", NULL);
	size_t object;

	if (!name) {
		add_target(symbols, completion);
	} else if (g_str_equal(name, "kernel")) {
		gp_error_free(gp_symbols_add_kernel(symbols, &object));
	} else {
		gp_error_free(gp_symbols_add_file(symbols, name, &object));
		/* It may be no file, but a C++ namespace with half of its "::". */
		if (gp_symbols_objects(symbols))
			completion->rest = colon + 1;
		else
			add_target(symbols, completion);
	}
	for (object = 0; object < gp_symbols_objects(symbols); object++)
		gp_symbols_list_points(symbols, object, glob, offer_point, completion);
	gp_symbols_free(symbols);
}

static void offer_points(struct completion *completion)
{
	const char *under = g_strrstr(completion->rest, " > ");

	if (under)
		completion->rest = under + strlen(" > ");
	if (skip_keyword(completion, "syscall:")) {
		gp_error_free(gp_list_events("syscalls:sys_enter_*", offer_syscall, completion));
	} else if (skip_keyword(completion, "tracepoint:")) {
		gp_error_free(gp_list_events("*:*", offer_tracepoint, completion));
	} else if (skip_keyword(completion, "event:")) {
		offer_events(completion);
	} else {
		if (!strchr(completion->rest, ':'))
			offer_words(completion,
				    "syscall: kernel: tracepoint: usdt: watch: event: marker:");
		offer_code(completion);
	}
}

static void offer_registers(struct completion *completion)
{
	struct gp_register_info info = { .size = sizeof(info) };

	skip_past(completion, ",");
	for (unsigned i = 0; gp_register_describe(NULL, i, &info); i++)
		cli_offer(completion, info.name, info.description);
}

static void offer_formats(struct completion *completion)
{
	const struct gp_export_format *format;

	for (size_t i = 0; (format = gp_export_format(i)); i++)
		cli_offer(completion, format->name, format->summary);
}

static void offer_processes(struct completion *completion)
{
	g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
	const char *name;

	skip_past(completion, ",");
	while (processes && (name = g_dir_read_name(processes)))
		if (g_ascii_isdigit(name[0]))
			cli_offer(completion, name, NULL);
}

/* A row is found by an option's name, or by what help calls its argument. */
static const struct {
	const char *key;
	void (*offer)(struct completion *completion);
	const char *words;
} values[] = {
	{ "POINT", offer_points },
	{ "--event", offer_events },
	{ "--pid", offer_processes },
	{ "--user-regs", offer_registers },
	{ "--intr-regs", offer_registers },
	{ "--format", offer_formats },
	{ "--by", .words = "context irq thread process cpu core socket caller ret "
			   "arg0 arg1 arg2 arg3 arg4 arg5" },
	{ "--call-graph", .words = "fp dwarf" },
	{ "--context", .words = "task softirq hardirq" },
	{ "--engine", .words = "auto kernel inline" },
	{ "--scope", .words = "thread process cpu system" },
	{ "--sort", .words = "symbol object line address gate context comm pid tid cpu variable "
			     "level latency" },
	{ "list", .words = "events points regs" },
	{ "regs", .words = "x86-64 arm64" },
};

bool cli_offer_values(struct completion *completion, const char *option, const char *argument)
{
	for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
		if (!g_str_equal(values[i].key, option) && !g_str_equal(values[i].key, argument))
			continue;
		if (values[i].offer) {
			values[i].offer(completion);
		} else {
			skip_past(completion, ",");
			offer_words(completion, values[i].words);
		}
	}
	return !g_str_equal(argument, "FILE");
}
