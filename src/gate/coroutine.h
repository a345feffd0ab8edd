/*
 * Spans that follow a coroutine. Freestanding: BPF and the agent include it.
 *
 * A coroutine is any call that can leave its thread before it returns. Its span lasts from the
 * entry to its own return, and counts events only during its *turns*, while some thread runs it.
 * Between turns the span is *parked*: it is kept, with its values and its counts so far, in a table
 * of the process, under a number that identifies the coroutine.
 *
 * A *stackful* coroutine (a fibre, a goroutine) takes its whole stack along, so the probes are on
 * the runtime's switches, and concern no gate in particular:
 *
 *	SUSPEND id	parks every span that is open on the thread, except those of --on
 *	RESUME id	gives whatever is parked under `id` to the running thread
 *	ABANDON id	cuts it short instead
 *
 * A *stackless* coroutine (C++20, Rust's async fn) is a body that is called once for each turn,
 * so the probes are on that body. The call's span stays parked from first to last. Each turn is a
 * span of its own on its thread, which ends as any call does, and then adds its counts to the
 * parked one. Turns can overlap: a C++ coroutine may hand itself to another thread, which may
 * even finish it, before the first has left the body. So the parked span counts its *holds*, one
 * for each running turn and one until the call is over, and whoever drops the last one closes it.
 *
 * A Rust future polls those that it awaits, so they run inside its turns. A C++ coroutine that is
 * awaited is resumed directly. So one that is created during a turn is *adopted*: its frame leads
 * to the same parked span, and its turns count as that call's.
 */
#pragma once

#include "gate/inline.h"

#define GP_MAX_PARKED 262144 /* spans at once */
#define GP_PARKING_FULL "some calls were missed: too many were suspended at once"

/* What a piece of code does for a stackless coroutine. */
enum gp_turn {
	GP_TURN_NONE,
	/* C++: it starts a call. The coroutine is identified later, once it has a frame. */
	GP_TURN_CREATES,
	/* C++: it continues the call whose frame it is given. */
	GP_TURN_CONTINUES,
	/* Rust: it does either, as the future's state says. The state's address identifies it. */
	GP_TURN_POLLS,
	/* The same, where the poll is known to be the first. Its turn is then like any other. */
	GP_TURN_POLLS_FIRST,
};

/* The states of a Rust future. From the last on, there is one for each `await`. */
enum gp_future_state {
	GP_FUTURE_UNRESUMED,
	GP_FUTURE_RETURNED,
	GP_FUTURE_PANICKED,
	GP_FUTURE_AWAITING,
};

/*
 * Whether a call is over, by what lies at its coroutine's address as a turn ends. A C++ frame
 * starts with the address of its body, which is cleared at the end, or lost as the frame is freed.
 */
GP_INLINE bool gp_coroutine_is_done(enum gp_turn turn, uint64_t first_word, uint64_t body)
{
	return turn >= GP_TURN_POLLS ? (uint8_t)first_word == GP_FUTURE_RETURNED
				     : first_word != body;
}

/* How many bytes gp_coroutine_is_done() needs. */
GP_INLINE unsigned gp_coroutine_state_bytes(enum gp_turn turn)
{
	return turn >= GP_TURN_POLLS ? 1 : sizeof(uint64_t);
}
