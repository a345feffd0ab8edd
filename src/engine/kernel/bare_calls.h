/* Where a program changes its memory without libc's wrapper, as code that remaps itself often does.
 */
#pragma once

#include "engine/kernel/hold_points.h"

/* Appends to `points` (struct hold_point): calls of syscall(), and `syscall` instructions. */
void kernel_find_bare_calls(struct gp_object *object, GArray *points);
