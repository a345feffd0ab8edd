/*
 * Why the slow spans of a recording were slow; or, with no gate, where its time went.
 *
 * Any recording with stacks will do. One that was made with the option "waits" also has every
 * span, and whom each thread waited for.
 *
 * A result of `tree` with the option "top" will do too. It tells more calls from slower calls.
 */
#ifndef GATEPROF_WHY_H
#define GATEPROF_WHY_H

#include <gateprof/result.h>

struct gp_why;

/* All but `input`, or `result` in its place, may be NULL or 0. */
struct gp_why_options {
	size_t size;
	const char *input;	 /* a file, which is read twice */
	const char *gate;	 /* default: the one that loses most time in slow spans */
	uint64_t slower_than_ns; /* what is slow; default: the tail of the durations */
	/* For the next command, in a shell's words: "-p 4242", "--in handle". Default: as recorded.
	 */
	const char *target_text, *gate_text;
	bool is_growing;		/* the recording is still being made */
	const struct gp_result *result; /* it must outlive the answer */
};

GP_API struct gp_error *gp_why_new(const struct gp_why_options *options, struct gp_why **out);
GP_API void gp_why_free(struct gp_why *why);

/* For free(): the answer as a table, JSON or a page. With `rows`, a table lists the slowest spans.
 */
GP_API char *gp_why_render(const struct gp_why *why, const struct gp_view_options *options);

#endif
