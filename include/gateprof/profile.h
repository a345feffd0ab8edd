/*
 * A profile: samples added up by stack. It can be fed live, and viewed at any time.
 *
 * It points into the recording that its samples came from, so free it first. Structures that the
 * library hands out may gain fields at their end.
 */
#ifndef GATEPROF_PROFILE_H
#define GATEPROF_PROFILE_H

#include <gateprof/recording.h>

/* What tells samples apart. A profile always keeps the event, the stack, gates and context. */
enum gp_profile_key {
	GP_KEY_FUNCTION = 1 << 0,
	GP_KEY_OBJECT = 1 << 1,
	GP_KEY_LINE = 1 << 2,
	GP_KEY_ADDRESS = 1 << 3,
	GP_KEY_GATE = 1 << 4,
	GP_KEY_CONTEXT = 1 << 5,
	/* These must be asked for in gp_profile_options.keys too. */
	GP_KEY_COMM = 1 << 6,
	GP_KEY_PROCESS = 1 << 7,
	GP_KEY_THREAD = 1 << 8,
	GP_KEY_CPU = 1 << 9,
	GP_KEY_VARIABLE = 1 << 10,
	GP_KEY_DATA_SOURCE = 1 << 11,
	GP_KEY_LATENCY = 1 << 12,
};

struct gp_profile_options {
	size_t size;
	unsigned keys;
	unsigned slowest; /* how many of each gate's longest spans keep a profile of their own */
};

/* Where a key was not kept, or the samples lack it, text is NULL and a number is -1. */
struct gp_labels {
	const char *context, *comm;
	const char *variable, *mapping, *data_source;
	int32_t pid, tid, cpu;
	int32_t latency; /* rounded down to a power of two */
};

struct gp_weight {
	uint64_t samples, period;
};

struct gp_profile;

/* `options` may be NULL. */
GP_API struct gp_profile *gp_profile_new(const struct gp_profile_options *options);
GP_API void gp_profile_free(struct gp_profile *profile);
/* Both are called from a recording's visitor. */
GP_API void gp_profile_add(struct gp_profile *profile, const struct gp_sample *sample);
GP_API void gp_profile_add_span(struct gp_profile *profile, const struct gp_recorded_span *span);
/* Reads a whole recording into it. */
GP_API struct gp_error *gp_profile_load(struct gp_profile *profile, struct gp_recording *recording);

/* A gate's longest spans, longest first; NULL past the last. Valid until the profile changes. */
GP_API const struct gp_recorded_span *gp_profile_slowest(struct gp_profile *profile, uint32_t gate,
							 size_t index);

/* All the samples that are alike. It lasts only for the call. */
struct gp_stack {
	uint32_t event;
	const struct gp_frame *const *frames; /* innermost first */
	size_t n_frames;
	const uint32_t *gates;
	size_t n_gates;
	const struct gp_labels *labels;
	struct gp_weight weight;
};

/* Which samples to look at, and how to group them. */
struct gp_profile_query {
	size_t size;
	uint32_t event;
	uint32_t gate; /* or GP_ANY_GATE */
	uint64_t span; /* 0, or one of that gate's gp_profile_slowest() */
	unsigned keys; /* 0 means GP_KEY_FUNCTION */
	/* Also makes rows for what is only ever a caller, and orders rows by `total`. */
	bool children;
	/* Gives the `self` of inlined code to the function that it was inlined into, as perf does.
	 */
	bool fold_inlined;
	/* Gives the `self` of kernel code to the user code that entered it, if the stack has any.
	 */
	bool fold_kernel;
};

/* With a NULL query, those of each event in turn. They come in the order that they were first seen.
 */
GP_API void gp_profile_stacks(const struct gp_profile *profile,
			      const struct gp_profile_query *query,
			      void (*visit)(void *context, const struct gp_stack *stack),
			      void *context);

struct gp_profile_row {
	const struct gp_frame
		*frame; /* one of the row's: only what the keys name is common to all */
	struct gp_labels labels;
	uint32_t gate;		/* with GP_KEY_GATE; GP_ANY_GATE outside every gate */
	struct gp_weight self;	/* samples taken in it */
	struct gp_weight total; /* samples with it anywhere on the stack, each counted once */
	uint64_t latency;	/* the sum over `self` */
	uint64_t timed;		/* how many of those had a latency */
	uint32_t depth;		/* in gp_profile_tree() */
};

/* A table, by falling period. It is a copy, which later samples leave as it is. */
struct gp_profile_view;

GP_API struct gp_profile_view *gp_profile_rows(const struct gp_profile *profile,
					       const struct gp_profile_query *query);
/* The functions that call `function`, or that it calls. `total` is what went through that call. */
GP_API struct gp_profile_view *gp_profile_callers(const struct gp_profile *profile,
						  const struct gp_profile_query *query,
						  const struct gp_frame_function *function);
GP_API struct gp_profile_view *gp_profile_callees(const struct gp_profile *profile,
						  const struct gp_profile_query *query,
						  const struct gp_frame_function *function);
/*
 * The instructions of `function` that have samples, with the code inlined into it: see each row's
 * frame->address. For a call, `total` has what was spent under it.
 */
GP_API struct gp_profile_view *gp_profile_addresses(const struct gp_profile *profile,
						    const struct gp_profile_query *query,
						    const struct gp_frame_function *function);
/* The call tree from the outermost functions down, in preorder, without shares below `least`. */
GP_API struct gp_profile_view *gp_profile_tree(const struct gp_profile *profile,
					       const struct gp_profile_query *query, double least);
GP_API void gp_profile_view_free(struct gp_profile_view *view);

/* NULL past the last. */
GP_API const struct gp_profile_row *gp_profile_view_row(const struct gp_profile_view *view,
							size_t index);
GP_API size_t gp_profile_view_length(const struct gp_profile_view *view);
/* All the samples that the query chose: what shares are shares of. */
GP_API struct gp_weight gp_profile_view_total(const struct gp_profile_view *view);

#endif
