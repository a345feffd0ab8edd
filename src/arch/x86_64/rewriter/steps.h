/* A function's instructions as the rewriter sees them. Only the rewriter includes this. */
#pragma once

#include "arch/rewriter.h"
#include "locate/body.h"

#define GP_JUMP_BYTES 5
#define GP_SHORT_JUMP_BYTES 2
#define MOST_PADDING 64
#define LONGEST_LOOP 48 /* instructions, beyond which two more jumps hardly slow it */

/* What becomes of one instruction. */
struct gp_step {
	int target;	   /* the instruction that it jumps to, if in this function; else -1 */
	unsigned jumps_in; /* direct ones, from this function */
	unsigned short_in; /* those of them that stay where they are, and cannot reach far */
	bool pinned;	   /* something that cannot be changed knows its address */
	bool frozen;	   /* it cannot run anywhere else */
	bool dead;	   /* padding, which nothing runs */
	bool in_loop;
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
	bool is_go;
};

struct gp_layout *gp_layout_new(struct gp_object *object, struct gp_function *function);
/* One that leaves alone all that `earlier` has moved or patched, and all that this jumps to. */
struct gp_layout *gp_layout_new_beside(struct gp_object *object, struct gp_function *function,
				       const struct gp_machine_code *earlier);
void gp_layout_free(struct gp_layout *layout);
GP_AUTOPTR(gp_layout)

static inline const struct gp_instruction *at(const struct gp_layout *layout, int index)
{
	return &layout->body->instructions[index];
}

static inline bool falls_into(const struct gp_layout *layout, int index)
{
	return index > 0 && !layout->steps[index - 1].dead &&
	       gp_instruction_falls_through(at(layout, index - 1));
}

static inline bool is_short_jump(const struct gp_layout *layout, int index)
{
	return layout->steps[index].target >= 0 && at(layout, index)->length < GP_JUMP_BYTES;
}

static inline bool closes_loop(const struct gp_layout *layout, int index)
{
	int target = layout->steps[index].target;

	return target >= 0 && target <= index && index - target < LONGEST_LOOP;
}
