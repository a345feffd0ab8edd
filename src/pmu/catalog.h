/* Every event name that this machine knows. gp_list_events() lists them. */
#pragma once

#include "pmu/pmu.h"

/* "did you mean ...?" for a misspelt event or PMU, or NULL. */
char *gp_event_hint(const char *name);
char *gp_pmu_hint(const GPtrArray *pmus, const char *name);
