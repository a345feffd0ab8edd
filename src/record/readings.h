/*
 * The counter values that a group's samples carry (:S).
 *
 * The kernel reads the members that it accepts into the leader's group. An uncore counter is read
 * by a BPF program in the leader's overflow, on the CPU that owns it.
 */
#pragma once

#include "record/feed.h"
#include "record/setup.h"
#include "record/tick.h"

#define GP_READINGS_WORDS (1 + 2 * GP_MAX_EVENTS)

/* Makes the members' events in the recording. */
struct gp_error *gp_readings_new(const struct gp_record_setup *setup, struct gp_taps *taps,
				 struct gp_feed *feed, struct gp_readings **out);
void gp_readings_free(struct gp_readings *readings);

/* Gives the leader's tap the members that the kernel can read. */
void gp_readings_choose_members(struct gp_readings *readings, struct gp_tap *tap);
/* Opens the uncore counters, and puts their program ahead of the one that the tap has. */
struct gp_error *gp_readings_attach(struct gp_readings *readings, struct gp_tap *tap);

/* Sees every sample of the sampler, kept or not. False for one that only brought readings. */
bool gp_readings_take(struct gp_readings *readings, struct gp_tick *tick);
/* Writes the last sample's PERF_SAMPLE_READ, in a form for gp_readings_settle(). Returns words. */
size_t gp_readings_encode(const struct gp_readings *readings, uint64_t *words);
/* Completes a sample that is kept, whose readings are `read_at` bytes into it. */
void gp_readings_settle(struct gp_readings *readings, struct gp_sample_head *record,
			size_t read_at);

/* Says how well the parts of a mixed group ran together. */
void gp_readings_report(struct gp_readings *readings);
