#include "pmu/resolve.h"

#include "pmu/builtin.h"
#include "pmu/catalog.h"
#include "pmu/quirks.h"
#include "pmu/settings.h"
#include "pmu/topology.h"
#include "pmu/tracefs.h"
#include "pmu/vendor.h"

#include <string.h>

/* One event being resolved. Each way of reading its name adds to `found`, or passes. */
struct lookup {
	const GPtrArray *pmus;
	const struct gp_event_spec *spec;
	GPtrArray *terms; /* const struct gp_event_term: those that belong to the encoding */
	GPtrArray *found; /* struct gp_event */
};

static struct gp_error *blame_head(const struct lookup *lookup, struct gp_error *error)
{
	return gp_event_spec_blame(lookup->spec, lookup->spec->head_at, error);
}

static struct gp_event *add_event(struct lookup *lookup, const char *head, enum gp_event_kind kind)
{
	g_autofree char *name = gp_event_spec_text(lookup->spec, head, NULL);
	struct gp_event *event = gp_event_new(name, kind);

	g_ptr_array_add(lookup->found, event);
	return event;
}

/* Without a `pmu`, the part is called `fallback` and every CPU owns it. */
static void add_part(struct gp_event *event, const struct perf_event_attr *attr,
		     const struct gp_pmu *pmu, const char *fallback)
{
	struct gp_event_part part = {
		.attr = *attr,
		.pmu = g_strdup(pmu ? pmu->name : fallback),
		.cpus = pmu ? g_array_ref(pmu->cpus) : gp_cpus_online(),
		.joins_any = pmu ? pmu->role == GP_PMU_OTHER : event->kind != GP_EVENT_CORE,
		.lacks_pmu = !pmu && event->kind == GP_EVENT_CORE,
	};

	part.attr.size = sizeof(part.attr);
	g_array_append_val(event->parts, part);
}

static enum gp_event_kind kind_of(const struct perf_event_attr *attr, const struct gp_pmu *pmu)
{
	if (pmu && pmu->role == GP_PMU_UNCORE)
		return GP_EVENT_UNCORE;
	if (pmu && pmu->role == GP_PMU_SAMPLER)
		return GP_EVENT_SAMPLER;
	if (attr->type == PERF_TYPE_TRACEPOINT)
		return GP_EVENT_TRACEPOINT;
	if (attr->type == PERF_TYPE_BREAKPOINT)
		return GP_EVENT_SOFTWARE;
	if (attr->type != PERF_TYPE_SOFTWARE)
		return GP_EVENT_CORE;
	if (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK)
		return GP_EVENT_CLOCK;
	return attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ? GP_EVENT_SWITCHES
							      : GP_EVENT_SOFTWARE;
}

/* An event that no sysfs file describes has no terms but the config words. */
static struct gp_error *apply_config_terms(const struct lookup *lookup,
					   struct perf_event_attr *attr)
{
	__u64 *words[] = { &attr->config, &attr->config1, &attr->config2 };

	for (unsigned i = 0; i < lookup->terms->len; i++) {
		const struct gp_event_term *term = lookup->terms->pdata[i];
		int word = gp_term_config_word(term);
		g_autofree char *hint = gp_setting_hint(term);
		struct gp_error *error;
		uint64_t value = 0;

		if (word < 0 || word >= (int)G_N_ELEMENTS(words))
			error = gp_error_new(GP_ERROR_USAGE, hint, "'%s' has no term '%s'",
					     lookup->spec->head, term->name);
		else if (!(error = gp_term_number(term, &value)))
			*words[word] = value;
		if (error)
			return gp_event_spec_blame(lookup->spec, term->at, error);
	}
	return NULL;
}

/* On a hybrid CPU a generic event names its PMU in the upper half of config. */
static void aim_at_core(const struct lookup *lookup, const struct gp_pmu *pmu,
			struct perf_event_attr *attr)
{
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(lookup->pmus, GP_PMU_CORE);

