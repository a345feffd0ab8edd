#include "pmu/identity.h"

#include "pmu/builtin.h"
#include "pmu/pmu.h"
#include "pmu/settings.h"

#include <string.h>

/* The bits of an x86 event select that the kernel sets by itself, and libpfm4 sets too. */
#define CONTROL_BITS 0x530000ULL

/* The names under which a core's PMU lists the generic events in sysfs: x86's, then Arm's. */
static const struct {
	const char *alias, *generic;
} aliases[] = {
	{ "cpu-cycles", "cycles" },
	{ "instructions", "instructions" },
	{ "branch-instructions", "branches" },
	{ "branch-misses", "branch-misses" },
	{ "cache-references", "cache-references" },
	{ "cache-misses", "cache-misses" },
	{ "cpu_cycles", "cycles" },
	{ "inst_retired", "instructions" },
	{ "br_retired", "branches" },
	{ "br_mis_pred_retired", "branch-misses" },
};

static const char *generic_name(uint32_t type, uint64_t config)
{
	g_autoptr(GPtrArray) caches = type == PERF_TYPE_HW_CACHE ? gp_cache_event_names() : NULL;

	config &= PERF_HW_EVENT_MASK;
	for (const struct gp_builtin *builtin = gp_builtins; builtin->name; builtin++)
		if (builtin->type == type && builtin->config == config)
			return g_intern_static_string(builtin->name);
	for (unsigned i = 0; caches && i < caches->len; i++) {
		struct perf_event_attr attr = { 0 };

		g_free(gp_builtin_event(caches->pdata[i], &attr));
		if (attr.config == config)
			return g_intern_string(caches->pdata[i]);
	}
	return NULL;
}

/* The generic event that the PMU encodes in the same way, or NULL. */
static const char *name_of_encoding(const struct gp_pmu *pmu, const struct perf_event_attr *attr)
{
	for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++) {
		struct gp_event_term term = { .name = (char *)aliases[i].alias };
		g_autoptr(GPtrArray) terms = g_ptr_array_new();
		struct gp_encoding encoding = { .scale = 1 };
		const struct gp_event_term *culprit;
		g_autoptr(gp_error) error = NULL;

		if (!gp_pmu_has_alias(pmu, term.name))
			continue;
		g_ptr_array_add(terms, &term);
		error = gp_pmu_encode(pmu, terms, &encoding, &culprit);
		if (!error && encoding.config[0] == (attr->config & ~CONTROL_BITS))
			return g_intern_static_string(aliases[i].generic);
	}
	return NULL;
}

static struct gp_identity identity(const char *what, const struct perf_event_attr *attr,
				   const char *cores)
{
	/* A clock runs at every level, whichever are asked for. */
	bool is_clock = what && g_str_has_suffix(what, "-clock");
	const char *levels = attr->exclude_user	    ? (attr->exclude_kernel ? "h" : "k")
			     : attr->exclude_kernel ? "u"
						    : "";
	g_autofree char *letters = g_strconcat(levels, attr->exclude_host ? "G" : "", NULL);

	return (struct gp_identity){ what, g_intern_string(is_clock ? "" : letters),
				     g_intern_string(cores) };
}

struct gp_identity gp_identity_of_event(const struct gp_event *event)
{
	const struct gp_event_part *part = event->parts->len ? gp_event_part(event, 0) : NULL;
	g_autoptr(GPtrArray) pmus = NULL, cores = NULL;
	const char *what;

	if (!part)
		return gp_identity_of_name(event->kind == GP_EVENT_DURATION ? "duration_time" : "");
	what = generic_name(part->attr.type, part->attr.config);
	if (event->kind != GP_EVENT_CORE || part->lacks_pmu ||
	    (what && !(part->attr.config >> PERF_PMU_TYPE_SHIFT)))
		return identity(what, &part->attr, "");
	pmus = gp_pmus_load();
	cores = gp_pmus_of_role(pmus, GP_PMU_CORE);
	for (unsigned i = 0; !what && i < cores->len; i++)
		if (g_str_equal(((struct gp_pmu *)cores->pdata[i])->name, part->pmu))
			what = name_of_encoding(cores->pdata[i], &part->attr);
	return identity(what, &part->attr, event->parts->len < cores->len ? part->pmu : "");
}

static const char *generic_of_word(const char *word)
{
	struct perf_event_attr attr = { 0 };
	g_autofree char *spelt = gp_builtin_event(word, &attr);

	if (spelt)
		return generic_name(attr.type, attr.config);
	for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
		if (g_ascii_strcasecmp(word, aliases[i].alias) == 0)
			return g_intern_static_string(aliases[i].generic);
	return g_str_equal(word, "duration_time") ? g_intern_static_string("duration_time") : NULL;
}

/* The EVENT of PMU/EVENT/, where no other term changes what it counts; else "". */
static const char *sole_term(const struct gp_event_spec *spec)
{
	const char *sole = NULL;

	for (unsigned i = 0; spec->terms && i < spec->terms->len; i++) {
		const struct gp_event_term *term =
			&g_array_index(spec->terms, struct gp_event_term, i);

		if (!gp_term_is_setting(term))
			sole = sole || term->value ? "" : term->name;
	}
	return sole;
}

struct gp_identity gp_identity_of_name(const char *name)
{
	/* An event that was asked for twice is NAME#2. */
	g_autofree char *text = g_strndup(name, strcspn(name, "#"));
	g_autoptr(gp_event_list) list = NULL;
	g_autoptr(gp_error) error = gp_event_list_parse(text, &list);
	const struct gp_event_spec *spec = error ? NULL : list->specs->pdata[0];
	struct perf_event_attr attr = { 0 };
	const char *term;

	if (!spec || list->specs->len > 1)
		return identity(NULL, &attr, "");
	if (strpbrk(spec->modifiers, "ukh")) {
		attr.exclude_user = !strchr(spec->modifiers, 'u');
		attr.exclude_kernel = !strchr(spec->modifiers, 'k');
	}
	attr.exclude_host = strchr(spec->modifiers, 'G') && !strchr(spec->modifiers, 'H');
	term = sole_term(spec);
	if (!term)
		return identity(generic_of_word(spec->head), &attr, "");
	/* An uncore PMU may have an event called "cycles" too. */
	if (!g_str_has_prefix(spec->head, "cpu") && !g_str_has_prefix(spec->head, "armv"))
		return identity(NULL, &attr, "");
	return identity(generic_of_word(term), &attr,
			g_str_equal(spec->head, "cpu") ? "" : spec->head);
}

const char *gp_identity_text(const struct gp_identity *identity)
{
	g_autofree char *text = NULL;

	if (!identity->what)
		return g_intern_static_string("");
	if (*identity->cores)
		text = g_strdup_printf("%s/%s/%s", identity->cores, identity->what,
				       identity->levels);
	else
		text = g_strconcat(identity->what, *identity->levels ? ":" : "", identity->levels,
				   NULL);
	return g_intern_string(text);
}
