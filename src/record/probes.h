/* Telling the samples that are the probes' own from the target's. */
#pragma once

#include "record/setup.h"
#include "record/tick.h"

/* `mark` may be NULL. `in_trap` is what the kernel's stack says. */
bool gp_is_in_probe(const struct gp_record_setup *setup, const struct gp_event *event,
		    const struct gp_tick *tick, const struct gp_mark *mark, bool in_trap);
