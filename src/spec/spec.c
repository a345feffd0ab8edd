/*
 * A spec keeps each option as it was given, beside what was parsed from it. So copying one,
 * editing one and writing one back are all a replay of its settings, and no field needs code of
 * its own for them.
 */
#include "spec/spec.h"

#include "spec/condition.h"
#include "spec/options.h"

#include <string.h>

static void clear_setting(void *setting)
{
	g_free(((struct gp_setting *)setting)->value);
}

static GArray *settings_new(void)
{
	GArray *settings = g_array_new(FALSE, FALSE, sizeof(struct gp_setting));

	g_array_set_clear_func(settings, clear_setting);
	return settings;
}

static struct gp_setting *setting_at(const GArray *settings, unsigned index)
{
	return &g_array_index(settings, struct gp_setting, index);
}

static struct gp_gate_spec *gate_new(void)
{
	struct gp_gate_spec *gate = g_new0(struct gp_gate_spec, 1);

	gate->settings = settings_new();
	gate->label = g_strdup("");
	gate->in = gp_points_new();
	gate->on = gp_points_new();
	gate->off = gp_points_new();
	gate->not_in = gp_points_new();
	gate->key = gp_values_new();
	gate->off_key = gp_values_new();
	gate->work = gp_points_new();
	gate->work_keys = gp_values_new();
	gate->contexts = GP_ALL_CONTEXTS;
	gate->conditions = g_ptr_array_new_with_free_func((GDestroyNotify)gp_condition_free);
	gate->shown = gp_values_new();
	return gate;
}

static void gate_free(void *pointer)
{
	struct gp_gate_spec *gate = pointer;
	GPtrArray *lists[] = { gate->in,	 gate->on,	 gate->off, gate->not_in,
			       gate->conditions, gate->shown,	 gate->key, gate->off_key,
			       gate->work,	 gate->work_keys };

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
		g_ptr_array_unref(lists[i]);
	g_array_unref(gate->settings);
	g_free(gate->name);
	g_free(gate->label);
	g_free(gate);
}

static void clear_event_text(void *pointer)
{
	struct gp_event_text *events = pointer;

	g_free(events->list);
	g_free(events->filter);
}

struct gp_spec *gp_spec_new(enum gp_purpose purpose)
{
	struct gp_spec *spec = g_new0(struct gp_spec, 1);

	spec->purpose = purpose;
	spec->settings = settings_new();
	spec->gates = g_ptr_array_new_with_free_func(gate_free);
	spec->defaults = gate_new();
	spec->events = g_array_new(FALSE, FALSE, sizeof(struct gp_event_text));
	g_array_set_clear_func(spec->events, clear_event_text);
	spec->metrics = g_ptr_array_new_with_free_func(g_free);
	spec->by_values = gp_values_new();
	spec->pids = g_array_new(FALSE, FALSE, sizeof(int));
	spec->tids = g_array_new(FALSE, FALSE, sizeof(int));
	spec->cpus = g_array_new(FALSE, FALSE, sizeof(int));
	spec->repeat = 1;
	spec->least_share = -1;
	return spec;
}

static void free_texts(struct gp_spec *spec)
{
	char *texts[] = {
		spec->spans_path, spec->cgroup,	    spec->control,    spec->engine,
		spec->output,	  spec->input,	    spec->separator,  spec->openmetrics,
		spec->frequency,  spec->call_graph, spec->mmap_pages, spec->user_regs,
		spec->intr_regs,
	};

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		g_free(texts[i]);
}

void gp_spec_free(struct gp_spec *spec)
{
	if (!spec)
		return;
	free_texts(spec);
	g_array_unref(spec->settings);
	g_ptr_array_unref(spec->gates);
	gate_free(spec->defaults);
	g_array_unref(spec->events);
	g_ptr_array_unref(spec->metrics);
	g_ptr_array_unref(spec->by_values);
	g_strfreev(spec->command);
	g_array_unref(spec->pids);
	g_array_unref(spec->tids);
	g_array_unref(spec->cpus);
	g_free(spec);
}

void gp_spec_swap(struct gp_spec *a, struct gp_spec *b)
{
	struct gp_spec held = *a;

	*a = *b;
	*b = held;
}

