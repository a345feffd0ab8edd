/* Single spans: the longest of each gate for --top, and all of them for --spans. */
#pragma once

#include "engine/engine.h"
#include "result/result.h"

struct gp_span_log;

/* `*out` is NULL where the plan asks for neither. The other functions take NULL. */
struct gp_error *gp_span_log_open(const struct gp_plan *plan, struct gp_span_log **out);
void gp_span_log_free(struct gp_span_log *log);

void gp_span_log_add(struct gp_span_log *log, const struct gp_span_record *record);
/* Lets a reader of the file see what was added. A failure waits for gp_span_log_finish(). */
void gp_span_log_flush(struct gp_span_log *log);
struct gp_error *gp_span_log_finish(struct gp_span_log *log);

/* Copies a gate's longest spans into its row. */
void gp_span_log_top(const struct gp_span_log *log, unsigned gate, struct gp_row *row);
