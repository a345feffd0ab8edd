/* A spec from a command line, read as perf reads its own; and a spec as a command line again. */
#include "spec/options.h"

#include "base/array.h"
#include "spec/event_list.h"
#include "spec/words.h"

#include <string.h>

/* `attached` is a value that was in the option's own word. Moves *rest past any other. */
static struct gp_error *take(struct gp_spec *spec, const struct gp_option *option,
			     const char *attached, const char *const **rest)
{
	const char *value = attached;

	if (!value && option->argument && !option->optional && **rest && !g_str_equal(**rest, "--"))
		value = *(*rest)++;
	return gp_spec_set(spec, option->name, value);
}

static struct gp_error *take_long(struct gp_spec *spec, const char *word, const char *const **rest)
{
	const char *equals = strchr(word, '=');
	g_autofree char *name = g_strndup(word, equals ? (size_t)(equals - word) : strlen(word));
	const struct gp_option_row *row;

	GP_TRY(gp_option_find(spec->purpose, name, &row));
	return take(spec, &row->option, equals ? equals + 1 : NULL, rest);
}

/* "-ag" is two flags, and "-ecycles" an option with its value. */
static struct gp_error *take_letters(struct gp_spec *spec, const char *letters,
				     const char *const **rest)
{
	const struct gp_option_row *row;
	g_autoptr(gp_error) not_long = gp_option_find(spec->purpose, letters, &row);

	/* Read as letters, "-in f" would be -i, -n and a command. */
	if (letters[1] && !not_long) {
		g_autofree char *remedy = g_strdup_printf("did you mean --%s?", row->option.name);

		return gp_error_new(GP_ERROR_USAGE, remedy, "'-%s' has only one dash", letters);
	}
	for (const char *letter = letters; *letter; letter++) {
		GP_TRY(gp_option_find(spec->purpose, (char[]){ *letter, '\0' }, &row));
		if (row->option.argument)
			return take(spec, &row->option, letter[1] ? letter + 1 : NULL, rest);
		GP_TRY(take(spec, &row->option, NULL, rest));
	}
	return NULL;
}

struct gp_error *gp_spec_parse(struct gp_spec *spec, const char *const *arguments)
{
	while (*arguments && (*arguments)[0] == '-' && (*arguments)[1]) {
		const char *word = *arguments++;

		if (g_str_equal(word, "--"))
			break;
		GP_TRY(word[1] == '-' ? take_long(spec, word + 2, &arguments)
				      : take_letters(spec, word + 1, &arguments));
	}
	if (*arguments)
		gp_spec_set_command(spec, arguments);
	return NULL;
}

static void start_word(GString *line)
{
	if (line->len && line->str[line->len - 1] != '\n')
		g_string_append_c(line, ' ');
}

static void append_setting(GString *line, const struct gp_setting *setting)
{
	const struct gp_option *option = setting->option;

	start_word(line);
	if (option->letter && !option->optional && !strchr("ij", option->letter))
		g_string_append_printf(line, "-%c", option->letter);
	else
		g_string_append_printf(line, "--%s", option->name);
	if (!*setting->value)
		return;
	g_string_append_c(line,
			  option->optional || g_str_has_prefix(setting->value, "--") ? '=' : ' ');
	gp_append_word(line, setting->value);
}

/* Those of one name, or with NULL all that make no gate. */
static void append_settings(GString *line, const GArray *settings, const char *name)
{
	for (unsigned i = 0; i < settings->len; i++) {
		const struct gp_setting *setting = &g_array_index(settings, struct gp_setting, i);

		if (name ? g_str_equal(setting->option->name, name)
			 : gp_option_row(setting->option)->place != GP_MAKES_GATE)
			append_setting(line, setting);
	}
}

static void append_points(GString *line, const struct gp_gate_spec *gate)
{
	append_settings(line, gate->settings, "in");
	append_settings(line, gate->settings, "on");
	append_settings(line, gate->settings, "off");
}

char *gp_spec_command_line(const struct gp_spec *spec)
{
	GString *line = g_string_new(NULL);

	append_settings(line, spec->defaults->settings, NULL);
	for (unsigned i = 0; i < spec->gates->len; i++) {
		const struct gp_gate_spec *gate = spec->gates->pdata[i];

		append_points(line, gate);
		append_settings(line, gate->settings, NULL);
	}
	append_settings(line, spec->settings, NULL);
	for (char **word = spec->command; word && *word; word++) {
		start_word(line);
		if (word == spec->command)
			g_string_append(line, "-- ");
		gp_append_word(line, *word);
	}
	return g_string_free(line, FALSE);
}

char *gp_spec_gates_text(const struct gp_spec *spec)
{
	GString *text = g_string_new("# For 'gateprof stat --gates FILE': one gate a line.\n");

	for (unsigned i = 0; i < spec->gates->len; i++) {
		const struct gp_gate_spec *gate = spec->gates->pdata[i];

		append_points(text, gate);
		append_settings(text, spec->defaults->settings, NULL);
		append_settings(text, gate->settings, NULL);
		g_string_append_c(text, '\n');
	}
	return g_string_free(text, FALSE);
}

char *gp_spec_gate_text(const struct gp_spec *spec, size_t index)
{
	const struct gp_gate_spec *gate =
		index < spec->gates->len ? spec->gates->pdata[index] : NULL;
	GString *text = g_string_new(NULL);

	if (gate) {
		append_points(text, gate);
		append_settings(text, gate->settings, NULL);
	}
	return g_string_free(text, FALSE);
}

char *gp_spec_gate_options_text(const struct gp_spec *spec, size_t index)
{
	GString *text = g_string_new(NULL);

	for (int own = 0; own < 2 && index < spec->gates->len; own++) {
		const struct gp_gate_spec *gate = own ? spec->gates->pdata[index] : spec->defaults;

		GP_EACH(const struct gp_setting, setting, gate->settings)
			if (gp_option_row(setting->option)->place != GP_MAKES_GATE &&
			    !g_str_equal(setting->option->name, "name"))
				append_setting(text, setting);
	}
	return g_string_free(text, FALSE);
}

/* An event in no group, or a whole group, from its first event on. */
static char *event_text(const GPtrArray *events, unsigned first)
{
	const struct gp_event_spec *leader = events->pdata[first];
	GString *text = g_string_new(leader->text);

	if (leader->group < 0)
		return g_string_free(text, FALSE);
	for (unsigned i = first + 1;
	     i < events->len && !((const struct gp_event_spec *)events->pdata[i])->leads; i++)
		g_string_append_printf(text, ",%s",
				       ((const struct gp_event_spec *)events->pdata[i])->text);
	g_string_append_printf(g_string_prepend_c(text, '{'), "}%s%s",
			       *leader->group_modifiers ? ":" : "", leader->group_modifiers);
	return g_string_free(text, FALSE);
}

char *gp_spec_event(const struct gp_spec *spec, size_t index)
{
	GP_EACH(const struct gp_event_text, typed, spec->events) {
		g_autoptr(gp_event_list) list = NULL;
		g_autoptr(gp_error) malformed = gp_event_list_parse(typed->list, &list);

		if (malformed && !index--)
			return g_strdup(typed->list);
		for (unsigned i = 0; !malformed && i < list->specs->len; i++)
			if (((const struct gp_event_spec *)list->specs->pdata[i])->leads &&
			    !index--)
				return event_text(list->specs, i);
	}
	return NULL;
}
