/* A place in the text of a condition, and the expressions that are made of what lies before it. */
#pragma once

#include "spec/condition.h"

#define GP_NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"
#define GP_C_INT ((struct gp_c_type){ .size = 4, .is_signed = true })

/* Whatever parses with it returns NULL once `error` is set. */
struct gp_scanner {
	struct gp_condition *condition;
	const char *at;
	unsigned depth; /* of nesting */
	struct gp_error *error;
};

size_t gp_scan_offset(const struct gp_scanner *scanner);
/* Both first skip spaces. The second also steps over the token. */
bool gp_scan_sees(struct gp_scanner *scanner, const char *token);
bool gp_scan_accept(struct gp_scanner *scanner, const char *token);

/* These set `error`, with its caret, and return NULL. */
struct gp_expression *gp_scan_fail(struct gp_scanner *scanner, size_t start, size_t end,
				   const char *message, const char *remedy);
struct gp_expression *gp_scan_fail_here(struct gp_scanner *scanner, const char *message,
					const char *remedy);

/* An expression from `start` to where the scanner stands. The condition owns it. */
struct gp_expression *gp_scan_make(struct gp_scanner *scanner, enum gp_operator op, size_t start,
				   const struct gp_expression *left,
				   const struct gp_expression *right);
struct gp_expression *gp_scan_make_number(struct gp_scanner *scanner, size_t start, uint64_t number,
					  struct gp_c_type type);
