/* The answer's phrases, which every view shares. The caller frees each. */
#pragma once

#include "why/why.h"

/* What was compared, or why nothing was. */
char *gp_why_headline(const struct gp_why *why);
/* "lookup > rehash": the last frames, back to one that is the program's own. "" for a state. */
char *gp_activity_path(const struct gp_activity *activity);
/* The same, with its line: "lookup > rehash  map.c:212" */
char *gp_activity_where(const struct gp_activity *activity);
/* "in log > pthread_mutex_lock, blocked on log_lock" */
char *gp_activity_phrase(const struct gp_activity *activity);
/* "blocked on log_lock" */
char *gp_activity_doing(const struct gp_activity *activity);
/* "running; only in slow calls" */
char *gp_cause_what(const struct gp_cause *cause);
/* "waited for flusher[881], which was in compact > fdatasync, blocked on ..."; NULL if it adds
 * nothing. */
char *gp_cause_hop_sentence(const struct gp_cause *cause, unsigned index);
/* "arg0 = 0x3: 98% of slow spans, 2% of typical ones" */
char *gp_trait_sentence(const struct gp_trait *trait);

/* These last as long as the answer. */
/* The innermost of it and its callers that is the program's own, with a name; or NULL. */
const struct gp_activity *gp_activity_own(const struct gp_activity *activity);
/* The line in that one, or NULL. */
const struct gp_frame *gp_activity_line(const struct gp_activity *activity);
/* A C library function's name without the prefixes of its aliases. */
const char *gp_activity_name(const struct gp_activity *activity);
