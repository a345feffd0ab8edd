/* One stream of ticks, shared between subscribers with periods of their own. See deadline.c. */
#pragma once

#include "base/error.h"

struct gp_deadlines *gp_deadlines_new(void);
void gp_deadlines_free(struct gp_deadlines *deadlines);
GP_AUTOPTR(gp_deadlines)

/* The subscriber's first deadline is `period` events from now. `period` is not 0. */
void gp_deadlines_add(struct gp_deadlines *deadlines, void *subscriber, uint64_t period);
/* The others keep their deadlines. Does nothing for a stranger. */
void gp_deadlines_remove(struct gp_deadlines *deadlines, void *subscriber);

/* Moves the clock on by one tick, which stands for `events`. */
void gp_deadlines_tick(struct gp_deadlines *deadlines, uint64_t events);
/*
 * The next subscriber that fires on this tick, or NULL; call it until then. `elapsed` is how many
 * events have passed since that subscriber last fired, or was added.
 */
void *gp_deadlines_next_due(struct gp_deadlines *deadlines, uint64_t *elapsed);
