#include "pmu/describe.h"

#include "pmu/group.h"
#include "pmu/topology.h"

#include <inttypes.h>

struct field {
	const char *name;
	uint64_t value;
	bool is_hex, always;
};

/* The fields of an encoding, under the names that `perf stat -vv` shows. */
static GArray *fields_of(const struct gp_event *event, const struct perf_event_attr *attr)
{
	const struct field fields[] = {
		{ "type", attr->type, false, true },
		{ "config", attr->config, true, true },
		{ "config1", attr->config1, true },
		{ "config2", attr->config2, true },
		{ "config3", event->config3, true },
		{ "bp_type", attr->bp_type },
		{ "sample_period", event->period },
		{ "sample_freq", event->frequency },
		{ "pinned", attr->pinned },
		{ "exclusive", attr->exclusive },
		{ "exclude_user", attr->exclude_user },
		{ "exclude_kernel", attr->exclude_kernel },
		{ "exclude_hv", attr->exclude_hv },
		{ "exclude_idle", attr->exclude_idle },
		{ "exclude_host", attr->exclude_host },
		{ "exclude_guest", attr->exclude_guest },
		{ "precise_ip", attr->precise_ip },
	};

	return g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(*fields)), fields,
				   G_N_ELEMENTS(fields));
}

static GArray *cpus_of(const struct gp_event *event, const struct gp_event_part *part,
		       const GArray *wanted)
{
	return event->kind == GP_EVENT_UNCORE ? gp_event_owners(part, wanted)
					      : gp_cpus_common(part->cpus, wanted);
}

/* The event that leads the kernel's group for this part, or NULL where it has no company. */
static const char *leader_of(const GPtrArray *events, const GPtrArray *groups,
			     const struct gp_event_part *part)
{
	for (unsigned i = 0; i < groups->len; i++) {
		const GArray *members = ((const struct gp_kernel_group *)groups->pdata[i])->members;
		const struct gp_group_member *member = (const void *)members->data;

		for (unsigned j = 0; members->len > 1 && j < members->len; j++)
			if (member[j].part == part)
				return ((const struct gp_event *)events->pdata[member->event])
					->name;
	}
	return NULL;
}

static void append_text(GString *out, const char *label, const char *text)
{
	g_autofree char *shown = text && *text ? gp_printable(text) : NULL;

	if (shown)
		g_string_append_printf(out, "%s%s", label, shown);
}

static void describe_part(const struct gp_event *event, const struct gp_event_part *part,
			  const GArray *wanted, GString *out)
{
	g_autoptr(GArray) fields = fields_of(event, &part->attr);
	g_autoptr(GArray) cpus = cpus_of(event, part, wanted);
	g_autoptr(GArray) inside = gp_cpus_common(cpus, wanted);
	g_autofree char *list = gp_cpus_text(cpus);

	append_text(out, "\n    ", part->pmu);
	g_string_append_c(out, ':');
	for (unsigned i = 0; i < fields->len; i++) {
		const struct field *field = &g_array_index(fields, struct field, i);

		if (field->value || field->always)
			g_string_append_printf(out,
					       field->is_hex ? " %s=0x%" PRIx64 : " %s=%" PRIu64,
					       field->name, field->value);
	}
	g_string_append_printf(out, " cpus=%s", cpus->len ? list : "none");
	if (inside->len < cpus->len)
		g_string_append(out, " (its owner, though outside the CPUs asked for)");
}

void gp_events_describe(const GPtrArray *events, const GArray *cpus, GString *out)
{
	g_autoptr(GPtrArray) groups = gp_events_split_all(events);

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		append_text(out, "  ", event->name);
		append_text(out, ", in ", event->unit);
		if (event->scale != 1)
			g_string_append_printf(out, ", scale %.10g", event->scale);
		if (event->kind == GP_EVENT_UNCORE)
			g_string_append(out, ", of the whole socket");
		if (event->user_only)
			g_string_append(out, ", at user level only");
		append_text(out, ", in gate ", event->gate);
		append_text(out, ", where ", event->filter);
		for (unsigned j = 0; j < event->parts->len; j++) {
			describe_part(event, gp_event_part(event, j), cpus, out);
			append_text(out,
				    " leader=", leader_of(events, groups, gp_event_part(event, j)));
		}
		append_text(out, "\n    <not supported>: ", event->missing);
		g_string_append_c(out, '\n');
	}
}

static void add_text(struct json_object *object, const char *key, const char *text)
{
	g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

	if (valid)
		json_object_object_add(object, key, json_object_new_string(valid));
}

static struct json_object *part_json(const struct gp_event *event, const struct gp_event_part *part,
				     const GArray *wanted)
{
	g_autoptr(GArray) fields = fields_of(event, &part->attr);
	g_autoptr(GArray) cpus = cpus_of(event, part, wanted);
	struct json_object *object = json_object_new_object();
	struct json_object *list = json_object_new_array();

	add_text(object, "pmu", part->pmu);
	for (unsigned i = 0; i < fields->len; i++) {
		const struct field *field = &g_array_index(fields, struct field, i);
		g_autofree char *hex = g_strdup_printf("0x%" PRIx64, field->value);

		json_object_object_add(object, field->name,
				       field->is_hex ? json_object_new_string(hex)
						     : json_object_new_uint64(field->value));
	}
	for (unsigned i = 0; i < cpus->len; i++)
		json_object_array_add(list, json_object_new_int(g_array_index(cpus, int, i)));
	json_object_object_add(object, "cpus", list);
	return object;
}

struct json_object *gp_events_json(const GPtrArray *events, const GArray *cpus)
{
	g_autoptr(GPtrArray) groups = gp_events_split_all(events);
	struct json_object *list = json_object_new_array();

	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];
		struct json_object *object = json_object_new_object();
		struct json_object *parts = json_object_new_array();

		add_text(object, "name", event->name);
		add_text(object, "unit", event->unit);
		json_object_object_add(object, "scale", json_object_new_double(event->scale));
		add_text(object, "covers", event->kind == GP_EVENT_UNCORE ? "socket" : NULL);
		add_text(object, "gate", event->gate);
		add_text(object, "filter", event->filter);
		add_text(object, "reason", event->missing);
		for (unsigned j = 0; j < event->parts->len; j++) {
			struct json_object *part = part_json(event, gp_event_part(event, j), cpus);

			add_text(part, "leader",
				 leader_of(events, groups, gp_event_part(event, j)));
			json_object_array_add(parts, part);
		}
		json_object_object_add(object, "parts", parts);
		json_object_array_add(list, object);
	}
	return list;
}
