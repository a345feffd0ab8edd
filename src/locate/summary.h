/* How control leaves each function, and whether a return probe is safe on it. */
#pragma once

#include "locate/body.h"

/* An instruction by which control leaves a function. */
struct gp_exit {
	struct gp_instruction instruction;
	uint64_t target; /* 0: it returns, or jumps through a pointer */
};

/* What other functions' analyses need of a function, without its instructions. */
struct gp_summary {
	GArray *exits;	     /* struct gp_exit */
	GArray *callees;     /* uint64_t, of its direct calls */
	GArray *outer_cases; /* uint64_t: cases in another function, such as its cold part */
	bool whole;
	bool calls;  /* directly or not */
	bool opaque; /* it calls through a pointer, enters the kernel or switches stacks */
	bool loads_stack_pointer; /* see gp_switches_stack() */
	bool loops_to_entry;
};

/* The object owns it. */
const struct gp_summary *gp_summary_of(struct gp_object *object, struct gp_function *function);
/* Whether neither it nor anything it calls can notice a replaced return address. */
bool gp_function_is_harmless(struct gp_object *object, struct gp_function *function);
/* Whether the instruction sets the stack pointer to something other than its own frame's. */
bool gp_switches_stack(const struct gp_isa *isa, const struct gp_instruction *instruction);
