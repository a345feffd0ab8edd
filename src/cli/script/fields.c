/* script -F: which fields are printed, for which type of event. */
#include "script.h"

#define USUAL (~(unsigned)(SCRIPT_LINE | SCRIPT_AS_PERF | SCRIPT_NANOSECONDS))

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

/* perf's prefixes, by the event's type. Its `hw` has no cache events, and `raw` has any PMU's. */
static const char *const type_names[SCRIPT_TYPES] = {
	[PERF_TYPE_HARDWARE] = "hw",	  [PERF_TYPE_SOFTWARE] = "sw",
	[PERF_TYPE_TRACEPOINT] = "trace", [PERF_TYPE_RAW] = "raw",
	[PERF_TYPE_BREAKPOINT] = "break",
};

struct choice {
	unsigned named, added, removed;
	bool hidden;
};

const char *script_keyword(const char *option, size_t index)
{
	bool is_field = g_str_equal(option, "fields") && index < G_N_ELEMENTS(known_fields);

	return is_field ? known_fields[index].name : NULL;
}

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
static struct gp_error *add_list(struct choice *choice, const char *list)
{
	g_auto(GStrv) words = g_strsplit_set(list, ", \t", -1);

	for (char **word = words; *word; word++) {
		char sign = **word;
		unsigned bits = 0;
		struct gp_error *error =
			sign ? find_field(*word + (sign == '+' || sign == '-'), &bits) : NULL;

		if (error)
			return error;
		*(sign == '+'	? &choice->added
		  : sign == '-' ? &choice->removed
				: &choice->named) |= bits;
	}
	return NULL;
}

/* A list is FIELDS, or TYPE:FIELDS. With no fields after it, that type is not printed. */
static struct gp_error *add_typed_list(struct choice *choices, char *list)
{
	char *colon = strchr(list, ':');
	struct gp_error *error = NULL;

	for (size_t type = 0; !colon && !error && type < SCRIPT_TYPES; type++)
		error = add_list(&choices[type], list);
	if (!colon)
		return error;
	*colon++ = '\0';
	g_strstrip(list);
	for (size_t type = 0; type < SCRIPT_TYPES; type++) {
		if (type_names[type] && g_ascii_strcasecmp(list, type_names[type]) == 0) {
			choices[type].named = 0;
			choices[type].hidden = !*g_strstrip(colon);
			return add_list(&choices[type], colon);
		}
	}
	return gp_error_new(GP_ERROR_USAGE, "the types are hw, sw, trace, raw and break",
			    "-F has no type of event '%s'", list);
}

static unsigned resolve(struct choice choice)
{
	if (choice.hidden)
		return 0;
	/* As in perf, the stack comes with the instruction pointer. */
	if (choice.named & SCRIPT_IP)
		choice.named |= SCRIPT_STACK;
	if (choice.removed & SCRIPT_IP)
		choice.removed |= SCRIPT_STACK;
	return ((choice.named ? choice.named | SCRIPT_AS_PERF : USUAL) | choice.added) &
	       ~choice.removed;
}

struct gp_error *script_parse_fields(char **lists, struct script_fields *out)
{
	struct choice choices[SCRIPT_TYPES] = { { 0 } };

	for (; lists && *lists; lists++) {
		struct gp_error *error = add_typed_list(choices, *lists);

		if (error)
			return error;
	}
	for (size_t type = 0; type < SCRIPT_TYPES; type++) {
		out->by_type[type] = resolve(choices[type]);
		out->asked |= choices[type].named | choices[type].added;
	}
	return NULL;
}

unsigned script_fields_of(struct script_fields *fields, uint32_t type,
			  const struct gp_sample *sample)
{
	unsigned chosen = fields->by_type[type < SCRIPT_TYPES ? type : PERF_TYPE_RAW];

	fields->sampled |= sample->has;
	for (size_t i = 0; i < G_N_ELEMENTS(known_fields); i++)
		if (known_fields[i].needs & ~sample->has)
			chosen &= ~known_fields[i].bits;
	return chosen;
}

void script_warn_of_unsampled(const struct script_fields *fields)
{
	for (size_t i = 0; fields->sampled && i < G_N_ELEMENTS(known_fields); i++)
		if (fields->asked & known_fields[i].bits &&
		    known_fields[i].needs & ~fields->sampled)
			cli_say("warning: no sample has the field '%s'", known_fields[i].name);
}
