/*
 * Hardware traces. Arm's SPE is a list of sampled operations, and each becomes a sample of its
 * event. Traces of control flow (Intel PT, CoreSight) are counted and skipped.
 */
#pragma once

#include "perfdata/metadata.h"
#include "perfdata/order.h"
#include "perfdata/tasks.h"

/* The type of the records that operations become. One in a file is of an unknown type. */
#define GP_RECORD_OPERATION UINT32_MAX

struct gp_trace *gp_trace_new(const struct gp_metadata *metadata);
void gp_trace_free(struct gp_trace *trace);

/* An AUXTRACE, AUXTRACE_INFO or TIME_CONV record. Its operations go into `order`. */
void gp_trace_take(struct gp_trace *trace, const struct gp_raw_record *record,
		   struct gp_order *order);
/* A record that says which thread a CPU runs from now on. */
void gp_trace_note_thread(struct gp_trace *trace, const struct gp_ordered *item);
/* The sample that a GP_RECORD_OPERATION stands for. */
void gp_trace_sample(const struct gp_trace *trace, struct gp_tasks *tasks,
		     const struct gp_raw_record *record, struct gp_perf_sample *sample);
/* How many blocks could not be decoded. */
uint64_t gp_trace_skipped(const struct gp_trace *trace);
