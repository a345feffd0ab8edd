#include "pmu/settings.h"

#include "base/text.h"
#include "pmu/sampling.h"

#include <string.h>

#define MOST_PRECISE_BY_IBS 2 /* though AMD's core PMU says 0 */

enum setting_type {
	TEXT,
	NUMBER,
	PID,
	ELSEWHERE, /* the plan reads it */
	REFUSED,
};

static const struct setting {
	const char *name;
	enum setting_type type;
	size_t offset; /* in struct gp_event */
	const char *remedy;
} settings[] = {
	{ "name", TEXT, offsetof(struct gp_event, name) },
	{ "gate", TEXT, offsetof(struct gp_event, gate) },
	{ "thread", TEXT, offsetof(struct gp_event, thread) },
	{ "call-graph", TEXT, offsetof(struct gp_event, call_graph) },
	{ "pid", PID },
	{ "period", NUMBER, offsetof(struct gp_event, period) },
	{ "freq", NUMBER, offsetof(struct gp_event, frequency) },
	{ "stack-size", NUMBER, offsetof(struct gp_event, stack_size) },
	{ "max-stack", NUMBER, offsetof(struct gp_event, max_stack) },
	{ "on", ELSEWHERE },
	{ "off", ELSEWHERE },
	{ "inherit", REFUSED, 0, "children are followed unless --no-inherit is given" },
	{ "no-inherit", REFUSED, 0, "use --no-inherit" },
	{ "percore", REFUSED, 0, "use --per-core" },
	{ "metric-id", REFUSED, 0, "use name=" },
	{ "nr", REFUSED, 0, "use --limit" },
	{ "time", REFUSED, 0, "every sample has its time" },
	{ "overwrite", REFUSED },
	{ "no-overwrite", REFUSED },
	{ "branch_type", REFUSED },
	{ "aux-output", REFUSED },
	{ "aux-sample-size", REFUSED },
};

static const struct setting *setting_of(const struct gp_event_term *term)
{
	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		if (gp_term_is(term, settings[i].name))
			return &settings[i];
	return NULL;
}

bool gp_term_is_setting(const struct gp_event_term *term)
{
	return setting_of(term) != NULL;
}

char *gp_setting_hint(const struct gp_event_term *term)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(term->name);

	for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
		if (settings[i].type != REFUSED)
			gp_nearest_offer(nearest, settings[i].name, NULL);
	return gp_nearest_hint(nearest);
}

static struct gp_error *apply_term(struct gp_event *event, const struct setting *setting,
				   const struct gp_event_term *term)
{
	uint64_t most = setting->type == PID ? INT_MAX : INT64_MAX;
	void *field = (char *)event + setting->offset;
	uint64_t number = 0;

	if (setting->type == REFUSED)
		return gp_error_new(GP_ERROR_UNSUPPORTED, setting->remedy,
				    "gateprof does not take perf's term '%s'", setting->name);
	if (!term->value)
		return gp_error_new(GP_ERROR_USAGE, NULL, "'%s' needs a value", setting->name);
	if (setting->type == TEXT) {
		g_free(*(char **)field);
		*(char **)field = g_strdup(term->value);
	}
	if (setting->type == TEXT || setting->type == ELSEWHERE)
		return NULL;
	GP_TRY(gp_term_number(term, &number));
	if (!number || number > most)
		return gp_error_new(GP_ERROR_USAGE, NULL,
				    "'%s' must be from 1 to %" G_GUINT64_FORMAT, setting->name,
				    most);
	if (setting->type == PID)
		event->pid = (pid_t)number;
	else
		*(uint64_t *)field = number;
	return NULL;
}

static struct gp_error *apply_terms(struct gp_event *event, const struct gp_event_spec *spec)
{
	const struct gp_event_term *frequency = gp_event_spec_term(spec, "freq");

	for (unsigned i = 0; spec->terms && i < spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(spec->terms, struct gp_event_term, i);
		const struct setting *setting = setting_of(term);
		struct gp_error *error = setting ? apply_term(event, setting, term) : NULL;

		if (error)
			return gp_event_spec_blame(spec, term->at, error);
	}
	if (frequency && gp_event_spec_term(spec, "period"))
		return gp_event_spec_blame(
			spec, frequency->at,
			gp_error_new(GP_ERROR_USAGE, NULL, "give period= or freq=, not both"));
	if (frequency)
		event->period = 0;
	return NULL;
}

static unsigned precision(const struct gp_event_part *part, const char *modifiers)
{
	g_autofree char *most = NULL;
	unsigned count = 0;

	if (strchr(modifiers, 'P') && part->precise_by_ibs)
		return MOST_PRECISE_BY_IBS;
	if (strchr(modifiers, 'P')) {
		most = gp_pmu_capability(part->pmu, "max_precise");
		return most ? (unsigned)strtoul(most, NULL, 10) : 0;
	}
	for (; *modifiers; modifiers++)
		count += *modifiers == 'p';
	return count;
}

/* An event's modifiers and its group's add up, as in perf. */
static void apply_modifiers(struct gp_event_part *part, const struct gp_event_spec *spec,
			    const char *modifiers, bool knows_guests)
{
	struct perf_event_attr *attr = &part->attr;

	if (strpbrk(modifiers, "ukh")) {
		attr->exclude_user = !strchr(modifiers, 'u');
		attr->exclude_kernel = !strchr(modifiers, 'k');
		attr->exclude_hv = !strchr(modifiers, 'h');
	}
	if (strpbrk(modifiers, "GH")) {
		attr->exclude_guest = !strchr(modifiers, 'G');
		attr->exclude_host = !strchr(modifiers, 'H');
	} else {
		/* perf's default, which an event's own modifiers undo unless they hold u or p. */
		attr->exclude_guest =
			knows_guests && (!*spec->modifiers || strpbrk(modifiers, "up"));
	}
	attr->exclude_idle = strchr(modifiers, 'I') != NULL;
	attr->precise_ip = MIN(precision(part, modifiers), 3);
	attr->pinned = spec->leads && strchr(modifiers, 'D');
	attr->exclusive = spec->leads && strchr(modifiers, 'e');
}

struct gp_error *gp_event_apply_settings(struct gp_event *event, const struct gp_event_spec *spec)
{
	g_autofree char *modifiers = g_strconcat(spec->modifiers, spec->group_modifiers, NULL);

	for (unsigned i = 0; i < event->parts->len; i++) {
		struct gp_event_part *part = gp_event_part(event, i);
		bool is_core = event->kind == GP_EVENT_CORE && !part->joins_any;

		apply_modifiers(part, spec, modifiers, is_core || event->kind < GP_EVENT_CORE);
	}
	event->group = spec->group;
	event->names_guest = strpbrk(modifiers, "GH") != NULL;
	event->most_precise = strchr(modifiers, 'P') != NULL;
	event->read_group = strchr(modifiers, 'S') != NULL;
	event->weak_group = strchr(modifiers, 'W') != NULL;
	return apply_terms(event, spec);
}
