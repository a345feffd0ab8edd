/* See find_system_calls in struct gp_rewriter. */
#pragma once

#include "arch/rewriter.h"

GArray *gp_find_system_calls(struct gp_object *object, const long *numbers);
