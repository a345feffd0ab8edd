/* --dry-run: the plan, as text and as JSON. */
#include "run/describe.h"

#include "plan/target.h"
#include "pmu/describe.h"
#include "pmu/topology.h"

#include <inttypes.h>

static const char *const role_names[] = {
	[GP_SITE_HIT] = "hit",	       [GP_SITE_ENTER] = "enter",
	[GP_SITE_RETURN] = "return",   [GP_SITE_TAIL] = "tail",
	[GP_SITE_BEGIN] = "begin",     [GP_SITE_END] = "end",
	[GP_SITE_LANDING] = "landing", [GP_SITE_IDENTIFY] = "identify",
	[GP_SITE_DESTROY] = "destroy", [GP_SITE_FREE] = "free",
	[GP_SITE_ADOPT] = "adopt",
};

static void append_ids(GString *out, const char *what, const GArray *ids)
{
	for (unsigned i = 0; i < ids->len; i++)
		g_string_append_printf(out, "%s%s %d", out->len ? ", " : "", what,
				       g_array_index(ids, pid_t, i));
}

static char *target_text(const struct gp_target *target)
{
	GString *text = g_string_new(NULL);

	append_ids(text, "process", target->pids);
	append_ids(text, "thread", target->tids);
	if (target->cgroup)
		g_string_append_printf(text, "control group %s", target->cgroup);
	else if (target->machine)
		g_string_append(text, "every task");
	if (target->program)
		g_string_append_printf(text, text->len ? ", while %s runs" : "%s", target->program);
	return g_string_free(text->len ? text : g_string_append(text, "none"), FALSE);
}

static void append_guards(GString *out, const struct gp_plan *plan, const char *how, uint64_t bits)
{
	for (unsigned i = 0; bits && i < plan->gates->len; i++) {
		const struct gp_gate *guard = plan->gates->pdata[i];

		if (guard->guard >= 0 && bits >> guard->guard & 1) {
			g_string_append_printf(out, "    %s %s\n", how, guard->name);
			bits &= ~(UINT64_C(1) << guard->guard);
		}
	}
}

static void append_number(GString *out, const char *format, uint64_t number)
{
	if (number)
		g_string_append_printf(out, format, number);
}

static void append_gate(GString *out, const struct gp_plan *plan, const struct gp_gate *gate)
{
	const struct gp_rules *rules = &gate->rules;
	const struct gp_selection *selection = gp_gate_selection(gate);

	if (gate->keying.role)
		g_string_append_printf(out, "  %s: key %s", gate->name,
				       gate->shown_as[gate->keying.slot]);
	else
		g_string_append_printf(out, "  %s: %s scope", gate->name,
				       gp_scope_names[rules->scope]);
	append_number(out, ", %" PRIu64 " comparison(s) at the opening", rules->at_open.count);
	append_number(out, ", skip %" PRIu64, selection->skip);
	append_number(out, ", every %" PRIu64, selection->every);
	append_number(out, ", %" PRIu64 " comparison(s) at the closing", rules->at_close.count);
	append_number(out, ", slower than %" PRIu64 " ns", selection->slower_than_ns);
	append_number(out, ", %" PRIu64 " calls", selection->calls);
	append_number(out, ", %" PRIu64 " samples", rules->limit);
	g_string_append(out, gate->left_out ? ", left out of the whole run\n" : "\n");
	append_guards(out, plan, "only under", gate->needs);
	append_guards(out, plan, "paused in", gate->paused_by);
	if (!gate->resolved)
		g_string_append(out, "    not found yet: waited for\n");
	for (unsigned i = 0; gp_notes_text(gate->notes, i); i++)
		g_string_append_printf(out, "    note: %s\n", gp_notes_text(gate->notes, i));
}

/* Names come from the target's files. */
static char *printable_lines(const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

	for (char **line = lines; *line; line++) {
		g_autofree char *raw = *line;

		*line = gp_printable(raw);
	}
	return g_strjoinv("\n", lines);
}

static char *as_text(struct gp_plan *plan, const char *engine, const char *why, const char *probes)
{
	g_autofree char *target = target_text(&plan->target);
	g_autofree char *cpus = gp_cpus_text(plan->target.cpus);
	g_autoptr(GString) out = g_string_new(NULL);

	g_string_append_printf(out, "target: %s\nCPUs: %s\nengine: %s\n", target, cpus, engine);
	if (why)
		g_string_append_printf(out, "  because %s\n", why);
	g_string_append(out, "events:\n");
	gp_events_describe(plan->events, plan->target.cpus, out);
	if (plan->gates->len)
		g_string_append(out, "gates:\n");
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (((const struct gp_gate *)plan->gates->pdata[i])->guard < 0)
			append_gate(out, plan, plan->gates->pdata[i]);
	if (*probes)
		g_string_append_printf(out, "probes:\n%s", probes);
	return printable_lines(out->str);
}

