/* The ticks by which the agents sample a tree's short functions: see agent/tree_clock.h. */
#pragma once

#include "engine/inline/channel.h"

struct gp_ticker;

/* It sleeps until some thread of the target has a tree. */
struct gp_error *gp_ticker_start(struct gp_channel *channel, struct gp_ticker **out);
/* Returns how much time one tick has stood for, on average over time. Both take NULL. */
double gp_ticker_stop(struct gp_ticker *ticker);
void gp_ticker_free(struct gp_ticker *ticker);
