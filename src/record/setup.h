/* What every part of a session is given. It does not change once the session has started. */
#pragma once

#include "engine/engine.h"
#include "plan/sampling.h"
#include "record/journal.h"
#include "run/engines.h"

struct gp_record_setup {
	const struct gp_plan *plan;
	const struct gp_sampling *sampling;
	struct gp_journal *journal;
	struct gp_engine *engine; /* the first of `engines`, or NULL */
	struct gp_engines *engines;
	uint32_t first_gate; /* the number in the recording of the plan's gate 0 */
	bool resumed;	     /* an earlier plan's session has written to the journal */
};

/* NULL unless the engine drops the samples outside its gates itself. */
static inline const struct gp_filter_ops *gp_filter_of(const struct gp_record_setup *setup)
{
	return setup->engine && !setup->plan->spec->waits ? setup->engine->ops->filter : NULL;
}
