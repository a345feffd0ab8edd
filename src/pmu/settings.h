/* The modifiers and terms that say how an event is used, whatever it counts. */
#pragma once

#include "pmu/pmu.h"

/* Whether the term is one of those, and so no part of an encoding. */
bool gp_term_is_setting(const struct gp_event_term *term);

/* "did you mean period?" for a term that is none, or NULL. */
char *gp_setting_hint(const struct gp_event_term *term);

/* Applies them to an event whose parts are encoded. */
struct gp_error *gp_event_apply_settings(struct gp_event *event, const struct gp_event_spec *spec);
