/*
 * Uncore readings for samples. The kernel will not put an uncore counter in a core event's group,
 * so a program in the sampler's overflow reads it, and writes a struct gp_uncore_reading just ahead
 * of the sample. It needs no engine.
 */
#pragma once

#include "engine/kernel/bpf/reading.h"
#include "pmu/event.h"

struct gp_uncore_reader;

/* `next` is a program that decides whether the sample stays, or -1. */
struct gp_error *gp_uncore_reader_new(int next, struct gp_uncore_reader **out);
void gp_uncore_reader_free(struct gp_uncore_reader *reader);
GP_AUTOPTR(gp_uncore_reader)

/* Starts a counter on its owner. What several count for one `member` is added up. */
struct gp_error *gp_uncore_reader_add(struct gp_uncore_reader *reader, const struct gp_event *event,
				      const struct gp_event_part *part, int cpu, unsigned member);
/* `fd` is a PERF_COUNT_SW_BPF_OUTPUT event on that CPU. */
struct gp_error *gp_uncore_reader_set_output(struct gp_uncore_reader *reader, int cpu, int fd);
int gp_uncore_reader_program(const struct gp_uncore_reader *reader);