static void append_points(GString *label, const GPtrArray *points, const char *between)
{
	for (unsigned i = 0; i < points->len; i++) {
		const struct gp_point *point = points->pdata[i];

		g_string_append_printf(label, "%s%s", i ? between : "", point->text);
	}
}

static void relabel(struct gp_gate_spec *gate)
{
	GString *label = g_string_new(NULL);

	append_points(label, gate->in, " > ");
	append_points(label, gate->on, " | ");
	if (gate->off->len)
		g_string_append(label, " .. ");
	append_points(label, gate->off, " | ");
	g_free(gate->label);
	gate->label = g_string_free(label, FALSE);
}

static struct gp_error *store(void *owner, GArray *settings, const struct gp_option_row *row,
			      const char *value)
{
	enum {
		MOST_SETTINGS = 1024
	};

	if (settings && settings->len >= MOST_SETTINGS)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "a gate, or the rest of a command, takes at most %d options",
				    MOST_SETTINGS);
	GP_TRY(row->set(row, (char *)owner + row->offset, value));
	if (settings) {
		struct gp_setting setting = { &row->option, g_strdup(value) };

		g_array_append_val(settings, setting);
	}
	if (row->place == GP_OF_GATE)
		((struct gp_gate_spec *)owner)->features |= row->needs;
	return NULL;
}

void gp_gate_spec_changed(struct gp_gate_spec *gate, const struct gp_option_row *row)
{
	static uint64_t last_id;

	if (row->place == GP_MAKES_GATE)
		relabel(gate);
	if (!g_str_equal(row->option.name, "name"))
		gate->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
}

struct gp_error *gp_gate_spec_store(struct gp_gate_spec *gate, const struct gp_option_row *row,
				    const char *value)
{
	GP_TRY(store(gate, gate->settings, row, value));
	gp_gate_spec_changed(gate, row);
	return NULL;
}

struct gp_error *gp_spec_start_gate(struct gp_spec *spec)
{
	const GArray *inherited = spec->defaults->settings;
	struct gp_gate_spec *gate;

	if (spec->gates->len >= GP_MAX_GATES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "a run has at most %d gates",
				    GP_MAX_GATES);
	gate = gate_new();
	spec->current_gate = spec->gates->len;
	g_ptr_array_add(spec->gates, gate);
	for (unsigned i = 0; i < inherited->len; i++)
		GP_TRY(store(gate, NULL, gp_option_row(setting_at(inherited, i)->option),
			     setting_at(inherited, i)->value));
	return NULL;
}

static struct gp_error *store_in_place(struct gp_spec *spec, const struct gp_option_row *row,
				       const char *value)
{
	if (row->place == GP_OF_COMMAND)
		return store(spec, spec->settings, row, value);
	if (!spec->gates->len)
		return store(spec->defaults, spec->defaults->settings, row, value);
	for (unsigned i = spec->current_gate; i < spec->gates->len; i++)
		GP_TRY(gp_gate_spec_store(spec->gates->pdata[i], row, value));
	return NULL;
}

struct gp_error *gp_spec_apply(struct gp_spec *spec, const struct gp_option_row *row,
			       const char *value)
{
	const struct gp_option *option = &row->option;
	g_autofree char *text = g_strdup(value ? value : "");
	struct gp_error *error;

	if (!row->verbatim)
		g_strstrip(text);
	if (!option->argument && *text)
		return gp_error_new(GP_ERROR_USAGE, NULL, "--%s takes no value", option->name);
	if (option->argument && !option->optional && !*text)
		return gp_error_new(GP_ERROR_USAGE, NULL, "--%s needs a value: --%s %s",
				    option->name, option->name, option->argument);
	if (row->place == GP_READS_GATES)
		return gp_spec_read_gates(spec, text);
	error = store_in_place(spec, row, text);
	return error ? gp_error_prefix(error, "--%s", option->name) : NULL;
}

/* --on and --off join the last gate until it has both; after that, only further --off do. */
static bool joins_last_gate(const struct gp_spec *spec, const struct gp_option_row *row)
{
	const struct gp_gate_spec *last;

	if (spec->current_gate + 1 != spec->gates->len || g_str_equal(row->option.name, "in"))
		return false;
	last = spec->gates->pdata[spec->current_gate];
	if (last->in->len)
		return false;
	return g_str_equal(row->option.name, "off") || !last->on->len || !last->off->len;
}

