/* The --on and --off of a gate with --key, where gateprof needs only the key and the time. */
#include "stretch.h"

/* Without its fence, the clock could be read before another thread has handed the key over. */
__attribute__((flatten)) void key_point_fires(struct thread *thread, struct span *span,
					      const struct gp_action *action, const struct hit *hit)
{
	const struct gp_agent_gate *gate = span->gate;
	uint64_t ticks = gate->closes_keys ? 0 : read_ticks_in_order();
	enum gp_outcome verdict;

	if (!account_find_row(thread, span))
		return;
	verdict = judge_opening(thread, span, action, hit);
	if (verdict == GP_SPAN_OPEN && UNLIKELY(gate->has_closing_values))
		verdict = judge_closing(thread, span, hit, 0);
	if (UNLIKELY(verdict == GP_SPAN_REJECTED))
		span->outcomes->outcomes.rejected++;
	else if (UNLIKELY(verdict == GP_SPAN_MISSED))
		span->outcomes->outcomes.missed++;
	else
		deliver_key(thread, span, ticks ? ticks : read_ticks_in_order());
}
