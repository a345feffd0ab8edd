/*
 * The flight recorder's records, on their way from the span rings to the spans that --top keeps.
 *
 * A thread waits while its ring is full, so records are only copied at first. Those of the spans
 * that are still among the longest at the end are read then.
 */
#pragma once

#include "engine/inline/channel.h"
#include "plan/plan.h"
#include "result/call_log.h"

struct gp_call_logs *gp_call_logs_new(const struct gp_plan *plan, const struct gp_channel *channel);
void gp_call_logs_free(struct gp_call_logs *logs);

/* Takes the piece at `position` of a ring. Returns where it ends; or 0 if it makes no sense. */
uint64_t gp_call_logs_take_piece(struct gp_call_logs *logs, uint32_t index, uint64_t position,
				 uint64_t end);
/*
 * The span that a ring's pieces belong to has come. Returns its log, which is empty until
 * gp_call_logs_fill(), and which the caller may take a reference to; or NULL for a short span.
 */
struct gp_call_log *gp_call_logs_claim(struct gp_call_logs *logs, uint32_t ring, uint32_t gate,
				       uint64_t duration_ns);
void gp_call_logs_fill(struct gp_call_logs *logs);
