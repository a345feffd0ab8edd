/*
 * Every call of one span that `tree --top` kept, in the order in which the calls began.
 *
 * An engine replays its record of the span into gp_call_log_enter() and gp_call_log_leave(), and
 * ends with gp_call_log_finish(). Times count from the span's opening, with the probes' cost taken
 * off. The root is the span itself, and is not in the log.
 */
#pragma once

#include "result/call_tree.h"

struct gp_logged_call {
	uint64_t start_ns, duration_ns;
	uint32_t function; /* an index into the log's `functions` */
	uint32_t depth;	   /* 1 for a call that the root made */
	uint32_t below;	   /* how many of the calls that follow it were made inside it */
};

struct gp_call_log {
	GArray *functions; /* struct gp_call_key */
	GArray *calls;	   /* struct gp_logged_call */
	/* An engine sets these three. */
	uint64_t lost;	      /* calls that the ring had no room for */
	const char *mark;     /* any other reason why it may be wrong, interned; or NULL */
	double call_error_ns; /* how far the cost that was taken off for one call may be off */
	uint64_t duration_ns; /* the span's, once the log is finished */
	/* Until then. */
	GHashTable *function_numbers;
	GArray *open_calls;
	uint64_t latest_ns;
};

/* A log is shared by the copies of its span. Both of the last two take NULL. */
struct gp_call_log *gp_call_log_new(void);
struct gp_call_log *gp_call_log_ref(struct gp_call_log *log);
void gp_call_log_free(struct gp_call_log *log);
GP_AUTOPTR(gp_call_log)

/*
 * A time that is earlier than the one before counts as equal to it, so calls always nest. A call
 * whose start the ring lost is entered as GP_CALLS_UNCOUNTED.
 */
void gp_call_log_enter(struct gp_call_log *log, struct gp_call_key function, uint64_t time_ns);
/* Ends the innermost call, if one is under way. */
void gp_call_log_leave(struct gp_call_log *log, uint64_t time_ns);
/* At the span's end, which also ends the calls that are still under way. */
void gp_call_log_finish(struct gp_call_log *log, uint64_t time_ns);

static inline const struct gp_logged_call *gp_call_log_at(const struct gp_call_log *log,
							  unsigned index)
{
	return &g_array_index(log->calls, struct gp_logged_call, index);
}

static inline const struct gp_call_key *gp_call_log_function(const struct gp_call_log *log,
							     const struct gp_logged_call *call)
{
	return &g_array_index(log->functions, struct gp_call_key, call->function);
}

/* Why the log is not the whole truth about its span; or NULL. */
const char *gp_call_log_mark(const struct gp_call_log *log);
/* How far the time of `calls` calls may be off, counting those made inside them. */
double gp_call_log_error_ns(const struct gp_call_log *log, double calls);

/* call_log_json.c: the member `calls` of a span. A span that is read may lack it. */
void gp_call_log_write(struct gp_json *json, const struct gp_call_log *log);
struct gp_error *gp_call_log_read(struct gp_result_span *span, struct json_object *object);
