/* Each object's machine code, and the patch sets that hold it in the control file. */
#pragma once

#include "arch/rewriter.h"
#include "engine/inline/channel.h"

struct gp_trampolines *gp_trampolines_new(struct gp_channel *channel);
void gp_trampolines_free(struct gp_trampolines *trampolines);

/* Takes the code over. Returns the offset of the object's first set; 0 if there is no room. */
uint32_t gp_trampolines_add(struct gp_trampolines *trampolines, struct gp_object *object,
			    struct gp_machine_code *code, struct gp_object_facts facts);
/* The object that a patch set's number stands for, or NULL. */
struct gp_object *gp_trampolines_object(const struct gp_trampolines *trampolines, uint64_t number);

/*
 * Gives an object a further set with a probe at a return address, unless it has that probe. Returns
 * the address of the jump that leads to the probe, or 0 if there can be none. The number and the
 * address may be nonsense.
 */
uint64_t gp_trampolines_watch_return(struct gp_trampolines *trampolines, uint64_t number,
				     uint64_t address);
/* Gives an object's new code the probes at return addresses that its old code has. */
void gp_trampolines_copy_returns(struct gp_trampolines *trampolines, uint64_t from, uint64_t to);

/* The address in an object that a place in its trampolines stands for; 0 for a probe's own code. */
uint64_t gp_trampolines_original(const struct gp_trampolines *trampolines, uint64_t number,
				 uint64_t offset);
