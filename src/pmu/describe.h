/* Events' encodings, for --dry-run. Fields have the names of struct perf_event_attr. */
#pragma once

#include "format/json_writer.h"
#include "pmu/event.h"

/* `cpus` (int) are those that the run is limited to. Lines are indented by two spaces. */
void gp_events_describe(const GPtrArray *events, const GArray *cpus, GString *out);

/* The member "events": an array with an object for each. */
void gp_events_json(struct gp_json *json, const GPtrArray *events, const GArray *cpus);
/* The member "cpus". */
void gp_cpus_json(struct gp_json *json, const GArray *cpus);
