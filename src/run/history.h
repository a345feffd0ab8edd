/* What a run remembers across changes of its gates, so that the others keep their counts. */
#pragma once

#include "engine/tally.h"
#include "result/result.h"

struct gp_history;

struct gp_history *gp_history_new(void);
void gp_history_free(struct gp_history *history);

/*
 * Remembers when the gates of `plan` that it has not seen before began, by `now`: a result of the
 * run up to this moment. For the gates that a run starts with, that is NULL.
 */
void gp_history_begin_gates(struct gp_history *history, const struct gp_plan *plan,
			    const struct gp_result *now);
/*
 * Keeps all that was counted under a plan whose engines have been replaced. It takes the tally
 * over, to which gp_history_add_counts() has been applied. The next plan has the same events.
 */
void gp_history_keep_counts(struct gp_history *history, const struct gp_plan *plan,
			    struct gp_tally *tally, uint64_t elapsed_ns);

/* Adds the kept counts of the whole run, and of the gates that the plan still has. */
void gp_history_add_counts(const struct gp_history *history, const struct gp_plan *plan,
			   struct gp_tally *tally);
/* Gives each gate's row the moment that it began, which its shares and rates are taken from. */
void gp_history_date_rows(const struct gp_history *history, struct gp_result *result);