	if (cores->len < 2)
		return;
	if (attr->type == PERF_TYPE_RAW)
		attr->type = pmu->type;
	else
		attr->config |= (uint64_t)pmu->type << PERF_PMU_TYPE_SHIFT;
}

/* Adds an event whose type is one of the kernel's fixed ones. */
static struct gp_error *add_fixed(struct lookup *lookup, const char *head,
				  struct perf_event_attr attr)
{
	static const char *const names[PERF_TYPE_MAX] = { "cpu", "software", "tracepoint",
							  "cpu", "cpu",	     "breakpoint" };
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(lookup->pmus, GP_PMU_CORE);
	struct gp_event *event;

	GP_TRY(apply_config_terms(lookup, &attr));
	event = add_event(lookup, head, kind_of(&attr, NULL));
	for (unsigned i = 0; event->kind == GP_EVENT_CORE && i < cores->len; i++) {
		struct perf_event_attr own = attr;

		aim_at_core(lookup, cores->pdata[i], &own);
		add_part(event, &own, cores->pdata[i], NULL);
	}
	if (!event->parts->len)
		add_part(event, &attr, NULL, attr.type < PERF_TYPE_MAX ? names[attr.type] : "cpu");
	return NULL;
}

/* Up to Zen 5 the driver takes :u and :k only when asked to filter in software. */
static bool needs_software_filter(const struct lookup *lookup, const struct gp_pmu *pmu)
{
	return (strpbrk(lookup->spec->modifiers, "uk") ||
		strpbrk(lookup->spec->group_modifiers, "uk")) &&
	       gp_pmu_has_format(pmu, "swfilt") && !gp_event_spec_term(lookup->spec, "swfilt");
}

/* Takes the generic name out of cpu_core/cycles/, and sets `attr` from it. */
static bool take_generic_term(const struct gp_pmu *pmu, GPtrArray *terms,
			      struct perf_event_attr *attr)
{
	for (unsigned i = 0; pmu->role == GP_PMU_CORE && i < terms->len; i++) {
		const struct gp_event_term *term = terms->pdata[i];
		struct perf_event_attr generic = { 0 };
		g_autofree char *name = term->value ? NULL : gp_builtin_event(term->name, &generic);

		if (name && generic.type != PERF_TYPE_SOFTWARE && !gp_pmu_has_alias(pmu, name)) {
			*attr = generic;
			g_ptr_array_remove_index(terms, i);
			return true;
		}
	}
	return false;
}

static struct gp_error *encode_on(const struct lookup *lookup, const struct gp_pmu *pmu,
				  struct gp_encoding *encoding, struct perf_event_attr *attr)
{
	static struct gp_event_term software_filter = { .name = "swfilt" };
	g_autoptr(GPtrArray) terms = g_ptr_array_copy(lookup->terms, NULL, NULL);
	bool is_generic = take_generic_term(pmu, terms, attr);
	const struct gp_event_term *culprit = NULL;
	struct gp_error *error;

	if (needs_software_filter(lookup, pmu))
		g_ptr_array_add(terms, &software_filter);
	error = gp_pmu_encode(pmu, terms, encoding, &culprit);
	if (error)
		return gp_event_spec_blame(lookup->spec, culprit->at, error);
	if (is_generic && encoding->config[0])
		return blame_head(lookup,
				  gp_error_new(GP_ERROR_USAGE, "write it as event=...,umask=...",
					       "terms cannot change a generic event's encoding"));
	if (is_generic) {
		aim_at_core(lookup, pmu, attr);
	} else {
		attr->type = pmu->type;
		attr->config = encoding->config[0];
	}
	attr->config1 = encoding->config[1];
	attr->config2 = encoding->config[2];
	return NULL;
}

static struct gp_error *check_pmus(const struct lookup *lookup, const GPtrArray *pmus)
{
	const struct gp_pmu *first = pmus->pdata[0];

