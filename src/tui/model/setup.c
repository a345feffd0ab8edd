#include "setup.h"

#include <fnmatch.h>
#include <string.h>

#define OPTION(gate, i) (&g_array_index(gate, struct tui_option, i))
#define NESTS " > "

GArray *tui_gate_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct tui_option));
}

void tui_gate_add(GArray *gate, const char *name, const char *value)
{
	struct tui_option option = { tui_intern(name), tui_intern(value) };

	g_array_append_val(gate, option);
}

static bool matches(const struct tui_option *option, const char *name, const char *value)
{
	return g_str_equal(option->name, name) && (!value || g_str_equal(option->value, value));
}

const char *tui_gate_get(const GArray *gate, const char *name)
{
	for (unsigned i = 0; i < gate->len; i++)
		if (matches(OPTION(gate, i), name, NULL))
			return OPTION(gate, i)->value;
	return NULL;
}

bool tui_gate_has(const GArray *gate, const char *name, const char *value)
{
	for (unsigned i = 0; i < gate->len; i++)
		if (matches(OPTION(gate, i), name, value))
			return true;
	return false;
}

void tui_gate_remove(GArray *gate, const char *name, const char *value)
{
	for (unsigned i = gate->len; i-- > 0;)
		if (matches(OPTION(gate, i), name, value))
			g_array_remove_index(gate, i);
}

bool tui_gate_is_in(const GArray *gate, const char *point)
{
	const char *chain = tui_gate_get(gate, "in");
	g_autofree char *nested = g_strconcat(NESTS, point, NULL);

	return chain && (g_str_equal(chain, point) || g_str_has_suffix(chain, nested));
}

static bool is_point(const struct tui_option *option)
{
	return g_strv_contains((const char *[]){ "in", "on", "off", NULL }, option->name);
}

/* A slash that no colon follows is part of a name, as in Go's net/http.Get. */
const char *tui_short_point(const char *point)
{
	const char *name = tui_file_name(point);

	return strchr("/.", *point) && strchr(name, ':') ? name : point;
}

const char *tui_gate_name(const GArray *gate)
{
	g_autoptr(GString) name = g_string_new(NULL);
	const char *previous = NULL;

	if (tui_gate_get(gate, "name"))
		return tui_gate_get(gate, "name");
	for (unsigned i = 0; i < gate->len; i++) {
		const struct tui_option *option = OPTION(gate, i);
		g_auto(GStrv) chain = g_strsplit(option->value, NESTS, -1);

		if (!is_point(option))
			continue;
		if (previous)
			g_string_append(name, previous == option->name ? " | " : " .. ");
		for (char **point = chain; *point; point++)
			g_string_append_printf(name, "%s%s", point == chain ? "" : NESTS,
					       tui_short_point(*point));
		previous = option->name;
	}
	return tui_intern(name->str);
}

bool tui_gate_is_glob(const GArray *gate)
{
	return tui_gate_get(gate, "in") && strpbrk(tui_gate_get(gate, "in"), "*?[");
}

/*
 * A match is named NAME:FUNCTION, or else as the chain with the function in place of the glob and
 * its object. The function comes with its namespaces, and with "#2" if its name was taken.
 */
bool tui_gate_matches(const GArray *gate, const char *name)
{
	const char *chain = tui_gate_name(gate), *nest = g_strrstr(chain, NESTS);
	const char *inner = nest ? nest + strlen(NESTS) : chain, *colon = strchr(inner, ':');
	g_autofree char *function = NULL;
	char *number;

	if (tui_gate_get(gate, "name") || !g_str_equal(chain, tui_gate_get(gate, "in")))
		return g_str_has_prefix(name, chain) && name[strlen(chain)] == ':';
	if (strncmp(name, chain, inner - chain) != 0)
		return false;
	function = g_strdup(name + (inner - chain));
	number = strrchr(function, '#');
	if (number && !number[1 + strspn(number + 1, G_CSET_DIGITS)])
		*number = '\0';
	inner = colon && colon[1] != ':' ? colon + 1 : inner;
	for (const char *rest = function; rest; rest = strchr(rest, ':')) {
		rest += strspn(rest, ":");
		if (fnmatch(inner, rest, 0) == 0)
			return true;
	}
	return false;
}

static char *spell(const GArray *gate, bool with_points)
{
	static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-+=%@:,./";
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < gate->len; i++) {
		const struct tui_option *option = OPTION(gate, i);
		g_autofree char *quoted = g_shell_quote(option->value);

		if (with_points || !(is_point(option) || matches(option, "name", NULL)))
			g_string_append_printf(
				text, "%s--%s %s", text->len ? " " : "", option->name,
				option->value[strspn(option->value, plain)] ? quoted
									    : option->value);
	}
	return g_string_free(text, FALSE);
}

char *tui_gate_text(const GArray *gate)
{
	return spell(gate, true);
}

char *tui_gate_rules(const GArray *gate)
{
	return spell(gate, false);
}

/* The library writes each gate on a line, and every option of a gate has a value. */
static void take_gates(const struct gp_spec *spec, GPtrArray *gates)
{
	g_autofree char *text = gp_spec_gates_text(spec);
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line; line++) {
		g_auto(GStrv) words = NULL;
		GArray *gate;

		if (**line != '-' || !g_shell_parse_argv(*line, NULL, &words, NULL))
			continue;
		gate = tui_gate_new();
		for (char **word = words; *word; word++) {
			g_auto(GStrv) parts = g_strsplit(*word + 2, "=", 2);

			if (parts[1] || word[1])
				tui_gate_add(gate, parts[0], parts[1] ? parts[1] : *++word);
		}
		g_ptr_array_add(gates, gate);
	}
}

