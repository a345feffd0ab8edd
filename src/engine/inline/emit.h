/* Machine code for one object's trampolines, and the patches that lead to them. */
#pragma once

#include "engine/inline/layout.h"
#include "engine/inline/protocol.h"

/* As struct gp_patch_set describes them. */
struct gp_machine_code {
	GByteArray *bytes;
	GArray *fixups;	 /* uint32_t */
	GArray *patches; /* struct gp_patch */
};

/* A call into the agent, just before the instruction at `address`. */
struct gp_call {
	uint64_t address;
	enum gp_entry entry;
	uint32_t site;
};

struct gp_machine_code *gp_machine_code_new(void);
void gp_machine_code_free(struct gp_machine_code *code);
GP_AUTOPTR(gp_machine_code)

/* Adds a solved function. `calls` (struct gp_call) are by rising address. */
void gp_machine_code_add(struct gp_machine_code *code, const struct gp_layout *layout,
			 const GArray *calls);
