/* The answer as one HTML page, for a colleague. */
#pragma once

#include "why/why.h"

void gp_why_write_page(GString *out, const struct gp_why *why);
