/*
 * A thread measures regions of itself. It takes no probe and no privilege.
 *
 *	error = gp_self_new(&options, &self);
 *	parse = gp_self_add(self, "parse");
 *
 *	gp_self_begin(parse);
 *	...
 *	gp_self_end(parse);
 *
 *	result = gp_self_snapshot(self);
 *
 * A handle counts the thread that made it, and only that thread may use it. Give each thread its
 * own, and add their results up with gp_result_merge(). Nothing here is safe in a signal handler.
 */
#ifndef GATEPROF_SELF_H
#define GATEPROF_SELF_H

#include <gateprof/result.h>

struct gp_self;
struct gp_self_region;

struct gp_self_options {
	size_t size;
	const char *events; /* as after -e; NULL for stat's default list */
	const char *filter; /* as --filter, for the tracepoints among them; or NULL */
};

/* Opens the counters, and measures what a begin and an end cost. `options` may be NULL. */
GP_API struct gp_error *gp_self_new(const struct gp_self_options *options, struct gp_self **out);
/* Frees its regions too. Any thread may call it, once no other uses them. */
GP_API void gp_self_free(struct gp_self *self);

/* The region of that name, made on first use. It is a gate in the result. */
GP_API struct gp_self_region *gp_self_add(struct gp_self *self, const char *name);

/* Bound when the program loads, so that the first span does not pay for the dynamic linker. */
#if __has_attribute(noplt)
#define GP_BOUND_EARLY_ __attribute__((noplt))
#else
#define GP_BOUND_EARLY_
#endif

/*
 * Regions may nest and overlap, and none counts another's begin or end. A region that is begun
 * again while it is open makes one span, the outermost. An end with no begin does nothing. From
 * another thread or a forked child, the span is `missed`. Both leave errno as it was.
 */
GP_API void gp_self_begin(struct gp_self_region *region) GP_BOUND_EARLY_;
GP_API void gp_self_end(struct gp_self_region *region) GP_BOUND_EARLY_;

/*
 * All that was counted so far, for gp_result_free(). An open region has one `unclosed` span, and
 * goes on. The whole run is the thread's since gp_self_new().
 */
GP_API struct gp_result *gp_self_snapshot(struct gp_self *self);

#endif
