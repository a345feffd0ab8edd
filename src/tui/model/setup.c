#include "setup.h"

#include <string.h>

bool tui_gate_has(const struct gp_spec *spec, size_t gate, const char *option, const char *point)
{
	const char *other;

	for (size_t i = 0; (other = gp_spec_gate_point(spec, gate, option, i)); i++)
		if (g_str_equal(other, point))
			return true;
	return false;
}

bool tui_gate_is_in(const struct gp_spec *spec, size_t gate, const char *point)
{
	size_t last = 0;

	while (gp_spec_gate_point(spec, gate, "in", last + 1))
		last++;
	return !g_strcmp0(gp_spec_gate_point(spec, gate, "in", last), point);
}

/* A slash that no colon follows is part of a name, as in Go's net/http.Get. */
const char *tui_short_point(const char *point)
{
	const char *name = tui_file_name(point);

	return strchr("/.", *point) && strchr(name, ':') ? name : point;
}

const char *tui_gate_name(const struct gp_spec *spec, size_t gate)
{
	static const struct {
		const char *option, *before, *between;
	} parts[] = { { "in", "", " > " }, { "on", "", " | " }, { "off", " .. ", " | " } };
	g_autoptr(GString) name = g_string_new(NULL);
	const char *point;

	if (gp_spec_gate_get(spec, gate, "name"))
		return tui_intern(gp_spec_gate_get(spec, gate, "name"));
	for (size_t part = 0; part < G_N_ELEMENTS(parts); part++)
		for (size_t i = 0; (point = gp_spec_gate_point(spec, gate, parts[part].option, i));
		     i++)
			g_string_append_printf(name, "%s%s",
					       i ? parts[part].between : parts[part].before,
					       tui_short_point(point));
	return tui_intern(name->str);
}

struct gp_error *tui_gates_parse(const char *text, struct gp_spec **out)
{
	g_autoptr(gp_spec) spec = gp_spec_new(GP_FOR_TUI);
	g_autoptr(gp_spec) others = NULL;
	g_autoptr(GError) unbalanced = NULL;
	g_auto(GStrv) words = NULL;
	g_autofree char *rest = NULL;

	if (*text != '-')
		TUI_TRY(gp_spec_set(spec, "in", text));
	else if (g_shell_parse_argv(text, NULL, &words, &unbalanced))
		TUI_TRY(gp_spec_parse(spec, (const char *const *)words));
	else
		return gp_error_new(GP_ERROR_USAGE, NULL, "%s", unbalanced->message);
	if (!gp_spec_gate_count(spec))
		return gp_error_new(GP_ERROR_USAGE, NULL, "a gate needs --in, or --on and --off");
	others = gp_spec_copy(spec, GP_FOR_TUI);
	while (gp_spec_gate_count(others))
		gp_spec_remove_gate(others, gp_spec_gate_count(others) - 1);
	rest = gp_spec_command_line(others);
	if (*rest)
		return gp_error_new(GP_ERROR_USAGE, "a gate's options follow its points",
				    "'%s' is no part of a gate", rest);
	*out = g_steal_pointer(&spec);
	return NULL;
}

void tui_setup_name_apart(struct tui_setup *setup)
{
	g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);

	for (size_t i = 0; i < gp_spec_gate_count(setup->spec); i++) {
		const char *name = tui_gate_name(setup->spec, i), *unique = name;

		for (unsigned use = 2; !g_hash_table_add(taken, (void *)unique); use++) {
			g_autofree char *numbered = g_strdup_printf("%s#%u", name, use);

			unique = tui_intern(numbered);
		}
		if (unique != name)
			gp_error_free(gp_spec_gate_set(setup->spec, i, "name", unique));
	}
}

static struct tui_setup *setup_on(const struct gp_spec *spec)
{
	struct tui_setup *setup = g_new0(struct tui_setup, 1);

	setup->spec = gp_spec_copy(spec, GP_FOR_TUI);
	setup->events = g_ptr_array_new();
	return setup;
}

struct tui_setup *tui_setup_new(const struct gp_spec *spec)
{
	struct tui_setup *setup = setup_on(spec);

	tui_setup_name_apart(setup);
	gp_spec_unset(setup->spec, "input");
	gp_spec_unset(setup->spec, "output");
	return setup;
}

struct tui_setup *tui_setup_copy(const struct tui_setup *setup)
{
	struct tui_setup *copy = setup_on(setup->spec);

	g_ptr_array_extend(copy->events, setup->events, NULL, NULL);
	return copy;
}

void tui_setup_free(struct tui_setup *setup)
{
	if (!setup)
		return;
	gp_spec_free(setup->spec);
	g_ptr_array_unref(setup->events);
	g_free(setup);
}

GPtrArray *tui_setup_events(const struct tui_setup *setup)
{
	GPtrArray *events = g_ptr_array_copy(setup->events, NULL, NULL);
	char *event;

	for (size_t i = 0; !setup->events->len && (event = gp_spec_event(setup->spec, i)); i++) {
		g_ptr_array_add(events, (void *)tui_intern(event));
		g_free(event);
	}
	return events;
}

struct gp_error *tui_setup_spec(const struct tui_setup *setup, enum gp_purpose purpose,
				struct gp_spec **out)
{
	g_autoptr(gp_spec) spec = gp_spec_copy(setup->spec, GP_FOR_TUI);
	g_autoptr(GString) events = g_string_new(NULL);

	for (size_t i = 0; i < gp_spec_gate_count(spec); i++)
		if (!g_str_equal(gp_spec_gate_name(spec, i), tui_gate_name(spec, i)))
			TUI_TRY(gp_spec_gate_set(spec, i, "name", tui_gate_name(spec, i)));
	for (unsigned i = 0; i < setup->events->len; i++)
		g_string_append_printf(events, "%s%s", i ? "," : "",
				       (const char *)setup->events->pdata[i]);
	if (events->len) {
		gp_spec_unset(spec, "event");
		TUI_TRY(gp_spec_set(spec, "event", events->str));
	}
	*out = gp_spec_copy(spec, purpose);
	return NULL;
}
