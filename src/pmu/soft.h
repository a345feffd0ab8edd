/* soft-instructions and soft-branches, which the inline engine counts without any counter. */
#pragma once

#include "pmu/event.h"
#include "spec/event_list.h"

#define GP_SOFT_PREFIX "soft-"
/* The mark on every other event of a run that has one of them. */
#define GP_SOFT_SLOWED "it includes the work of counting in software"
/* How the note begins that says what libraries choose their code by. */
#define GP_SOFT_CPU_NOTE "soft counts hold for the code that libraries choose by: "
/* It goes on with "SONAME BUILD-ID, ...". */
#define GP_SOFT_LIBRARIES_NOTE "soft counts include code of these builds: "

struct gp_soft_event {
	const char *name, *description;
};

/* Instructions, then branches. Ended by a NULL name. */
extern const struct gp_soft_event gp_soft_events[];

/* The index of the event with this name, in any letter case; or -1. */
int gp_soft_event_named(const char *name);
/* For a spec with such a name: appends its event, which has no parts. */
struct gp_error *gp_soft_event_resolve(const struct gp_event_spec *spec, GPtrArray *events);
/* The event's index in gp_soft_events; or -1. */
int gp_event_soft_index(const struct gp_event *event);
/* The first soft event of a list; or NULL. */
const struct gp_event *gp_events_find_soft(const GPtrArray *events);
/* The note that begins with GP_SOFT_CPU_NOTE, for this machine and environment. To free. */
char *gp_soft_cpu_note(void);
