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

void gp_cpus_json(struct gp_json *json, const GArray *cpus)
{
	gp_json_array(json, "cpus");
	gp_json_one_line(json);
	for (unsigned i = 0; i < cpus->len; i++)
		gp_json_signed(json, NULL, g_array_index(cpus, int, i));
	gp_json_end(json);
}

static void write_part(struct gp_json *json, const struct gp_event *event,
		       const struct gp_event_part *part, const GArray *wanted, const char *leader)
{
	g_autoptr(GArray) fields = fields_of(event, &part->attr);
	g_autoptr(GArray) cpus = cpus_of(event, part, wanted);

	gp_json_object(json, NULL);
	gp_json_optional_text(json, "pmu", part->pmu);
	for (unsigned i = 0; i < fields->len; i++) {
		const struct field *field = &g_array_index(fields, struct field, i);

		(field->is_hex ? gp_json_hex : gp_json_unsigned)(json, field->name, field->value);
	}
	gp_cpus_json(json, cpus);
	gp_json_optional_text(json, "leader", leader);
	gp_json_end(json);
}

void gp_events_json(struct gp_json *json, const GPtrArray *events, const GArray *cpus)
{
	g_autoptr(GPtrArray) groups = gp_events_split_all(events);

	gp_json_array(json, "events");
	for (unsigned i = 0; i < events->len; i++) {
		const struct gp_event *event = events->pdata[i];

		gp_json_object(json, NULL);
		gp_json_text(json, "name", event->name);
		gp_json_text(json, "unit", event->unit);
		gp_json_number(json, "scale", event->scale);
		gp_json_optional_text(json, "covers",
				      event->kind == GP_EVENT_UNCORE ? "socket" : NULL);
		gp_json_optional_text(json, "gate", event->gate);
		gp_json_optional_text(json, "filter", event->filter);
		gp_json_optional_text(json, "reason", event->missing);
		gp_json_array(json, "parts");
		for (unsigned j = 0; j < event->parts->len; j++)
			write_part(json, event, gp_event_part(event, j), cpus,
				   leader_of(events, groups, gp_event_part(event, j)));
		gp_json_end(json);
		gp_json_end(json);
	}
	gp_json_end(json);
}
