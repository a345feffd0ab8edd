#include "pmu/catalog.h"

#include "base/text.h"
#include "linux/sysfs.h"
#include "pmu/builtin.h"
#include "pmu/resolve.h"
#include "pmu/soft.h"
#include "pmu/tracefs.h"
#include "pmu/vendor.h"

#include <fnmatch.h>
#include <gateprof/machine.h>
#include <string.h>

struct walk {
	GPtrArray *pmus;
	const char *glob;
	bool probes;
	void (*visit)(void *context, const struct gp_event_info *info);
	void *context;
	char *no_counters; /* why cycles cannot be counted */
};

/* Why the event cannot be counted, or NULL. */
static char *refusal(const struct walk *walk, const char *name)
{
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free);
	g_autoptr(gp_event_list) list = NULL;
	g_autoptr(gp_error) error = gp_event_list_parse(name, &list);

	if (!error)
		error = gp_event_resolve(walk->pmus, list->specs->pdata[0], events);
	if (!error)
		error = gp_event_probe(events->pdata[0], false);
	return error ? g_strdup(gp_error_message(error)) : NULL;
}

static bool matches(const struct walk *walk, const char *name)
{
	return name && fnmatch(walk->glob, name, FNM_CASEFOLD) == 0;
}

static void offer(const struct walk *walk, struct gp_event_info info, bool probe)
{
	g_autofree char *why = NULL;

	if (!matches(walk, info.name) && !matches(walk, info.alias) && !matches(walk, info.source))
		return;
	if (probe && walk->probes)
		info.unavailable = why = refusal(walk, info.name);
	info.size = sizeof(info);
	if (!info.description)
		info.description = "";
	walk->visit(walk->context, &info);
}

static void walk_builtins(const struct walk *walk, uint32_t type, const char *source)
{
	for (const struct gp_builtin *event = gp_builtins; event->name; event++)
		if (event->type == type)
			offer(walk,
			      (struct gp_event_info){ 0, event->name, event->alias, source,
						      event->description },
			      true);
}

static void walk_pmu(const struct walk *walk, const struct gp_pmu *pmu, const char *shown_as)
{
	g_autoptr(GPtrArray) aliases = gp_pmu_aliases(pmu);

	if (pmu->role == GP_PMU_SAMPLER) {
		g_autofree char *name = g_strconcat(shown_as, "//", NULL);

		offer(walk, (struct gp_event_info){ 0, name, NULL, "pmu", "For record only" },
		      true);
	}
	for (unsigned i = 0; i < aliases->len; i++) {
		const char *alias = aliases->pdata[i];
		g_autofree char *name = g_strdup_printf("%s/%s/", shown_as, alias);
		g_autofree char *terms = gp_sysfs_read("%s/events/%s", pmu->directory, alias);
		g_autofree char *unit = gp_sysfs_read("%s/events/%s.unit", pmu->directory, alias);
		g_autofree char *about =
			g_strconcat(terms ? terms : "", unit ? ", in " : NULL, unit, NULL);

		offer(walk, (struct gp_event_info){ 0, name, alias, "pmu", about }, true);
	}
}

/* The instances of one uncore PMU are listed once, under the name that adds them up. */
static void walk_pmus(const struct walk *walk)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);

	for (unsigned i = 0; i < walk->pmus->len; i++) {
		const struct gp_pmu *pmu = walk->pmus->pdata[i];
		g_autoptr(GPtrArray) family = gp_pmus_named(walk->pmus, pmu->family);
		char *name =
			pmu->role == GP_PMU_UNCORE && family->len > 1 ? pmu->family : pmu->name;

		if (g_hash_table_add(seen, name))
			walk_pmu(walk, pmu, name);
	}
}

static void offer_vendor(void *context, const char *name, const char *description)
{
	const struct walk *walk = context;

	offer(walk,
	      (struct gp_event_info){ 0, name, NULL, "vendor", description, walk->no_counters },
	      false);
}

static struct gp_error *walk_all(struct walk *walk)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) caches = gp_cache_event_names();
	g_autoptr(GPtrArray) tracepoints = NULL;

	walk->pmus = pmus;
	offer(walk, (struct gp_event_info){ 0, "duration_time", NULL, "software", "Elapsed time" },
	      false);
	walk_builtins(walk, PERF_TYPE_SOFTWARE, "software");
#ifdef __x86_64__
	for (const struct gp_soft_event *event = gp_soft_events; event->name; event++)
		offer(walk,
		      (struct gp_event_info){ 0, event->name, NULL, "gates", event->description },
		      false);
#endif
	walk_builtins(walk, PERF_TYPE_HARDWARE, "hardware");
	for (unsigned i = 0; i < caches->len; i++)
		offer(walk, (struct gp_event_info){ 0, caches->pdata[i], NULL, "cache" }, true);
	walk_pmus(walk);
	walk->no_counters = walk->probes ? refusal(walk, "cycles") : NULL;
	gp_vendor_events(offer_vendor, walk);
	g_clear_pointer(&walk->no_counters, g_free);
	GP_TRY(gp_tracepoint_list("*", "*", &tracepoints));
	for (unsigned i = 0; i < tracepoints->len; i++)
		offer(walk, (struct gp_event_info){ 0, tracepoints->pdata[i], NULL, "tracepoint" },
		      false);
	return NULL;
}

struct gp_error *gp_list_events(const char *glob,
				void (*visit)(void *context, const struct gp_event_info *info),
				void *context)
{
	g_autofree char *pattern = glob && strpbrk(glob, "*?[")
					   ? g_strdup(glob)
					   : g_strdup_printf("*%s*", glob ? glob : "");

	return walk_all(&(struct walk){ NULL, pattern, true, visit, context });
}

static void consider(void *nearest, const struct gp_event_info *info)
{
	gp_nearest_offer(nearest, info->name, NULL);
	if (info->alias)
		gp_nearest_offer(nearest, info->alias, NULL);
}

char *gp_event_hint(const char *name)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GPtrArray) tracepoints = NULL;

	/* A tracepoint that lacks only its system. */
	if (!strpbrk(name, "*?["))
		gp_error_free(gp_tracepoint_list("*", name, &tracepoints));
	if (tracepoints && tracepoints->len)
		return g_strdup_printf("did you mean %s?", (char *)tracepoints->pdata[0]);
	gp_error_free(walk_all(&(struct walk){ NULL, "*", false, consider, nearest }));
	return gp_nearest_hint(nearest);
}

char *gp_pmu_hint(const GPtrArray *pmus, const char *name)
{
	g_autoptr(gp_nearest) nearest = gp_nearest_new(name);
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(pmus, GP_PMU_CORE);

	if (g_ascii_strcasecmp(name, "cpu") == 0) {
		const struct gp_pmu *core = cores->len ? cores->pdata[0] : NULL;

		return core ? g_strdup_printf("this CPU's counters are in %s", core->name)
			    : g_strdup("it exposes no hardware counters: see 'gateprof doctor'");
	}
	for (unsigned i = 0; i < pmus->len; i++)
		gp_nearest_offer(nearest, ((const struct gp_pmu *)pmus->pdata[i])->family, NULL);
	return gp_nearest_hint(nearest);
}
