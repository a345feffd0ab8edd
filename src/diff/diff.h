/* A comparison, as its makers and its views see it. */
#pragma once

#include "diff/noise.h"

/* One of the two things compared. Its text belongs to the diff. */
struct gp_diff_side {
	const char *path; /* NULL for a result in memory */
	const char *command, *host;
	struct gp_result_machine machine;
	const struct gp_result *result; /* NULL for a recording */
};

/* Changes that are shown together: a gate's, or those of one event of two recordings. */
struct gp_section {
	const char *title, *summary;
	unsigned first, count;
	const struct gp_row *old, *new; /* each may be NULL */
	bool is_path;			/* it compares one node of two trees */
};

/* A function's own part of a soft count, per span, in the old tree and in the new. */
struct gp_gain {
	const char *function, *object;
	double self[2], calls[2];
};

static inline double gp_gain_of(const struct gp_gain *gain)
{
	return gain->self[1] - gain->self[0];
}

struct gp_gains {
	const char *gate, *event;
	GArray *functions; /* struct gp_gain: those that changed, the largest gain first */
};

struct gp_diff {
	struct gp_diff_side old, new;
	struct gp_diff_options options;
	GArray *changes;     /* struct gp_change */
	GArray *sections;    /* struct gp_section */
	GArray *gains;	     /* struct gp_gains */
	GPtrArray *warnings; /* char * */
	GPtrArray *failures; /* char * */
	GPtrArray *commands; /* char *: those that a failure advises */
	GPtrArray *limits;   /* char *: those that were checked */
	GPtrArray *owned;    /* struct gp_result */
	GStringChunk *text;
};

GP_AUTOPTR(gp_diff)

static inline struct gp_change *gp_diff_at(const struct gp_diff *diff, unsigned index)
{
	return &g_array_index(diff->changes, struct gp_change, index);
}

static inline struct gp_section *gp_diff_section(const struct gp_diff *diff, unsigned index)
{
	return &g_array_index(diff->sections, struct gp_section, index);
}

/* Whether the names of its parts may be values that were read from a target. */
static inline bool gp_diff_holds_memory(const struct gp_diff *diff)
{
	return diff->old.result && diff->old.result->holds_memory && diff->new.result->holds_memory;
}

/* A copy that lasts as long as the diff. NULL stays NULL. */
const char *gp_diff_keep(struct gp_diff *diff, const char *text);
void gp_diff_warn(struct gp_diff *diff, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void gp_diff_begin_section(struct gp_diff *diff, const char *title, const char *summary);
/* To the last section. */
void gp_diff_add(struct gp_diff *diff, const struct gp_change *change);
/* A change of which nothing is known yet. */
struct gp_change gp_change_unknown(const char *subject, const char *event, const char *unit);

/* Adds a section for each node of two gates' trees. Its changes have the path as their `detail`. */
void gp_diff_call_trees(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new);
/*
 * The struct gp_section that people are shown. Of the paths of trees, these are the `most_paths`
 * that changed most. If others changed too, `left_out` gets a sentence that says so, to free.
 */
GPtrArray *gp_diff_sections_to_show(const struct gp_diff *diff, unsigned most_paths,
				    char **left_out);

/* gains.c. Both rows have trees. */
void gp_diff_gains(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new);
void gp_gains_clear(void *gains);
/*
 * The end of the sentence about a limit that failed: "; gained by lex (+120)", or "". For results
 * of `stat`, which cannot tell, it fills in the diff's `commands`.
 */
char *gp_diff_name_gainers(struct gp_diff *diff, const struct gp_change *change);

#define GP_GAINS_SUMMARY "self, per span"
#define GP_GAIN_COLUMNS 5
extern const char *const gp_gain_headings[GP_GAIN_COLUMNS + 1];
char *gp_gains_title(const struct gp_gains *gains);
/* For each line of a table, its cells as a char **. The smallest changes share the last line. */
GPtrArray *gp_gains_describe(const struct gp_gains *gains, unsigned most_lines);

/* Fills the diff from the recordings at its two paths. */
struct gp_error *gp_diff_recordings(struct gp_diff *diff);

/* By enum gp_verdict. */
extern const char *const gp_verdict_names[];

/* A change in words, for any view. Text from the inputs is not yet made safe. */
struct gp_change_text {
	char *name, *old, *new, *change, *interval;
	const char *verdict; /* "" where it is the same */
};

struct gp_change_text gp_change_describe(const struct gp_diff *diff,
					 const struct gp_change *change);
void gp_change_text_clear(struct gp_change_text *text);
typedef struct gp_change_text gp_change_text;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(gp_change_text, gp_change_text_clear)

/* "2 higher, 1 lower, 9 within noise" */
char *gp_diff_summary(const struct gp_diff *diff);
/* Whether people are shown it: not if neither side measured it, or both are 0. */
bool gp_change_is_notable(const struct gp_change *change);
/* It is within noise, and so wide that even a fall to 0 would have been. */
bool gp_change_is_only_noise(const struct gp_change *change);

/* soft_code.c */
/* Warns where two results' soft counts come from different code of their libraries. */
void gp_diff_soft_code(struct gp_diff *diff, const struct gp_result *old,
		       const struct gp_result *new);
/* Whether a note is one of those that it compares. */
bool gp_diff_is_about_soft_code(const char *note);
