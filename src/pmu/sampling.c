#include "pmu/sampling.h"

#include "linux/sysfs.h"
#include "pmu/pmu.h"

#include <fnmatch.h>
#include <inttypes.h>

static const struct period_rule {
	const char *pmu; /* a glob */
	uint64_t step, least;
} period_rules[] = {
	/* The hardware drops the low four bits, and the op unit needs a few counts to tag one. */
	{ "ibs_op", 16, 0x90 },
	{ "ibs_fetch", 16, 16 },
	{ "arm_spe*", 256, 256 },
};

/* The kernel's timer never fires sooner. */
static const struct period_rule clock_rule = { NULL, 1, 10000 };

static const char *pmu_of(const struct gp_event *event)
{
	return event->parts->len ? gp_event_part(event, 0)->pmu : "";
}

bool gp_event_is_ibs(const struct gp_event *event)
{
	return g_str_has_prefix(pmu_of(event), "ibs_");
}

bool gp_event_uses_ibs(const struct gp_event *event)
{
	return event->parts->len &&
	       gp_part_uses_ibs(gp_event_part(event, 0), &gp_event_part(event, 0)->attr);
}

struct gp_error *gp_event_fit_period(const struct gp_event *event, uint64_t *period, char **note)
{
	const struct period_rule *rule = event->kind == GP_EVENT_CLOCK ? &clock_rule : NULL;
	const char *pmu =
		gp_event_uses_ibs(event) && !gp_event_is_ibs(event) ? "ibs_op" : pmu_of(event);
	g_autofree char *interval = gp_pmu_capability(pmu, "min_interval");
	uint64_t fitted;

	*note = NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(period_rules); i++)
		if (fnmatch(period_rules[i].pmu, pmu, 0) == 0)
			rule = &period_rules[i];
	if (!rule)
		return NULL;
	if (*period < rule->least)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "ask for a longer period",
				    "'%s' cannot sample every %" PRIu64
				    ": its least period is %" PRIu64,
				    event->name, *period, rule->least);
	fitted = (*period + rule->step / 2) / rule->step * rule->step;
	/* SPE's driver raises a period to what the core can do, and does not say. */
	if (interval && fitted < strtoull(interval, NULL, 10)) {
		fitted = strtoull(interval, NULL, 10);
		*note = g_strdup_printf("the period of '%s' is raised from %" PRIu64 " to %" PRIu64
					", the least that this CPU can do",
					event->name, *period, fitted);
	} else if (fitted != *period) {
		*note = g_strdup_printf("the period of '%s' is rounded from %" PRIu64 " to %" PRIu64
					", a multiple of %" PRIu64,
					event->name, *period, fitted, rule->step);
	}
	*period = fitted;
	return NULL;
}

static bool has_pmu(const GPtrArray *pmus, const char *name)
{
	g_autoptr(GPtrArray) found = gp_pmus_named(pmus, name);

	return found->len > 0;
}

bool gp_event_is_pebs(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CORE && gp_event_part(event, 0)->attr.precise_ip &&
	       g_str_has_prefix(pmu_of(event), "cpu") && !gp_event_uses_ibs(event);
}

static void append_pebs_loads(GString *text, const struct gp_pmu *pmu)
{
	if (!gp_pmu_has_alias(pmu, "mem-loads"))
		return;
	if (text->len)
		g_string_append_c(text, ',');
	/* From Golden Cove, the data source is right only in a group that this event leads. */
	if (gp_pmu_has_alias(pmu, "mem-loads-aux"))
		g_string_append_printf(text, "{%s/mem-loads-aux/,%s/mem-loads,ldlat=30/P}",
				       pmu->name, pmu->name);
	else
		g_string_append_printf(text, "%s/mem-loads,ldlat=30/P", pmu->name);
}

struct gp_error *gp_memory_events(char **text)
{
	g_autoptr(GPtrArray) pmus = gp_pmus_load();
	g_autoptr(GPtrArray) cores = gp_pmus_of_role(pmus, GP_PMU_CORE);
	g_autoptr(GString) list = g_string_new(NULL);

	for (unsigned i = 0; i < cores->len; i++)
		append_pebs_loads(list, cores->pdata[i]);
	if (!list->len && has_pmu(pmus, "ibs_op"))
		g_string_assign(list, "ibs_op//");
	if (!list->len && has_pmu(pmus, "arm_spe"))
		g_string_assign(list, "arm_spe/ts_enable=1,load_filter=1,min_latency=30/");
	if (!list->len)
		return gp_error_new(GP_ERROR_UNSUPPORTED,
				    "'record -d -e page-faults' gives addresses without it",
				    "this machine has no PEBS, IBS or SPE to sample loads with");
	*text = g_strdup(list->str);
	return NULL;
}

GHashTable *gp_pmu_names(void)
{
	GHashTable *names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GPtrArray) pmus = gp_pmus_load();

	for (unsigned i = 0; i < pmus->len; i++) {
		const struct gp_pmu *pmu = pmus->pdata[i];

		g_hash_table_insert(names, GUINT_TO_POINTER(pmu->type), g_strdup(pmu->name));
	}
	return names;
}

char *gp_pmu_capability(const char *pmu, const char *name)
{
	return gp_sysfs_read("%s/bus/event_source/devices/%s/caps/%s", gp_sysfs_root(), pmu, name);
}
