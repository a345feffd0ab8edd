/* The constants of a condition: numbers, characters and strings, as C writes them. */
#pragma once

#include "spec/scanner.h"

bool gp_starts_literal(const char *text);
/* The scanner must stand at one. */
struct gp_expression *gp_parse_literal(struct gp_scanner *scanner);
/* The value of NULL, true, false or an errno such as ENOENT; else -1. */
int gp_named_constant(const char *word);
