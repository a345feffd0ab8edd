/* What patching Go's code takes. The agent's side of it is described in agent/x86_64/go_entry.S. */
#pragma once

#include "symbols/function.h"

/* Where the running goroutine's descriptor is kept, as an offset from the thread pointer. */
struct gp_goroutine_slot {
	int32_t offset;
	uint64_t offset_at; /* in a library, the address where the loader puts that offset */
};

struct gp_goroutine_slot gp_goroutine_slot(struct gp_object *object);

/* Why a function of Go's can have no probe, or NULL. */
const char *gp_go_refusal(struct gp_object *object, const struct gp_function *function);

/* Whether the caller keeps a value below its stack pointer during a call to this address. */
bool gp_go_call_keeps_frame_pointer(struct gp_object *object, uint64_t target);
