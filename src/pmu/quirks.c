#include "pmu/quirks.h"

#include "base/array.h"

#define FIRST_TOP_DOWN_METRIC 0x8000 /* of eight, by umask */
#define LOADS_AUX 0x8203
#define EVENT_AND_UMASK 0xffff

#define GENERIC(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define READS(cache, result)                                                                       \
	PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_RESULT_##result << 16

/* The architected events that Arm's driver takes the generic ones for. */
static const struct {
	uint32_t type, config;
	const char *alias;
} arm_events[] = {
	{ GENERIC(CPU_CYCLES), "cpu_cycles" },
	{ GENERIC(INSTRUCTIONS), "inst_retired" },
	{ GENERIC(CACHE_REFERENCES), "l1d_cache" },
	{ GENERIC(CACHE_MISSES), "l1d_cache_refill" },
	{ GENERIC(BRANCH_INSTRUCTIONS), "br_retired" },
	{ GENERIC(BRANCH_MISSES), "br_mis_pred" },
	{ GENERIC(BUS_CYCLES), "bus_cycles" },
	{ GENERIC(STALLED_CYCLES_FRONTEND), "stall_frontend" },
	{ GENERIC(STALLED_CYCLES_BACKEND), "stall_backend" },
	{ READS(L1D, ACCESS), "l1d_cache" },
	{ READS(L1D, MISS), "l1d_cache_refill" },
	{ READS(L1I, ACCESS), "l1i_cache" },
	{ READS(L1I, MISS), "l1i_cache_refill" },
	{ READS(LL, ACCESS), "ll_cache_rd" },
	{ READS(LL, MISS), "ll_cache_miss_rd" },
	{ READS(DTLB, ACCESS), "l1d_tlb" },
	{ READS(DTLB, MISS), "l1d_tlb_refill" },
	{ READS(ITLB, ACCESS), "l1i_tlb" },
	{ READS(ITLB, MISS), "l1i_tlb_refill" },
	{ READS(BPU, ACCESS), "br_pred" },
	{ READS(BPU, MISS), "br_mis_pred" },
};

static const struct gp_pmu *pmu_named(const GPtrArray *pmus, const char *name)
{
	for (unsigned i = 0; i < pmus->len; i++)
		if (g_str_equal(((const struct gp_pmu *)pmus->pdata[i])->name, name))
			return pmus->pdata[i];
	return NULL;
}

/* False if the PMU has no such event. */
static bool config_of(const struct gp_pmu *pmu, const char *alias, uint64_t *config)
{
	struct gp_event_term term = { .name = (char *)alias };
	g_autoptr(GPtrArray) terms = g_ptr_array_new();
	struct gp_encoding encoding = { 0 };
	const struct gp_event_term *culprit;
	g_autoptr(gp_error) error = NULL;

	if (!gp_pmu_has_alias(pmu, alias))
		return false;
	g_ptr_array_add(terms, &term);
	error = gp_pmu_encode(pmu, terms, &encoding, &culprit);
	*config = encoding.config[0];
	return !error;
}

static void find_own_encoding(struct gp_event_part *part, const struct gp_pmu *pmu)
{
	for (size_t i = 0; i < G_N_ELEMENTS(arm_events); i++)
		if (arm_events[i].type == part->attr.type &&
		    arm_events[i].config == (uint32_t)part->attr.config &&
		    config_of(pmu, arm_events[i].alias, &part->own_config))
			part->own_type = pmu->type;
}

static void find_raw_quirks(struct gp_event *event, struct gp_event_part *part,
			    const struct gp_pmu *pmu)
{
	uint64_t config = part->attr.config, loads;

	if ((config == GP_SLOTS_CONFIG || (config & ~0x700ULL) == FIRST_TOP_DOWN_METRIC) &&
	    gp_pmu_has_alias(pmu, "slots")) {
		part->is_slots = config == GP_SLOTS_CONFIG;
		part->needs_slots = !part->is_slots;
	}
	if (part->attr.config1 && gp_pmu_has_format(pmu, "ldlat") &&
	    config_of(pmu, "mem-loads", &loads) && (config & EVENT_AND_UMASK) == loads)
		event->needs_pebs = true;
	if (config == LOADS_AUX && gp_pmu_has_alias(pmu, "mem-loads-aux"))
		event->accompanies = true;
}

void gp_event_find_quirks(struct gp_event *event, const GPtrArray *pmus)
{
	const struct gp_pmu *ibs = pmu_named(pmus, "ibs_op");

	GP_EACH(struct gp_event_part, part, event->parts) {
		const struct gp_pmu *pmu = pmu_named(pmus, part->pmu);

		if (!pmu || (pmu->role != GP_PMU_CORE && pmu->role != GP_PMU_SAMPLER))
			continue;
		part->can_filter = ibs && gp_pmu_has_format(ibs, "swfilt");
		if (pmu->role != GP_PMU_CORE)
			continue;
		part->precise_by_ibs = ibs != NULL;
		if (part->attr.type == pmu->type)
			find_raw_quirks(event, part, pmu);
		else if (part->attr.config >> PERF_PMU_TYPE_SHIFT)
			find_own_encoding(part, pmu);
	}
}
