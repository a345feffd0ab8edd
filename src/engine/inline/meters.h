/* Telling the agent how to count each event. */
#pragma once

#include "engine/inline/channel.h"
#include "plan/plan.h"

/* How the agent counts an event. With GP_METER_NONE, `reason` may say why it does not. */
enum gp_meter_kind gp_inline_meter(const struct gp_event *event, const char **reason);

/* Why the agent cannot count the plan's events, or NULL. */
struct gp_error *gp_meters_check(const struct gp_plan *plan);

/*
 * Fills the control file's meters and counters. Where the hardware has room for all of the plan's
 * events, they become one group, for the whole run as well: call it before that is opened.
 */
void gp_meters_write(struct gp_plan *plan, struct gp_channel *channel);
