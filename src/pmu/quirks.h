/* What particular PMUs and their drivers ask of an event, beyond its encoding. */
#pragma once

#include "pmu/pmu.h"

/* Sets the fields of the event and of its parts that say so. `pmus` are the machine's. */
void gp_event_find_quirks(struct gp_event *event, const GPtrArray *pmus);
