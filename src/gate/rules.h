/* A gate's options, as every engine reads them. Freestanding: BPF and the agent include it. */
#pragma once

#include "gate/outcome.h"
#include "gate/program.h"
#include "gate/selection.h"

#define GP_MAX_BY_VALUES 2
#define GP_MAX_KEYS 262144 /* rows of --by, in one run */

enum gp_scope {
	GP_SCOPE_THREAD,
	GP_SCOPE_PROCESS,
	GP_SCOPE_CPU,
	GP_SCOPE_SYSTEM,
	GP_SCOPES
};

enum gp_context {
	GP_CONTEXT_TASK,
	GP_CONTEXT_SOFTIRQ,
	GP_CONTEXT_HARDIRQ,
	GP_CONTEXTS
};
#define GP_ALL_CONTEXTS 7u

enum gp_capture_source {
	GP_CAPTURE_ARGUMENT,
	GP_CAPTURE_RETURN,
	GP_CAPTURE_FIELD,
	GP_CAPTURE_PROGRAM, /* any other value: see program.h */
};

/* Where a capture's text is. */
enum gp_string_place {
	GP_STRING_NONE,
	GP_STRING_POINTER,
	GP_STRING_ARRAY,   /* in a tracepoint's record */
	GP_STRING_DYNAMIC, /* at a __data_loc of a tracepoint's record */
};

/* A value that a span keeps, for --if, --show or --by. Its place in the list is its slot. */
struct gp_capture {
	uint8_t source; /* enum gp_capture_source */
	bool at_close;	/* ret, or a field of the closing tracepoint */
	uint8_t argument;
	/* The type. Engines keep whole registers; a field is read with this size. */
	uint8_t size;
	bool is_signed, is_pointer;
	uint16_t field_offset; /* in the tracepoint's record */
	uint8_t string;	       /* enum gp_string_place */
	uint8_t string_slot;
	bool is_hashed; /* a string that is compared or split by: its slot has gp_text_hash() */
};

struct gp_rules {
	enum gp_scope scope;
	unsigned contexts; /* 1 << enum gp_context */
	uint32_t events;   /* 1 << its index in the plan */
	struct gp_selection selection;
	uint64_t limit; /* of samples, which the recorder applies; or 0 */
	unsigned n_captures, n_strings;
	struct gp_capture captures[GP_MAX_CAPTURES];
	uint8_t by_slots[GP_MAX_BY_VALUES]; /* GP_NO_SLOT where unused */
	struct gp_predicate at_open, at_close;
	uint32_t computed[2]; /* by `at_close`: a bit for each slot that a program fills */
	/* An engine's own numbers for the gate's `programs`, in its copy of the rules; or 0. */
	uint32_t programs[2];
};

struct gp_string {
	char text[GP_STRING_BYTES + 8]; /* ends with a NUL, or after GP_STRING_BYTES + 1 bytes */
	uint8_t unreadable;
	uint64_t address, limit; /* where it is read, and how many bytes it has at most */
};

/* What one span has captured. Only the rules' `n_strings` strings need to be there. */
struct gp_captured {
	struct gp_evaluation evaluation;
	unsigned long long unreadable; /* a bit for each slot */
	unsigned long long slots[GP_MAX_CAPTURES];
	struct gp_string strings[GP_MAX_STRINGS];
};

/* Does GP_STEP_KEEP or GP_STEP_KEEP_TEXT. The engine reads the text itself, later. */
GP_INLINE void gp_step_keep(const struct gp_step *step, struct gp_evaluation *evaluation,
			    struct gp_captured *into)
{
	unsigned long long slot = step->reg, string = step->number;

	if (!evaluation->failed && slot < GP_MAX_CAPTURES) {
		into->unreadable &= ~(1ULL << slot);
		into->slots[slot] = evaluation->stack[0];
		if (step->op == GP_STEP_KEEP_TEXT && string < GP_MAX_STRINGS) {
			into->strings[string].address = evaluation->stack[1];
			into->strings[string].limit = evaluation->stack[0];
		}
	}
	evaluation->failed = false;
}

/* Whether a span has values to capture, or a condition to test. */
GP_INLINE bool gp_rules_use_values(const struct gp_rules *rules)
{
	return rules->n_captures || rules->at_open.count || rules->at_close.count;
}

/* Whether a span that was taken as it opened can still be rejected as it closes. */
GP_INLINE bool gp_rules_may_reject_at_close(const struct gp_rules *rules)
{
	return rules->at_close.count || gp_selection_may_reject_at_close(&rules->selection);
}

/*
 * Whether a span's samples are kept. A call that hangs is the slowest of all, so an unclosed span
 * can pass --slower-than; but it has no result with which to pass --if.
 */
GP_INLINE bool gp_rules_keep_samples(const struct gp_rules *rules, enum gp_outcome outcome,
				     uint64_t duration_ns)
{
	if (outcome == GP_SPAN_CLOSED || !gp_rules_may_reject_at_close(rules))
		return true;
	return outcome == GP_SPAN_UNCLOSED && !rules->at_close.count &&
	       gp_selection_takes_duration(&rules->selection, duration_ns);
}
