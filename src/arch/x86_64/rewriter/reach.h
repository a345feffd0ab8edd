/* Where in a function control can arrive by ways that cannot be changed. */
#pragma once

#include "locate/body.h"

/*
 * As gp_body_pinned(), but it also copes with an indirect jump whose table is unknown: only the
 * instructions that such a jump could reach are pinned for it. False if there was any such jump;
 * `pinned` is filled in either way.
 */
bool gp_reach_pin(struct gp_object *object, const struct gp_body *body, bool *pinned);

/* How the unwinding rules find the frame at an address. */
struct gp_frame_rule {
	bool described; /* at all */
	bool simple;	/* by a register and an offset */
	uint64_t reg, offset;
};

struct gp_frame_rule gp_frame_rule_at(struct gp_object *object, uint64_t address);

static inline bool gp_frame_rules_equal(struct gp_frame_rule a, struct gp_frame_rule b)
{
	return a.simple && b.simple && a.reg == b.reg && a.offset == b.offset;
}
