/* What the unwinding tables tell of code: function bounds, landing pads and frames. */
#pragma once

#include "symbols/function.h"

#include <elfutils/libdw.h>

/* Appends a struct gp_function, with no symbol, for each FDE. */
void gp_add_fdes(struct gp_object *object, GArray *functions);
/* False where the function has a table that cannot be read. */
bool gp_add_landing_pads(struct gp_object *object, const struct gp_function *function,
			 GArray *pads);
/* The unwinding rules at an address, from .eh_frame or .debug_frame, to free(); or NULL. */
Dwarf_Frame *gp_object_frame_at(struct gp_object *object, uint64_t address);
/* The CFA at an address, where it is a register and an offset. */
bool gp_object_cfa(struct gp_object *object, uint64_t address, uint8_t *reg, int64_t *offset);
/* Whether this is the code in libc that a signal handler returns to. */
bool gp_is_signal_return(struct gp_object *object, uint64_t address);
