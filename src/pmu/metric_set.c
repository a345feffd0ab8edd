#include "pmu/metric_set.h"

#include "linux/sysfs.h"
#include "pmu/pmu.h"
#include "spec/metric.h"

#include <gateprof/machine.h>
#include <string.h>

#define P_CORES "cpu_core"

static bool has_two_kinds_of_core(void)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) p_cores = gp_pmus_named(pmus, P_CORES);

	return p_cores->len > 0;
}

/* A raw event means something else on an E-core, so a row that has any counts on P-cores alone. */
static const char *on_p_cores(const char *text, bool p_cores_only)
{
	g_autoptr(GString) changed = g_string_new(text);

	if (p_cores_only)
		g_string_replace(changed, "instructions", P_CORES "/instructions/", 0);
	return g_intern_string(changed->str);
}

static GPtrArray *events_of(const struct gp_formula_row *row, bool p_cores_only)
{
	g_auto(GStrv) words = g_strsplit(on_p_cores(row->events, p_cores_only), " ", -1);
	GPtrArray *events = g_ptr_array_new_with_free_func(g_free);

	for (char **word = words; *word && **word; word++) {
		g_auto(GStrv) raw = g_strsplit(*word, ":=", 2);

		if (!raw[1])
			g_ptr_array_add(events, g_strdup(*word));
		else if (p_cores_only)
			g_ptr_array_add(events, g_strdup_printf(P_CORES "/config=0x%s,name=%s/",
								raw[1], raw[0]));
		else
			g_ptr_array_add(events, g_strdup_printf("r%s/name=%s/", raw[1], raw[0]));
	}
	return events;
}

/* Whether the machine knows the events' names, and with `open`, whether this user can open them. */
static struct gp_error *try_events(const GPtrArray *lists, bool open)
{
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);

	for (unsigned i = 0; i < lists->len; i++)
		GP_TRY(gp_events_from_text(lists->pdata[i], events));
	for (unsigned i = 0; open && i < events->len; i++)
		GP_TRY(gp_event_probe(events->pdata[i], false));
	return NULL;
}

static struct gp_error *add_row(struct gp_metric_set *set, const struct gp_formula_row *row)
{
	bool p_cores_only = strstr(row->events, ":=") && has_two_kinds_of_core();
	g_autoptr(GPtrArray) events = events_of(row, p_cores_only);
	g_autofree char *smt = gp_sysfs_read("%s/devices/system/cpu/smt/active", gp_sysfs_root());

	GP_TRY(try_events(events, row->of_socket));
	g_ptr_array_extend_and_steal(set->events, g_steal_pointer(&events));
	for (const struct gp_figure *figure = row->figures; figure->name; figure++) {
		struct gp_figure own = { figure->name, figure->unit,
					 on_p_cores(figure->formula, p_cores_only) };

		g_array_append_val(set->figures, own);
	}
	if (p_cores_only)
		g_ptr_array_add(set->notes, "its events are counted on the performance cores only");
	if (row->note_with_smt && !g_strcmp0(smt, "1"))
		g_ptr_array_add(set->notes, (char *)row->note_with_smt);
	return NULL;
}

/* Adds the first row that the machine has the events for. The error is that of the last. */
static struct gp_error *add_first_row(struct gp_metric_set *set, const char *name, bool of_socket)
{
	struct gp_cpu_model cpu = gp_cpu_model();
	struct gp_error *error = gp_error_new(
		GP_ERROR_UNSUPPORTED,
		"'gateprof list metrics' shows what it has; --metric takes a formula of your own",
		"gateprof has no formula for it on this CPU (%s)", cpu.id);

	for (const struct gp_formula_row *row = gp_formula_rows; error && row->set; row++) {
		g_autoptr(gp_error) lacking = NULL;

		if (!g_str_equal(row->set, name) || !(row->designs & cpu.design) ||
		    row->of_socket != of_socket)
			continue;
		lacking = add_row(set, row);
		g_clear_pointer(&error, gp_error_free);
		if (lacking)
			error = gp_error_new(GP_ERROR_UNSUPPORTED,
					     "a virtual machine may hide such events; 'gateprof "
					     "list metrics' shows what is left",
					     "this CPU (%s) lacks its events: %s", cpu.id,
					     gp_error_message(lacking));
	}
	return error;
}

struct gp_error *gp_metric_set_new(const char *name, bool sockets, struct gp_metric_set **out)
{
	g_autoptr(gp_metric_set) set = g_new(struct gp_metric_set, 1);

	set->name = name;
	set->events = g_ptr_array_new_with_free_func(g_free);
	set->figures = g_array_new(FALSE, FALSE, sizeof(struct gp_figure));
	set->notes = g_ptr_array_new();
	GP_TRY(add_first_row(set, name, false));
	if (sockets)
		gp_error_free(add_first_row(set, name, true));
	*out = g_steal_pointer(&set);
	return NULL;
}

void gp_metric_set_free(struct gp_metric_set *set)
{
	if (!set)
		return;
	g_ptr_array_unref(set->events);
	g_array_unref(set->figures);
	g_ptr_array_unref(set->notes);
	g_free(set);
}

void gp_list_metrics(void (*visit)(void *context, const struct gp_metric_info *info), void *context)
{
	for (const char *const *name = gp_metric_set_names; *name; name++) {
		g_autoptr(gp_metric_set) set = NULL;
		g_autoptr(gp_error) error = gp_metric_set_new(*name, true, &set);
		struct gp_metric_info info = { sizeof(info), *name };

		if (set)
			error = try_events(set->events, true);
		info.unavailable = error ? gp_error_message(error) : NULL;
		if (!set)
			visit(context, &info);
		for (unsigned i = 0; set && i < set->figures->len; i++) {
			const struct gp_figure *figure =
				&g_array_index(set->figures, struct gp_figure, i);

			info.figure = figure->name;
			info.unit = figure->unit;
			info.formula = figure->formula;
			visit(context, &info);
		}
	}
}