	for (unsigned i = 0; i < pmus->len; i++) {
		const struct gp_pmu *pmu = pmus->pdata[i];

		if (pmu->role == GP_PMU_PROBE)
			return gp_error_new(GP_ERROR_UNSUPPORTED, "name a point: --in FUNC",
					    "'%s' is not counted as an event", pmu->name);
		if (pmu->role != first->role ||
		    (pmu->role != GP_PMU_CORE && !g_str_equal(pmu->family, first->family)))
			return gp_error_new(GP_ERROR_USAGE,
					    "name one kind of PMU, as in PMU/EVENT/",
					    "'%s' could mean %s or %s, whose counts do not add up",
					    lookup->spec->head, first->family, pmu->family);
	}
	return NULL;
}

/* Adds one event with a part on each of `pmus`. */
static struct gp_error *add_on_pmus(struct lookup *lookup, const GPtrArray *pmus)
{
	struct gp_error *error = check_pmus(lookup, pmus);
	struct gp_event *event = NULL;

	if (error)
		return blame_head(lookup, error);
	for (unsigned i = 0; i < pmus->len; i++) {
		struct gp_encoding encoding = { .scale = 1 };
		struct perf_event_attr attr = { 0 };

		GP_TRY(encode_on(lookup, pmus->pdata[i], &encoding, &attr));
		if (!event) {
			event = add_event(lookup, lookup->spec->head,
					  kind_of(&attr, pmus->pdata[i]));
			event->scale = encoding.scale;
			event->config3 = encoding.config[3];
			event->period = encoding.period;
			if (*encoding.unit) {
				g_free(event->unit);
				event->unit = g_strdup(encoding.unit);
			}
		} else if (event->scale != encoding.scale) {
			return blame_head(lookup,
					  gp_error_new(GP_ERROR_UNSUPPORTED, "name each PMU",
						       "its PMUs count in different units"));
		}
		add_part(event, &attr, pmus->pdata[i], NULL);
	}
	return NULL;
}

static struct gp_error *as_time(struct lookup *lookup)
{
	const char *head = lookup->spec->head;

	if (g_ascii_strcasecmp(head, "duration_time") == 0)
		add_event(lookup, "duration_time", GP_EVENT_DURATION);
	if (g_ascii_strcasecmp(head, "user_time") == 0 ||
	    g_ascii_strcasecmp(head, "system_time") == 0)
		return blame_head(lookup,
				  gp_error_new(GP_ERROR_UNSUPPORTED,
					       "use task-clock, or cycles:u and cycles:k",
					       "'%s' is not counted: the kernel only estimates it",
					       head));
	return NULL;
}

static struct gp_error *as_builtin(struct lookup *lookup)
{
	const struct gp_event_spec *spec = lookup->spec;
	g_auto(GStrv) halves = g_strsplit(spec->head, ":", 2);
	struct perf_event_attr attr = { 0 };
	g_autofree char *name = gp_builtin_event(halves[0], &attr);
	size_t skipped = strlen(halves[0]) + 1;

	if (!name || !halves[1])
		return name ? add_fixed(lookup, name, attr) : NULL;
	/* A cache's name, such as l2 or node, may also start a tracepoint's or a vendor's. */
	if (attr.type == PERF_TYPE_HW_CACHE && !strchr(name, '-'))
		return NULL;
	return gp_event_spec_blame(
		spec, (struct gp_extent){ spec->head_at.offset + skipped, strlen(halves[1]) },
		gp_error_new(GP_ERROR_USAGE, "write EVENT:u or EVENT/TERMS/u: see docs/events.md",
			     "cannot read '%s' as modifiers", halves[1]));
}

static struct gp_error *as_breakpoint(struct lookup *lookup)
{
	const char *head = lookup->spec->head;
	struct perf_event_attr attr = { 0 };
	struct gp_error *error;

