/* What the hardware asks of an event that samples. */
#pragma once

#include "pmu/event.h"

/* ibs_op or ibs_fetch: one event to a CPU, so always shared. */
bool gp_event_is_ibs(const struct gp_event *event);

/* That, or a precise event that AMD's driver hands to ibs_op. */
bool gp_event_uses_ibs(const struct gp_event *event);

/*
 * Rounds `*period` to one that the event's hardware can do, with a `*note` (the caller's to
 * free; else NULL) where that changed it. A period below the hardware's least is refused.
 */
struct gp_error *gp_event_fit_period(const struct gp_event *event, uint64_t *period, char **note);

/* Whether samples are written by Intel's PEBS, which keeps no segment registers. */
bool gp_event_is_pebs(const struct gp_event *event);

/* The event list, as for -e, that samples loads with their latency: PEBS, IBS op or SPE. */
struct gp_error *gp_memory_events(char **text);

/* The sysfs PMUs' names by type (GUINT_TO_POINTER -> char *), for perf.data's PMU_MAPPINGS. */
GHashTable *gp_pmu_names(void);

/* One of a PMU's caps/ files, such as "max_precise"; or NULL. */
char *gp_pmu_capability(const char *pmu, const char *name);
