/* Reading and editing the gates of a spec, one at a time, as the TUI does. */
#include "spec/options.h"

static struct gp_gate_spec *gate_at(const struct gp_spec *spec, size_t gate)
{
	return gate < spec->gates->len ? spec->gates->pdata[gate] : NULL;
}

size_t gp_spec_gate_count(const struct gp_spec *spec)
{
	return spec->gates->len;
}

uint64_t gp_spec_gate_id(const struct gp_spec *spec, size_t gate)
{
	return gate_at(spec, gate) ? gate_at(spec, gate)->id : 0;
}

const char *gp_gate_spec_name(const struct gp_gate_spec *gate)
{
	return gate->name ? gate->name : gate->label;
}

const char *gp_spec_gate_name(const struct gp_spec *spec, size_t gate)
{
	return gate_at(spec, gate) ? gp_gate_spec_name(gate_at(spec, gate)) : NULL;
}

const char *gp_spec_gate_get(const struct gp_spec *spec, size_t gate, const char *option)
{
	const char *value;

	if (!gate_at(spec, gate))
		return NULL;
	value = gp_settings_last(gate_at(spec, gate)->settings, option);
	return value ? value : gp_settings_last(spec->defaults->settings, option);
}

const char *gp_spec_gate_point(const struct gp_spec *spec, size_t gate, const char *option,
			       size_t index)
{
	const struct gp_gate_spec *of = gate_at(spec, gate);
	const GPtrArray *points = !of				  ? NULL
				  : g_str_equal(option, "in")	  ? of->in
				  : g_str_equal(option, "on")	  ? of->on
				  : g_str_equal(option, "off")	  ? of->off
				  : g_str_equal(option, "not-in") ? of->not_in
								  : NULL;

	return points && index < points->len ? ((const struct gp_point *)points->pdata[index])->text
					     : NULL;
}

/* The edit is made on a copy, so that an error changes nothing. */
static struct gp_error *edit(struct gp_spec *spec, size_t gate, const char *option, bool removes,
			     const char *removed, const char *added)
{
	g_autofree char *text = added ? g_strstrip(g_strdup(added)) : NULL;
	g_autoptr(gp_spec) edited = NULL;
	const struct gp_option_row *row;
	struct gp_error *error;

	GP_TRY(gp_option_find(spec->purpose, option, &row));
	if (row->place != GP_OF_GATE && row->place != GP_MAKES_GATE)
		return gp_error_new(GP_ERROR_USAGE, NULL, "--%s is no option of a gate",
				    row->option.name);
	if (!gate_at(spec, gate))
		return gp_error_new(GP_ERROR_NOT_FOUND, NULL, "there is no gate %zu", gate);
	edited = gp_spec_copy(spec, spec->purpose);
	if (removes &&
	    gp_spec_forget(edited, gate_at(edited, gate)->settings, row->option.name, removed))
		gp_gate_spec_changed(gate_at(edited, gate), row);
	error = text ? gp_gate_spec_store(gate_at(edited, gate), row, text) : NULL;
	if (error)
		return gp_error_prefix(error, "--%s", row->option.name);
	gp_spec_swap(spec, edited);
	return NULL;
}

struct gp_error *gp_spec_gate_set(struct gp_spec *spec, size_t gate, const char *option,
				  const char *value)
{
	return edit(spec, gate, option, true, NULL, value);
}

struct gp_error *gp_spec_gate_add(struct gp_spec *spec, size_t gate, const char *option,
				  const char *value)
{
	return edit(spec, gate, option, false, NULL, value);
}

struct gp_error *gp_spec_gate_remove(struct gp_spec *spec, size_t gate, const char *option,
				     const char *value)
{
	return edit(spec, gate, option, true, value, NULL);
}

static struct gp_error *store_all(const struct gp_spec *spec, struct gp_gate_spec *gate,
				  const GArray *settings)
{
	for (unsigned i = 0; i < settings->len; i++) {
		const struct gp_setting *setting = &g_array_index(settings, struct gp_setting, i);

		if (setting->option->purposes & spec->purpose)
			GP_TRY(gp_gate_spec_store(gate, gp_option_row(setting->option),
						  setting->value));
	}
	return NULL;
}

struct gp_error *gp_spec_insert_gates(struct gp_spec *spec, size_t before,
				      const struct gp_spec *from)
{
	g_autoptr(gp_spec) edited = gp_spec_copy(spec, spec->purpose);
	GPtrArray *gates = edited->gates;

	before = MIN(before, gates->len);
	for (unsigned i = 0; i < from->gates->len; i++) {
		GP_TRY(gp_spec_start_gate(edited));
		GP_TRY(store_all(edited, gates->pdata[gates->len - 1], from->defaults->settings));
		GP_TRY(store_all(edited, gates->pdata[gates->len - 1], gate_at(from, i)->settings));
		g_ptr_array_insert(gates, (int)(before + i),
				   g_ptr_array_steal_index(gates, gates->len - 1));
	}
	gp_spec_swap(spec, edited);
	return NULL;
}

void gp_spec_remove_gate(struct gp_spec *spec, size_t gate)
{
	if (!gate_at(spec, gate))
		return;
	g_ptr_array_remove_index(spec->gates, gate);
	spec->current_gate = MAX(spec->gates->len, 1) - 1;
}