	if (g_ascii_strncasecmp(head, "mem:", strlen("mem:")) != 0)
		return NULL;
	error = gp_breakpoint_event(head + strlen("mem:"), &attr);
	return error ? blame_head(lookup, error) : add_fixed(lookup, head, attr);
}

static struct gp_error *as_pmu(struct lookup *lookup)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_named(lookup->pmus, lookup->spec->head);

	return lookup->spec->terms && pmus->len ? add_on_pmus(lookup, pmus) : NULL;
}

static struct gp_error *as_alias(struct lookup *lookup)
{
	struct gp_event_term alias = { .name = lookup->spec->head, .at = lookup->spec->head_at };
	g_autoptr(GPtrArray) pmus = g_ptr_array_new();
	struct gp_error *error;

	for (unsigned i = 0; i < lookup->pmus->len; i++)
		if (gp_pmu_has_alias(lookup->pmus->pdata[i], alias.name))
			g_ptr_array_add(pmus, lookup->pmus->pdata[i]);
	if (!pmus->len)
		return NULL;
	g_ptr_array_insert(lookup->terms, 0, &alias);
	error = add_on_pmus(lookup, pmus);
	g_ptr_array_remove_index(lookup->terms, 0);
	for (unsigned i = 0; !error && i < lookup->pmus->len; i++) {
		struct gp_pmu *pmu = lookup->pmus->pdata[i];

		if (pmu->role == GP_PMU_CORE && pmu->cpus->len &&
		    !g_ptr_array_find(pmus, pmu, NULL) &&
		    ((const struct gp_pmu *)pmus->pdata[0])->role == GP_PMU_CORE)
			gp_event_lacked_by(lookup->found->pdata[0], pmu->name);
	}
	return error;
}

static struct gp_error *as_raw(struct lookup *lookup)
{
	uint64_t config;

	if (!gp_raw_event(lookup->spec->head, &config))
		return NULL;
	return add_fixed(lookup, lookup->spec->head,
			 (struct perf_event_attr){ .type = PERF_TYPE_RAW, .config = config });
}

static struct gp_error *add_tracepoint(struct lookup *lookup, const char *name)
{
	g_auto(GStrv) halves = g_strsplit(name, ":", 2);
	g_autofree char *path = g_strdup_printf("events/%s/%s/id", halves[0], halves[1]);
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT };
	g_autofree char *id = NULL;
	struct gp_event *event;

	GP_TRY(gp_tracefs_read(path, &id, NULL));
	attr.config = g_ascii_strtoull(id, NULL, 10);
	GP_TRY(add_fixed(lookup, name, attr));
	event = lookup->found->pdata[lookup->found->len - 1];
	event->tracepoint = g_strdup(name);
	return NULL;
}

/* Where tracefs cannot be read, unknown_event() says so, once the vendor's names are tried. */
static struct gp_error *as_tracepoint(struct lookup *lookup)
{
	g_auto(GStrv) halves = g_strsplit(lookup->spec->head, ":", 3);
	g_autoptr(GPtrArray) names = NULL;

	if (g_strv_length(halves) != 2)
		return NULL;
	gp_error_free(gp_tracepoint_list(g_strstrip(halves[0]), g_strstrip(halves[1]), &names));
	for (unsigned i = 0; names && i < names->len; i++)
		GP_TRY(add_tracepoint(lookup, names->pdata[i]));
	return NULL;
}

static struct gp_error *as_vendor(struct lookup *lookup)
{
	const char *head = lookup->spec->head;
	struct perf_event_attr attr = { .size = sizeof(attr) };
	g_autoptr(gp_error) error = gp_vendor_event(head, &attr);

	if (error)
		return gp_error_code(error) == GP_ERROR_NOT_FOUND
			       ? NULL
			       : blame_head(lookup, g_steal_pointer(&error));
	for (unsigned i = 0; attr.type >= PERF_TYPE_RAW && i < lookup->pmus->len; i++) {
		const struct gp_pmu *pmu = lookup->pmus->pdata[i];

		if (pmu->type == attr.type) {
			GP_TRY(apply_config_terms(lookup, &attr));
			add_part(add_event(lookup, head, kind_of(&attr, pmu)), &attr, pmu, NULL);
			return NULL;
		}
	}
	return add_fixed(lookup, head, attr);
}

