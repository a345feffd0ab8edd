/* Which registers of a function point into the same thing, instruction by instruction. */
#pragma once

#include "gate/operand.h"
#include "locate/graph.h"

/* A value that is not known, plus a constant. Two with the same root differ by their offsets. */
struct gp_pointer {
	uint32_t root; /* 0 where nothing is known */
	int32_t offset;
};

struct gp_pointers;

/* The graph must outlast it. */
struct gp_pointers *gp_pointers_new(struct gp_object *object, const struct gp_graph *graph);
void gp_pointers_free(struct gp_pointers *pointers);
GP_AUTOPTR(gp_pointers)

/* The address of the memory that a node reads or writes. */
struct gp_pointer gp_pointer_accessed(const struct gp_pointers *pointers, unsigned node);
/* How to compute a pointer just before a node. False if no register has its root there. */
bool gp_pointer_operand(const struct gp_pointers *pointers, unsigned node,
			struct gp_pointer pointer, struct gp_operand *out);
/* The registers that a call leaves as they were, a bit for each. */
uint32_t gp_callee_saved(const struct gp_isa *isa);

static inline bool gp_pointers_equal(struct gp_pointer a, struct gp_pointer b)
{
	return a.root && a.root == b.root && a.offset == b.offset;
}
