/* The PMUs that sysfs describes, and the terms and aliases that each understands. */
#pragma once

#include "pmu/event.h"
#include "spec/event_list.h"

enum gp_pmu_role {
	GP_PMU_CORE,	/* a CPU's counters; a hybrid CPU has two such PMUs */
	GP_PMU_UNCORE,	/* it has a cpumask */
	GP_PMU_SAMPLER, /* IBS, SPE, instruction tracing */
	GP_PMU_PROBE,	/* kprobe, uprobe */
	GP_PMU_OTHER,	/* software, msr */
};

struct gp_pmu {
	char *name;
	char *family; /* the name without its instance: uncore_imc for uncore_imc_3 */
	char *directory;
	uint32_t type;
	enum gp_pmu_role role;
	GArray *cpus; /* int */
};

/* struct gp_pmu, by name. Read anew on every call. */
GPtrArray *gp_pmus_load(void);

/* The PMUs, borrowed from `pmus`, that a name, a family or a glob stands for. */
GPtrArray *gp_pmus_named(const GPtrArray *pmus, const char *name);
GPtrArray *gp_pmus_of_role(const GPtrArray *pmus, enum gp_pmu_role role);

/* The names in its events/ directory. */
GPtrArray *gp_pmu_aliases(const struct gp_pmu *pmu);
bool gp_pmu_has_alias(const struct gp_pmu *pmu, const char *name);
bool gp_pmu_has_format(const struct gp_pmu *pmu, const char *name);

/* What terms add up to. */
struct gp_encoding {
	uint64_t config[4];
	uint64_t period; /* an alias may suggest one */
	double scale;
	char unit[32];
};

/* Whether it is config=, config1=, config2= or config3=, which every PMU takes. */
int gp_term_config_word(const struct gp_event_term *term);

/*
 * Encodes `terms` (const struct gp_event_term *): an alias first, then the rest over it. On failure
 * `*culprit` is the term to blame.
 */
struct gp_error *gp_pmu_encode(const struct gp_pmu *pmu, const GPtrArray *terms,
			       struct gp_encoding *encoding, const struct gp_event_term **culprit);
