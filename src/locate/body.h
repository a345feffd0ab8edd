/* A function's instructions, and the ways into them. */
#pragma once

#include "symbols/decode.h"

struct gp_body {
	struct gp_function *function;
	struct gp_instruction *instructions; /* by rising address, with no gaps */
	size_t count;
	bool whole;	      /* false: decoding stopped at bytes that are no instruction */
	bool cases_unknown;   /* some jump stays inside, and its table was not found */
	GArray *cases;	      /* uint64_t: where its indirect jumps may go; a superset, sorted */
	GArray *tails;	      /* uint64_t: the indirect jumps that may leave the function */
	GArray *landing_pads; /* uint64_t */
};

struct gp_body *gp_body_new(struct gp_object *object, struct gp_function *function);
void gp_body_free(struct gp_body *body);
GP_AUTOPTR(gp_body)

/* The instruction that holds the byte at `address`, or NULL. */
const struct gp_instruction *gp_body_find(const struct gp_body *body, uint64_t address);

enum gp_answer {
	GP_NO,
	GP_YES,
	GP_UNKNOWN
};

/* Whether the stack pointer at an address is the one at the function's entry. */
enum gp_answer gp_stack_is_as_entered(struct gp_object *object, uint64_t address);

/*
 * Whether control can arrive at an instruction in [from, to) other than from the one before it or
 * by the return of a call: by a jump or call from anywhere in the object, a jump table, a label
 * whose address is taken, an exception, or another symbol. GP_NO is safe to rely on. The first
 * call scans the object's code, at about a millisecond a megabyte.
 */
enum gp_answer gp_body_entered_within(struct gp_object *object, const struct gp_body *body,
				      uint64_t from, uint64_t to);

/*
 * Sets pinned[i] for each instruction that is reached in any of those ways other than a direct
 * jump or call in this very body. False where that cannot be known.
 */
bool gp_body_pinned(struct gp_object *object, const struct gp_body *body, bool *pinned);
