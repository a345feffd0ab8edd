/* Whether a function keeps to the calling convention, which an optimiser may drop parts of. */
#pragma once

#include "symbols/function.h"

/* GCC changes only its clones; LLVM, any function that no other file can call. */
bool gp_may_ignore_abi(struct gp_object *object, const struct gp_function *function);
/* Whether such a function was not optimised, or is also called through pointers. */
bool gp_keeps_abi_in_fact(struct gp_object *object, const struct gp_function *function);

/*
 * Whether the code shows that an argument's register has a value: the function reads it, or each
 * caller sets it. LLVM's callers pass nothing for a parameter that they know to be unused.
 */
bool gp_is_passed(struct gp_object *object, struct gp_function *function, uint8_t number);
/* Whether it starts by storing its first argument in its frame, as code built with -O0 does. */
bool gp_is_unoptimised(struct gp_object *object, const struct gp_function *function);