struct gp_error *gp_spec_set(struct gp_spec *spec, const char *option, const char *value)
{
	unsigned current = spec->current_gate;
	const struct gp_option_row *row;
	struct gp_error *error;

	GP_TRY(gp_option_find(spec->purpose, option, &row));
	if (row->place != GP_MAKES_GATE || joins_last_gate(spec, row))
		return gp_spec_apply(spec, row, value);
	GP_TRY(gp_spec_start_gate(spec));
	error = gp_spec_apply(spec, row, value);
	if (error) {
		g_ptr_array_set_size(spec->gates, (int)spec->current_gate);
		spec->current_gate = current;
	}
	return error;
}

/* The one setting that can fail a second time is a --filter that has lost its -e. It goes too. */
static void replay(struct gp_spec *spec, const GArray *settings)
{
	for (unsigned i = 0; i < settings->len; i++) {
		const struct gp_setting *setting = setting_at(settings, i);

		if (setting->option->purposes & spec->purpose)
			gp_error_free(store_in_place(spec, gp_option_row(setting->option),
						     setting->value));
	}
}

struct gp_spec *gp_spec_copy(const struct gp_spec *spec, enum gp_purpose purpose)
{
	struct gp_spec *copy = gp_spec_new(purpose);

	replay(copy, spec->settings);
	replay(copy, spec->defaults->settings);
	for (unsigned i = 0; i < spec->gates->len; i++) {
		const struct gp_gate_spec *gate = spec->gates->pdata[i];

		gp_error_free(gp_spec_start_gate(copy));
		replay(copy, gate->settings);
		((struct gp_gate_spec *)copy->gates->pdata[i])->id = gate->id;
	}
	copy->current_gate = spec->current_gate;
	copy->command = g_strdupv(spec->command);
	return copy;
}

static bool sets(const struct gp_setting *setting, const char *option)
{
	return *option && option[1] ? g_str_equal(setting->option->name, option)
				    : setting->option->letter == *option;
}

const char *gp_settings_last(const GArray *settings, const char *option)
{
	for (unsigned i = settings->len; i-- > 0;)
		if (sets(setting_at(settings, i), option))
			return setting_at(settings, i)->value;
	return NULL;
}

bool gp_spec_forget(struct gp_spec *spec, GArray *settings, const char *option, const char *value)
{
	unsigned before = settings->len;
	g_autoptr(gp_spec) fresh = NULL;

	for (unsigned i = settings->len; i-- > 0;)
		if (sets(setting_at(settings, i), option) &&
		    (!value || g_str_equal(setting_at(settings, i)->value, value)))
			g_array_remove_index(settings, i);
	if (settings->len == before)
		return false;
	fresh = gp_spec_copy(spec, spec->purpose);
	gp_spec_swap(spec, fresh);
	return true;
}

const char *gp_spec_get(const struct gp_spec *spec, const char *option)
{
	const char *value = gp_settings_last(spec->settings, option);

	return value ? value : gp_settings_last(spec->defaults->settings, option);
}

void gp_spec_unset(struct gp_spec *spec, const char *option)
{
	gp_spec_forget(spec, spec->settings, option, NULL);
	gp_spec_forget(spec, spec->defaults->settings, option, NULL);
}

uint64_t gp_spec_interval_ms(const struct gp_spec *spec)
{
	return spec->interval_ms;
}

uint64_t gp_spec_slower_than_ns(const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->gates->len; i++) {
		const struct gp_gate_spec *gate = spec->gates->pdata[i];

		if (gate->selection.slower_than_ns)
			return gate->selection.slower_than_ns;
	}
	return spec->defaults->selection.slower_than_ns;
}

uint64_t gp_spec_repeat(const struct gp_spec *spec)
{
	return spec->repeat;
}

void gp_spec_set_command(struct gp_spec *spec, const char *const *arguments)
{
	g_auto(GStrv) old = spec->command;

	spec->command = arguments && *arguments ? g_strdupv((char **)arguments) : NULL;
}

const char *const *gp_spec_command(const struct gp_spec *spec)
{
	return (const char *const *)spec->command;
}
