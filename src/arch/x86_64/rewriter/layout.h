/* Which instructions of a function move to a trampoline, so that probes can go between them. */
#pragma once

#include "arch/rewriter.h"
#include "locate/body.h"

#define GP_JUMP_BYTES 5
#define GP_SHORT_JUMP_BYTES 2

/* What becomes of one instruction. */
struct gp_step {
	int target;	   /* the instruction that it jumps to, if in this function; else -1 */
	unsigned jumps_in; /* direct ones, from this function */
	unsigned short_in; /* those of them that stay where they are, and cannot reach far */
	bool pinned;	   /* something that cannot be changed knows its address */
	bool frozen;	   /* it cannot run anywhere else */
	bool dead;	   /* padding, which nothing runs */
	bool moved;
	enum {
		GP_ISLAND_UNTRIED,
		GP_ISLAND_WANTED,
		GP_ISLAND_DUG, /* wanted, and room was made for it */
		GP_ISLAND_NONE
	} island_state;
	uint64_t island; /* where its short jump goes, to a long one; or 0 */
};

struct gp_layout {
	struct gp_object *object;
	const struct gp_machine_code *earlier; /* what is patched already; or NULL */
	struct gp_body *body;
	struct gp_step *steps; /* one for each of the body's instructions */
	int count;
	uint64_t start; /* of any padding before the function that it has borrowed */
	uint64_t end;	/* of the padding after the function */
	bool proven;	/* every way into it is known */
};

/* These three are as struct gp_rewriter describes them. */
struct gp_layout *gp_layout_new(struct gp_object *object, struct gp_function *function);
void gp_layout_free(struct gp_layout *layout);
const char *gp_layout_solve(struct gp_layout *layout, const GArray *addresses,
			    const struct gp_layout *before);
GP_AUTOPTR(gp_layout)

/* A layout that leaves alone all that `earlier` has moved or patched, and all that this jumps to.
 */
struct gp_layout *gp_layout_new_beside(struct gp_object *object, struct gp_function *function,
				       const struct gp_machine_code *earlier);

/* Whether a moved instruction is still reached at its old address, and so leaves a jump there. */
bool gp_layout_is_door(const struct gp_layout *layout, int index);
/* Whether it is a long jump that stays in place, and is pointed at a trampoline. */
bool gp_layout_is_redirected(const struct gp_layout *layout, int index);
