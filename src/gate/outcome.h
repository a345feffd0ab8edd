/* What becomes of a span. Freestanding: BPF and the agent include it. */
#pragma once

/* Recordings store the first four by number. */
enum gp_outcome {
	GP_SPAN_OPEN,
	GP_SPAN_CLOSED,
	/* It was cut short at a known moment, so what it had counted until then is kept. */
	GP_SPAN_UNCLOSED,
	/* An option of its gate turned it down. */
	GP_SPAN_REJECTED,
	/* It was cut short at some earlier moment that no probe saw, so it counts nothing. */
	GP_SPAN_LOST,
	/* The engine could not measure it: it had no room, or a value was not available. */
	GP_SPAN_MISSED,
	/* No outcomes, but news of an open span: its coroutine leaves a thread, or comes to one. */
	GP_SPAN_SUSPENDED,
	GP_SPAN_RESUMED,
	GP_OUTCOMES
};

/* The outcome of a single span, as a sink is told of it: neither lost nor missed. */
static inline enum gp_outcome gp_outcome_reported(enum gp_outcome outcome)
{
	if (outcome == GP_SPAN_LOST)
		return GP_SPAN_UNCLOSED;
	return outcome == GP_SPAN_MISSED ? GP_SPAN_REJECTED : outcome;
}