static struct gp_error *unknown_event(const struct lookup *lookup)
{
	const struct gp_event_spec *spec = lookup->spec;
	g_auto(GStrv) halves = g_strsplit(spec->head, ":", 2);
	g_autoptr(gp_tracepoint) tracepoint = NULL;
	g_autofree char *hint = NULL;
	bool is_pmu = spec->terms && (lookup->terms->len || !spec->terms->len) && !halves[1];

	if (halves[1] && !strchr(halves[1], ':')) {
		struct gp_error *error = gp_tracepoint_open(halves[0], halves[1], &tracepoint);

		if (error)
			return blame_head(lookup, error);
	}
	hint = is_pmu ? gp_pmu_hint(lookup->pmus, spec->head) : gp_event_hint(spec->head);
	return blame_head(lookup, gp_error_new(GP_ERROR_NOT_FOUND,
					       hint ? hint : "see 'gateprof list events'",
					       "this machine has no %s named '%s'",
					       is_pmu ? "PMU" : "event", spec->head));
}

/* The first that knows the name has it. */
static struct gp_error *(*const readings[])(struct lookup *) = {
	as_time, as_builtin, as_breakpoint, as_pmu, as_alias, as_raw, as_tracepoint, as_vendor,
};

struct gp_error *gp_event_resolve(const GPtrArray *pmus, const struct gp_event_spec *spec,
				  GPtrArray *events)
{
	g_autoptr(GPtrArray) terms = g_ptr_array_new();
	g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	struct lookup lookup = { pmus, spec, terms, found };

	for (unsigned i = 0; spec->terms && i < spec->terms->len; i++)
		if (!gp_term_is_setting(&g_array_index(spec->terms, struct gp_event_term, i)))
			g_ptr_array_add(terms,
					&g_array_index(spec->terms, struct gp_event_term, i));
	for (size_t i = 0; i < G_N_ELEMENTS(readings) && !found->len; i++)
		GP_TRY(readings[i](&lookup));
	if (!found->len)
		return unknown_event(&lookup);
	for (unsigned i = 0; i < found->len; i++) {
		gp_event_find_quirks(found->pdata[i], pmus);
		GP_TRY(gp_event_apply_settings(found->pdata[i], spec));
	}
	g_ptr_array_extend_and_steal(events, g_steal_pointer(&found));
	return NULL;
}

int gp_events_next_group(const GPtrArray *events)
{
	int next = 0;

	for (unsigned i = 0; i < events->len; i++)
		next = MAX(next, ((const struct gp_event *)events->pdata[i])->group + 1);
	return next;
}

struct gp_error *gp_events_from_text(const char *text, GPtrArray *events)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(gp_event_list) list = NULL;
	int first_group = gp_events_next_group(events);

	GP_TRY(gp_event_list_parse(text, &list));
	for (unsigned i = 0; i < list->specs->len; i++) {
		struct gp_event_spec *spec = list->specs->pdata[i];

		if (gp_event_spec_switches(spec))
			return gp_event_spec_blame(
				spec, spec->at,
				gp_error_new(GP_ERROR_USAGE, NULL,
					     "on= and off= cannot be used here"));
		if (spec->group >= 0)
			spec->group += first_group;
		GP_TRY(gp_event_resolve(pmus, spec, events));
	}
	return NULL;
}

struct gp_error *gp_event_from_text(const char *text, struct gp_event **out)
{
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);

	GP_TRY(gp_events_from_text(text, events));
	if (events->len != 1)
		return gp_error_new(GP_ERROR_USAGE, "name a single event", "'%s' is %u events",
				    text, events->len);
	*out = g_ptr_array_steal_index(events, 0);
	return NULL;
}
