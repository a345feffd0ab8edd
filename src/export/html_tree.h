/* A gate's tree of calls, and the calls of its kept spans, on the page of a result. */
#pragma once

#include "result/result.h"

void gp_html_call_tree(GString *out, const struct gp_row *gate);
/* A section for each. */
void gp_html_kept_spans(GString *out, const struct gp_row *gate);
