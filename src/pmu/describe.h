/* Events' encodings, for --dry-run. Fields have the names of struct perf_event_attr. */
#pragma once

#include "pmu/event.h"

#include <json.h>

/* `cpus` (int) are those that the run is limited to. Lines are indented by two spaces. */
void gp_events_describe(const GPtrArray *events, const GArray *cpus, GString *out);

/* An array with an object for each event. */
struct json_object *gp_events_json(const GPtrArray *events, const GArray *cpus);
