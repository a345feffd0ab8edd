/* The inline engine on an architecture whose instructions it cannot rewrite. */
#include "engine/inline/inline.h"

struct gp_error *gp_inline_check_machine(void)
{
	return gp_error_new(GP_ERROR_UNSUPPORTED, "use --engine kernel",
			    "the inline engine patches x86-64 code only");
}

struct gp_error *gp_inline_drawback(struct gp_plan *plan)
{
	return gp_inline_check_machine();
}

GArray *gp_inline_unpatchable(struct gp_plan *plan, bool *without_agent)
{
	return NULL;
}

static struct gp_error *check(struct gp_plan *plan)
{
	return gp_inline_check_machine();
}

const struct gp_engine_ops gp_inline_engine = { .name = "inline", .check = check };