struct gp_error *tui_gates_parse(const char *text, GPtrArray *gates)
{
	g_autoptr(gp_spec) spec = gp_spec_new(GP_FOR_TUI);
	g_autoptr(GError) unbalanced = NULL;
	g_auto(GStrv) words = NULL;
	g_autofree char *rest = NULL;
	unsigned before = gates->len;

	if (*text != '-')
		TUI_TRY(gp_spec_set(spec, "in", text));
	else if (g_shell_parse_argv(text, NULL, &words, &unbalanced))
		TUI_TRY(gp_spec_parse(spec, (const char *const *)words));
	else
		return gp_error_new(GP_ERROR_USAGE, NULL, "%s", unbalanced->message);
	take_gates(spec, gates);
	if (gates->len == before)
		return gp_error_new(GP_ERROR_USAGE, NULL, "a gate needs --in, or --on and --off");
	while (gp_spec_gate_count(spec))
		gp_spec_remove_gate(spec, gp_spec_gate_count(spec) - 1);
	rest = gp_spec_command_line(spec);
	if (*rest)
		return gp_error_new(GP_ERROR_USAGE, "a gate's options follow its points",
				    "'%s' is no part of a gate", rest);
	return NULL;
}

static struct tui_setup *setup_on(const struct gp_spec *base)
{
	struct tui_setup *setup = g_new0(struct tui_setup, 1);

	setup->base = gp_spec_copy(base, GP_FOR_TUI);
	setup->gates = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	setup->events = g_ptr_array_new();
	return setup;
}

void tui_setup_name_apart(struct tui_setup *setup)
{
	g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);

	for (unsigned i = 0; i < setup->gates->len; i++) {
		GArray *gate = setup->gates->pdata[i];
		const char *name = tui_gate_name(gate);

		for (unsigned use = 2; !g_hash_table_add(taken, (void *)tui_gate_name(gate));
		     use++) {
			g_autofree char *numbered = g_strdup_printf("%s#%u", name, use);

			tui_gate_remove(gate, "name", NULL);
			tui_gate_add(gate, "name", numbered);
		}
	}
}

struct tui_setup *tui_setup_new(const struct gp_spec *spec)
{
	struct tui_setup *setup = setup_on(spec);

	take_gates(spec, setup->gates);
	tui_setup_name_apart(setup);
	while (gp_spec_gate_count(setup->base))
		gp_spec_remove_gate(setup->base, gp_spec_gate_count(setup->base) - 1);
	gp_spec_unset(setup->base, "input");
	gp_spec_unset(setup->base, "output");
	return setup;
}

struct tui_setup *tui_setup_copy(const struct tui_setup *setup)
{
	struct tui_setup *copy = setup_on(setup->base);

	for (unsigned i = 0; i < setup->gates->len; i++)
		g_ptr_array_add(copy->gates, g_array_copy(setup->gates->pdata[i]));
	g_ptr_array_extend(copy->events, setup->events, NULL, NULL);
	copy->split = setup->split;
	return copy;
}

void tui_setup_free(struct tui_setup *setup)
{
	if (!setup)
		return;
	gp_spec_free(setup->base);
	g_ptr_array_unref(setup->gates);
	g_ptr_array_unref(setup->events);
	g_free(setup);
}

/* Commas within pmu/terms/ and {groups} do not separate. */
static void split_events(const char *list, GPtrArray *events)
{
	bool in_terms = false, in_group = false;
	const char *start = list;

	for (const char *at = list;; at++) {
		in_terms ^= *at == '/';
		in_group = *at == '{' || (in_group && *at != '}');
		if (!*at || (*at == ',' && !in_terms && !in_group)) {
			g_autofree char *event = g_strstrip(g_strndup(start, at - start));

			g_ptr_array_add(events, (void *)tui_intern(event));
			start = at + 1;
		}
		if (!*at)
			return;
	}
}

GPtrArray *tui_setup_events(const struct tui_setup *setup)
{
	GPtrArray *events = g_ptr_array_copy(setup->events, NULL, NULL);
	g_autofree char *line = gp_spec_command_line(setup->base);
	g_auto(GStrv) words = NULL;

	if (events->len || !g_shell_parse_argv(line, NULL, &words, NULL))
		return events;
	for (char **word = words; word[1] && !g_str_equal(*word, "--"); word++)
		if (g_str_equal(*word, "-e"))
			split_events(word[1], events);
	return events;
}

static struct gp_error *add_gate(struct gp_spec *spec, const GArray *gate)
{
	for (unsigned i = 0; i < gate->len; i++)
		TUI_TRY(gp_spec_set(spec, OPTION(gate, i)->name, OPTION(gate, i)->value));
	if (g_str_equal(gp_spec_gate_name(spec, gp_spec_gate_count(spec) - 1), tui_gate_name(gate)))
		return NULL;
	return gp_spec_set(spec, "name", tui_gate_name(gate));
}

struct gp_error *tui_setup_spec(const struct tui_setup *setup, enum gp_purpose purpose,
				struct gp_spec **out)
{
	g_autoptr(gp_spec) spec = gp_spec_copy(setup->base, GP_FOR_TUI);
	g_autoptr(GString) events = g_string_new(NULL);

	for (unsigned i = 0; i < setup->gates->len; i++)
		TUI_TRY(add_gate(spec, setup->gates->pdata[i]));
	for (unsigned i = 0; i < setup->events->len; i++)
		g_string_append_printf(events, "%s%s", i ? "," : "",
				       (const char *)setup->events->pdata[i]);
	if (events->len) {
		gp_spec_unset(spec, "event");
		TUI_TRY(gp_spec_set(spec, "event", events->str));
	}
	if (setup->split)
		TUI_TRY(gp_spec_set(spec, "by", "context"));
	*out = gp_spec_copy(spec, purpose);
	return NULL;
}
