/* The CPU vendors' own event names, through libpfm4. */
#pragma once

#include "pmu/event.h"

/* GP_ERROR_NOT_FOUND where libpfm4 knows no such event on this CPU. */
struct gp_error *gp_vendor_event(const char *name, struct perf_event_attr *attr);

/* Calls `visit` with every EVENT, or EVENT:UMASK, that this machine's PMUs have. */
void gp_vendor_events(void (*visit)(void *context, const char *name, const char *description),
		      void *context);
