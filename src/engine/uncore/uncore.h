/*
 * Uncore events, for the whole run and inside gates. No engine counts them, the counter engine
 * included: they are read here, beside whichever engine runs. Every function takes NULL.
 */
#pragma once

#include "engine/engine.h"

struct gp_uncore;

/* `*out` is NULL where the plan has no uncore event. The plan outlives it. */
struct gp_error *gp_uncore_open(struct gp_plan *plan, struct gp_uncore **out);
void gp_uncore_free(struct gp_uncore *uncore);
GP_AUTOPTR(gp_uncore)

/*
 * It starts off. Turn it on just before the target is let go (unless -D), and off as soon as the
 * target ends. Spans can still be added afterwards.
 */
void gp_uncore_enable(struct gp_uncore *uncore, bool on);

/*
 * Takes each span that the sink gets. `counts`, a copy of span->counts, receives the uncore
 * events' counts for this span, unscaled.
 */
void gp_uncore_span(struct gp_uncore *uncore, const struct gp_span_record *span, uint64_t *counts);

/* Fills the uncore events' counts in. Call it right after the engines' snapshot(). */
void gp_uncore_snapshot(struct gp_uncore *uncore, struct gp_tally *tally);