/* One object's part in a gate. */
struct gate_binding {
	const struct gp_object *object;
	const struct gp_binding *binding;
};

/* A GArray of struct gate_binding for each gate. */
static GPtrArray *bindings_by_gate(struct gp_plan *plan)
{
	GPtrArray *by_gate = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);

	while (by_gate->len < plan->gates->len)
		g_ptr_array_add(by_gate, g_array_new(FALSE, FALSE, sizeof(struct gate_binding)));
	for (unsigned i = 0; i < plan->expected_objects->len; i++) {
		struct gp_object *object = plan->expected_objects->pdata[i];
		const GArray *bindings = gp_plan_bind(plan, object, 0);

		for (unsigned j = 0; j < bindings->len; j++) {
			struct gate_binding entry = {
				object, &g_array_index(bindings, struct gp_binding, j)
			};

			if (entry.binding->gate < by_gate->len)
				g_array_append_val(by_gate->pdata[entry.binding->gate], entry);
		}
	}
	return by_gate;
}

static void write_sites(struct gp_json *json, const struct gate_binding *entry)
{
	const GPtrArray *copies = entry->binding->match->copies;

	for (unsigned i = 0; i < copies->len; i++) {
		const struct gp_copy *copy = copies->pdata[i];

		for (unsigned j = 0; j < copy->sites->len; j++) {
			const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, j);

			gp_json_object(json, NULL);
			gp_json_text(json, "point", entry->binding->point->text);
			gp_json_text(json, "object", gp_object_path(entry->object));
			gp_json_text(json, "role", role_names[site->role]);
			gp_json_hex(json, "address", site->address);
			gp_json_hex(json, "offset", site->file_offset);
			gp_json_bool(json, "inlined", copy->inlined);
			gp_json_end(json);
		}
	}
}

static void write_gate(struct gp_json *json, const struct gp_plan *plan, unsigned index,
		       const GArray *bindings)
{
	const struct gp_gate *gate = plan->gates->pdata[index];
	g_autoptr(GString) notes = g_string_new(NULL);

	for (unsigned i = 0; gp_notes_text(gate->notes, i); i++)
		g_string_append_printf(notes, "%s%s", i ? "; " : "", gp_notes_text(gate->notes, i));
	gp_json_object(json, NULL);
	gp_json_text(json, "name", gate->name);
	gp_json_bool(json, "guard", gate->guard >= 0);
	gp_json_bool(json, "resolved", gate->resolved);
	gp_json_text(json, "note", notes->len ? notes->str : NULL);
	gp_json_array(json, "sites");
	for (unsigned i = 0; i < plan->hooks->len; i++) {
		const struct gp_hook *hook = &g_array_index(plan->hooks, struct gp_hook, i);

		if (hook->gate != index)
			continue;
		gp_json_object(json, NULL);
		gp_json_text(json, "point", hook->point->text);
		gp_json_text(json, "event", hook->event ? hook->event->name : NULL);
		gp_json_end(json);
	}
	for (unsigned i = 0; i < bindings->len; i++)
		write_sites(json, &g_array_index(bindings, struct gate_binding, i));
	gp_json_end(json);
	gp_json_end(json);
}

static char *as_json(struct gp_plan *plan, const char *engine, const char *why,
		     const char *lines_of_probes)
{
	struct gp_json json = { g_string_new(NULL), .layout = GP_JSON_INDENTED };
	g_autofree char *target = target_text(&plan->target);
	g_autofree char *probes = g_strdup(lines_of_probes);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(probes), "\n", -1);
	g_autoptr(GPtrArray) bindings = bindings_by_gate(plan);
	char **command = plan->target.command;

	gp_json_object(&json, NULL);
	gp_json_unsigned(&json, "schema", 1);
	gp_json_bool(&json, "dry_run", true);
	gp_json_text(&json, "engine", engine);
	gp_json_text(&json, "reason", why);
	gp_json_texts(&json, "command", command, command ? g_strv_length(command) : 0);
	gp_json_text(&json, "target", target);
	gp_cpus_json(&json, plan->target.cpus);
	gp_events_json(&json, plan->events, plan->target.cpus);
	gp_json_array(&json, "gates");
	for (unsigned i = 0; i < bindings->len; i++)
		write_gate(&json, plan, i, bindings->pdata[i]);
	gp_json_end(&json);
	gp_json_texts(&json, "probes", lines, g_strv_length(lines));
	gp_json_end(&json);
	return g_string_free(json.out, FALSE);
}

char *gp_plan_describe(struct gp_plan *plan, const char *engine, const char *reason,
		       const char *probes, bool json)
{
	return (json ? as_json : as_text)(plan, engine, reason, probes);
}
