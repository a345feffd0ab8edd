/* Passes single spans from the threads' rings to the sink. */
#pragma once

#include "engine/engine.h"
#include "engine/inline/channel.h"
#include "engine/inline/notes.h"

struct gp_drain *gp_drain_new(const struct gp_plan *plan, const struct gp_sink *sink,
			      struct gp_channel *channel, struct gp_inline_notes *notes);
void gp_drain_free(struct gp_drain *drain);

void gp_drain_rings(struct gp_drain *drain);
/* After the last gp_drain_rings(): fills in the calls of the spans that a tree's --top has kept. */
void gp_drain_stop(struct gp_drain *drain);
/* Frees the ring of a process that has ended, unless it still holds spans. */
void gp_drain_release(struct gp_drain *drain, uint32_t ring);
