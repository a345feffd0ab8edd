/* Spans that follow a key from thread to thread: --key, --off-key, --work and --work-key. */
#pragma once

#include "run/engines.h"

#define GP_MAX_OPEN_KEYS 1048576 /* in one run */

struct gp_keyed;

/* NULL where the plan has no --key. The other functions take NULL, but for the two that queue. */
struct gp_keyed *gp_keyed_new(const struct gp_plan *plan, gp_span_fn *take_span, void *context);
void gp_keyed_free(struct gp_keyed *keyed);

/* Queues an engine's record of a gate that has a role in its `keying`. */
void gp_keyed_take(struct gp_keyed *keyed, const struct gp_span_record *record);
void gp_keyed_take_hit(struct gp_keyed *keyed, const struct gp_key_hit *hit);
/* Pairs the records from before `until_ns`, a time before the engines were last served. */
void gp_keyed_advance(struct gp_keyed *keyed, uint64_t until_ns);
/*
 * Pairs all that is queued, and ends the spans that are still open, since their --off would go
 * unseen: as GP_SPAN_UNCLOSED, or with GP_SPAN_MISSED as if they had never opened.
 */
void gp_keyed_cut(struct gp_keyed *keyed, enum gp_outcome outcome);

/* Whether each keyed gate has taken its --calls. */
bool gp_keyed_spent(const struct gp_keyed *keyed);
/* Puts the keyed spans in place of what the engines counted at their --on. */
void gp_keyed_snapshot(const struct gp_keyed *keyed, struct gp_tally *tally);
