/* --dry-run: the plan, as text and as JSON. */
#include "run/describe.h"

#include "plan/target.h"
#include "pmu/describe.h"
#include "pmu/topology.h"

#include <inttypes.h>
#include <json.h>

static const char *const role_names[] = {
	[GP_SITE_HIT] = "hit",	       [GP_SITE_ENTER] = "enter", [GP_SITE_RETURN] = "return",
	[GP_SITE_TAIL] = "tail",       [GP_SITE_BEGIN] = "begin", [GP_SITE_END] = "end",
	[GP_SITE_LANDING] = "landing",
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

	g_string_append_printf(out, "  %s: %s scope", gate->name, gp_scope_names[rules->scope]);
	append_number(out, ", %" PRIu64 " comparison(s) at the opening", rules->at_open.count);
	append_number(out, ", skip %" PRIu64, rules->selection.skip);
	append_number(out, ", every %" PRIu64, rules->selection.every);
	append_number(out, ", %" PRIu64 " comparison(s) at the closing", rules->at_close.count);
	append_number(out, ", slower than %" PRIu64 " ns", rules->selection.slower_than_ns);
	append_number(out, ", %" PRIu64 " calls", rules->selection.calls);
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

static struct json_object *json_text(const char *text)
{
	g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

	return valid ? json_object_new_string(valid) : NULL;
}

static struct json_object *json_texts(char *const *texts)
{
	struct json_object *array = json_object_new_array();

	for (; texts && *texts; texts++)
		json_object_array_add(array, json_text(*texts));
	return array;
}

static struct json_object *json_hex(uint64_t number)
{
	g_autofree char *text = g_strdup_printf("0x%" PRIx64, number);

	return json_object_new_string(text);
}

static struct json_object *add_site(struct json_object *gates, unsigned gate,
				    const struct gp_point *point)
{
	struct json_object *site = json_object_new_object();

	json_object_object_add(site, "point", json_text(point->text));
	json_object_array_add(
		json_object_object_get(json_object_array_get_idx(gates, gate), "sites"), site);
	return site;
}

static void add_copy(struct json_object *gates, const struct gp_binding *binding,
		     const struct gp_object *object, const struct gp_copy *copy)
{
	for (unsigned i = 0; i < copy->sites->len; i++) {
		const struct gp_site *site = &g_array_index(copy->sites, struct gp_site, i);
		struct json_object *entry = add_site(gates, binding->gate, binding->point);

		json_object_object_add(entry, "object", json_text(gp_object_path(object)));
		json_object_object_add(entry, "role", json_text(role_names[site->role]));
		json_object_object_add(entry, "address", json_hex(site->address));
		json_object_object_add(entry, "offset", json_hex(site->file_offset));
		json_object_object_add(entry, "inlined", json_object_new_boolean(copy->inlined));
	}
}

static struct json_object *json_gates(struct gp_plan *plan)
{
	struct json_object *gates = json_object_new_array();

	for (unsigned i = 0; i < plan->gates->len; i++) {
		const struct gp_gate *gate = plan->gates->pdata[i];
		struct json_object *entry = json_object_new_object();
		g_autoptr(GString) notes = g_string_new(NULL);

		for (unsigned j = 0; gp_notes_text(gate->notes, j); j++)
			g_string_append_printf(notes, "%s%s", j ? "; " : "",
					       gp_notes_text(gate->notes, j));
		json_object_object_add(entry, "name", json_text(gate->name));
		json_object_object_add(entry, "guard", json_object_new_boolean(gate->guard >= 0));
		json_object_object_add(entry, "resolved", json_object_new_boolean(gate->resolved));
		json_object_object_add(entry, "note", json_text(notes->len ? notes->str : NULL));
		json_object_object_add(entry, "sites", json_object_new_array());
		json_object_array_add(gates, entry);
	}
	for (unsigned i = 0; i < plan->hooks->len; i++) {
		const struct gp_hook *hook = &g_array_index(plan->hooks, struct gp_hook, i);

		json_object_object_add(add_site(gates, hook->gate, hook->point), "event",
				       json_text(hook->event ? hook->event->name : NULL));
	}
	for (unsigned i = 0; i < plan->known_objects->len; i++) {
		struct gp_object *object = plan->known_objects->pdata[i];
		const GArray *bindings = gp_plan_bind(plan, object, 0);

		for (unsigned j = 0; j < bindings->len; j++) {
			const struct gp_binding *binding =
				&g_array_index(bindings, struct gp_binding, j);

			for (unsigned k = 0; k < binding->match->copies->len; k++)
				add_copy(gates, binding, object, binding->match->copies->pdata[k]);
		}
	}
	return gates;
}

static char *as_json(struct gp_plan *plan, const char *engine, const char *why,
		     const char *lines_of_probes)
{
	struct json_object *root = json_object_new_object();
	struct json_object *cpus = json_object_new_array();
	g_autofree char *target = target_text(&plan->target);
	g_autofree char *probes = g_strdup(lines_of_probes);
	g_auto(GStrv) lines = g_strsplit(g_strchomp(probes), "\n", -1);
	char *text;

	for (unsigned i = 0; i < plan->target.cpus->len; i++)
		json_object_array_add(
			cpus, json_object_new_int(g_array_index(plan->target.cpus, int, i)));
	json_object_object_add(root, "schema", json_object_new_int(1));
	json_object_object_add(root, "dry_run", json_object_new_boolean(true));
	json_object_object_add(root, "engine", json_text(engine));
	json_object_object_add(root, "reason", json_text(why));
	json_object_object_add(root, "command", json_texts(plan->target.command));
	json_object_object_add(root, "target", json_text(target));
	json_object_object_add(root, "cpus", cpus);
	json_object_object_add(root, "events", gp_events_json(plan->events, plan->target.cpus));
	json_object_object_add(root, "gates", json_gates(plan));
	json_object_object_add(root, "probes", json_texts(lines));
	text = g_strconcat(json_object_to_json_string_ext(
				   root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
						 JSON_C_TO_STRING_NOSLASHESCAPE),
			   "\n", NULL);
	json_object_put(root);
	return text;
}

char *gp_plan_describe(struct gp_plan *plan, const char *engine, const char *reason,
		       const char *probes, bool json)
{
	return (json ? as_json : as_text)(plan, engine, reason, probes);
}
