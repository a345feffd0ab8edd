/* The event names that need no sysfs: generic hardware, cache, software, raw and breakpoint. */
#pragma once

#include "pmu/event.h"

struct gp_builtin {
	const char *name;
	const char *alias; /* or NULL */
	uint32_t type;
	uint64_t config;
	const char *description;
};

/* Ended by a NULL name. */
extern const struct gp_builtin gp_builtins[];

/* Sets the type and config of a generic or cache event, and returns its spelling; or NULL. */
char *gp_builtin_event(const char *name, struct perf_event_attr *attr);

/* The usual name of every cache event. */
GPtrArray *gp_cache_event_names(void);

/* rNNN or r0xNNN, in hexadecimal. */
bool gp_raw_event(const char *name, uint64_t *config);

/* The ADDRESS[/LENGTH][:ACCESS] that follows "mem:". */
struct gp_error *gp_breakpoint_event(const char *text, struct perf_event_attr *attr);
