/* Arm's SPE writes its samples to a trace. They become ordinary ones, which every reader knows. */
#pragma once

#include "record/samplers.h"

/* Makes samples of the part of a hardware trace that a PERF_RECORD_AUX announces. */
void gp_take_trace(const struct gp_record_setup *setup, struct gp_taps *taps,
		   const struct gp_threads *threads, struct gp_samplers *samplers,
		   const struct perf_event_header *record);
