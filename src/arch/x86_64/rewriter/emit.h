/* Machine code for a solved layout: see struct gp_rewriter. */
#pragma once

#include "arch/x86_64/rewriter/layout.h"

void gp_layout_emit(struct gp_machine_code *code, const struct gp_layout *layout,
		    const GArray *calls);
uint64_t gp_emit_at_return(struct gp_machine_code *code, struct gp_object *object,
			   const struct gp_call *call);
