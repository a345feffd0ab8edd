/* The values that `gateprof complete` offers: events, the target's points, and keywords. */
#include "complete.h"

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
	if (completion->object)
		gp_error_free(gp_symbols_add_file(symbols, completion->object, &object));
	if (completion->target)
		gp_error_free(gp_symbols_add_command_line(symbols,
							  (const char *const *)completion->target));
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

static void offer_name(void *completion, const char *name)
{
	cli_offer(completion, name, NULL);
}

/* Where the value that ends at `end` starts, as in "n > 3 && ((T *)p)->items[0]". */
static const char *value_start(const char *text, const char *end)
{
	int depth = 0;

	for (; end > text; end--) {
		char last = end[-1];

		depth += (last == ')' || last == ']') - (last == '(' || last == '[');
		if (last == '>' && end - text > 1 && end[-2] == '-')
			end--;
		else if (depth < 0 || (!depth && !g_ascii_isalnum(last) && !strchr("_.:([", last)))
			break;
	}
	return end;
}

/* The variables at the gate's point, or after "." or "->" the fields of what comes before. */
static void offer_variables(struct completion *completion)
{
	const char *text = completion->rest, *name = text + strlen(text), *end;
	const char *under = completion->point ? g_strrstr(completion->point, " > ") : NULL;
	struct gp_symbols *symbols = gp_symbols_new();
	g_autofree char *whole = NULL;

	while (name > text && (g_ascii_isalnum(name[-1]) || name[-1] == '_'))
		name--;
	end = name - (name > text && name[-1] == '.');
	if (name - text > 2 && g_str_has_prefix(name - 2, "->"))
		end = name - 2;
	if (end < name)
		whole = g_strndup(value_start(text, end), end - value_start(text, end));
	completion->rest = name;
	if (!whole)
		offer_words(completion, "arg0 arg1 arg2 arg3 arg4 arg5 ret");
	if (completion->point)
		add_target(symbols, completion);
	for (size_t object = 0; object < gp_symbols_objects(symbols); object++)
		gp_symbols_list_values(symbols, object,
				       under ? under + strlen(" > ") : completion->point, whole,
				       offer_name, completion);
	gp_symbols_free(symbols);
}

static void offer_registers(struct completion *completion)
{
	struct gp_register_info info = { .size = sizeof(info) };

	skip_past(completion, ",");
	for (unsigned i = 0; gp_register_describe(NULL, i, &info); i++)
		cli_offer(completion, info.name, info.description);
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

/* By what help calls an option's value. */
static const struct {
	const char *argument;
	void (*offer)(struct completion *completion);
} kinds[] = {
	{ "POINT", offer_points },	  { "EVENTS", offer_events },
	{ "PIDS", offer_processes },	  { "REGS", offer_registers },
	{ "CONDITION", offer_variables }, { "VALUE", offer_variables },
	{ "VALUES", offer_variables },
};

bool cli_offer_values(struct completion *completion, const struct cli_command *command,
		      const struct gp_option *option)
{
	const char *word;

	if (g_str_equal(option->argument, "FILE"))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		if (g_str_equal(kinds[i].argument, option->argument)) {
			kinds[i].offer(completion);
			return true;
		}
	skip_past(completion, ",");
	if (g_str_equal(option->name, "by")) {
		const char *item = completion->rest;

		offer_variables(completion);
		if (completion->rest != item)
			return true;
	}
	for (size_t i = 0; option->keywords && option->keywords[i]; i++)
		cli_offer(completion, option->keywords[i], NULL);
	for (size_t i = 0; command->keyword && (word = command->keyword(option->name, i)); i++)
		cli_offer(completion, word, NULL);
	return true;
}

bool cli_offer_operands(struct completion *completion, const struct cli_command *command,
			unsigned before)
{
	if (command == &cli_list_events) {
		offer_events(completion);
	} else if (command == &cli_list_regs) {
		offer_words(completion, "x86-64 arm64");
	} else if (command == &cli_list_points && before == 2) {
		completion->object = completion->words[3];
		offer_points(completion);
	} else {
		return false;
	}
	return true;
}
