/* The notes of many gates, as a glob makes them. */
#pragma once

#include "format/grid.h"

/* Says each thing once, with the gates that it holds for, in at most `limit` paragraphs. */
void gp_print_gathered_notes(const struct gp_page *page, const struct gp_result *result,
			     unsigned limit);
