/* Holds samples until their spans are judged, enforces --limit, and writes those that stay. */
#pragma once

#include "record/encode.h"

/* Held samples overflow into `folder`. */
struct gp_keeper *gp_keeper_new(const struct gp_record_setup *setup, const char *folder);
void gp_keeper_free(struct gp_keeper *keeper);
/* The spans that samples are placed in. The keeper owns them, and hears when each ends. */
struct gp_spans *gp_keeper_spans(const struct gp_keeper *keeper);

/* `placement` has only the spans that want the sample. */
void gp_keeper_take(struct gp_keeper *keeper, struct gp_feed *feed, struct gp_tick *tick,
		    const struct gp_sample_place *placement, uint64_t period);
/* The thread runs again; with a tid of 0, the recording ends for all that sleep. */
void gp_keeper_wake(struct gp_keeper *keeper, uint32_t tid, uint64_t time_ns);
/* Names the plan's gates in the recording, as far as they are known. */
void gp_keeper_name_gates(struct gp_keeper *keeper);
/* Whether --limit has been reached: by a gate, or for GP_WHOLE by all of them. */
bool gp_keeper_spent(const struct gp_keeper *keeper, uint32_t gate);
/* Whether a sample was ever in two gates at once. */
bool gp_keeper_saw_overlap(const struct gp_keeper *keeper);
