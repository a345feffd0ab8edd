/* What a Rust program's source shows of functions that rustc merged away. */
#pragma once

#include "symbols/function.h"

/*
 * A function in the source that has no code of its own and reads like this one, as "NAME at
 * FILE:LINE"; or NULL. With `by_name_only` it must have the same name. The caller frees it.
 */
char *gp_rust_find_lost_twin(struct gp_object *object, const struct gp_function *function,
			     bool by_name_only);
