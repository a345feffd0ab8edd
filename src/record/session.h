/*
 * The recorder at work on one plan. A sample's way through this folder:
 *
 *	taps -> intake -> samplers -> encode -> keeper -> journal
 *
 * taps.c reads the kernel's rings in order of time. intake.c finds each sample's spans and
 * context, and samplers.c the feeds whose turn it is. encode.c gives it the form that it has in
 * the file. keeper.c holds it until its spans are judged, and enforces --limit.
 */
#pragma once

#include "perfdata/tasks.h"
#include "plan/sampling.h"
#include "record/journal.h"
#include "record/spans.h"
#include "record/taps.h"

/* A subscription, as an event of the recording. */
struct gp_feed {
	struct gp_subscription *subscription;
	struct perf_event_attr attr;
	unsigned event;
	struct gp_sampler *sampler;
	struct gp_readings *readings; /* or NULL */
	bool removed, late;	      /* by --control */
	uint64_t given, probe_samples, probe_period, dropped, stacks, cut_stacks;
};

/* One source of ticks, and the feeds that it serves. */
struct gp_sampler {
	GPtrArray *feeds; /* struct gp_feed, but for the removed ones */
	GPtrArray *views; /* see samplers.c */
	struct gp_tap *tap;
	struct gp_tap *carrier;	     /* where a tracepoint's samples come as marks, their tap */
	int link;		     /* of the program that marks a tracepoint; or -1 */
	struct perf_event_attr rate; /* its period or frequency, whoever keeps to it */
	bool reopened, throttled;
	uint64_t unsampled, last_ns; /* of a tracepoint that is thinned out here */
};

/* A sample of the kernel's, placed. */
struct gp_tick {
	struct gp_perf_sample sample;
	struct gp_sample_place placement;
	const struct gp_tap *tap;
	bool in_probe;
	/* Its whole call chain, made when first needed. */
	uint64_t *chain;
	size_t chain_length;
	bool chain_is_cut;
};

struct gp_thread {
	uint32_t pid;
	char name[16];
};

struct gp_session {
	const struct gp_plan *plan;
	struct gp_sampling *sampling;
	struct gp_journal *journal;
	struct gp_engine *engine; /* or NULL */
	struct gp_taps *taps;
	GPtrArray *feeds, *samplers;
	bool enabled;
	bool resumed; /* an earlier plan's session has written to the journal */

	GHashTable *threads;	/* struct gp_thread by tid: the live ones of the target */
	struct gp_tasks *tasks; /* their maps */
	struct gp_intake *intake;
	struct gp_tap *marks; /* the tap of slot 0, where the engine filters */
	unsigned slots;
	unsigned descriptions; /* the most records that may come with one sample, to describe it */
	struct gp_spans *spans;
	struct gp_keeper *keeper;
	uint32_t first_gate; /* the number in the recording of the plan's gate 0 */
	uint64_t lost;	     /* as the kernel's records have said */
	uint64_t round_ns;
	struct gp_error *failure; /* the first: the recording cannot go on */
};

static inline const struct gp_filter_ops *gp_filter_of(const struct gp_session *session)
{
	return session->engine ? session->engine->ops->filter : NULL;
}

static inline bool gp_in_user_code(const struct gp_perf_sample *sample)
{
	return (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
}

/* Whether it samples by an ordinary interrupt, which is then no part of what it interrupted. */
static inline bool gp_samples_by_hardirq(const struct gp_event *event)
{
	return event->kind == GP_EVENT_CLOCK ||
	       (event->kind == GP_EVENT_CORE && gp_registers_native() == &gp_registers_arm64);
}

/* Takes the error over, if there is one. */
static inline void gp_session_fail(struct gp_session *session, struct gp_error *error)
{
	if (session->failure)
		gp_error_free(error);
	else
		session->failure = error;
}

/* session.c */
/* Needs `plan`, `sampling`, `journal` and `engine`. `child` waits to exec, or is 0. */
struct gp_error *gp_session_start(struct gp_session *session, pid_t child, const char *folder);
void gp_session_enable(struct gp_session *session, bool on);
/* Takes in all that has happened so far. */
struct gp_error *gp_session_drain(struct gp_session *session);
/* --control's add and remove. An error changes nothing. */
struct gp_error *gp_session_add(struct gp_session *session, const char *text);
struct gp_error *gp_session_remove(struct gp_session *session, const char *name);
/* After the engine has stopped. */
void gp_session_end(struct gp_session *session, struct gp_tally *tally);
void gp_session_free(struct gp_session *session);

/* intake.c */
/* It reads the kernel's symbols, which takes a while, now or at the first sample that needs them.
 */
struct gp_intake *gp_intake_new(bool reads_kernel_now);
void gp_intake_free(struct gp_intake *intake);
/* Takes any record of the kernel's, or a synthesised one. `session` is a struct gp_session. */
void gp_intake_record(void *session, const struct perf_event_header *record);

/* probes.c */
/* `mark` may be NULL. `in_trap` is what the kernel's stack says. */
bool gp_is_in_probe(struct gp_session *session, const struct gp_event *event,
		    const struct gp_tick *tick, const struct gp_mark *mark, bool in_trap);

/* trace.c */
/* Makes samples of the part of a hardware trace that a PERF_RECORD_AUX announces. */
void gp_take_trace(struct gp_session *session, const struct perf_event_header *record);

/* samplers.c */
/* Makes the feed's event in the recording, and gives it a sampler, which is yet to be opened. */
struct gp_error *gp_feed_new(struct gp_session *session, struct gp_subscription *subscription,
			     struct gp_feed **out);
void gp_feed_remove(struct gp_feed *feed);
void gp_feed_free(void *feed);
void gp_sampler_free(void *data);
void gp_sampler_tick(struct gp_session *session, struct gp_sampler *sampler, struct gp_tick *tick);
void gp_sampler_forget_thread(struct gp_sampler *sampler, uint32_t tid);
/* Whether a gate measures the feed's event. */
bool gp_feed_is_in(const struct gp_session *session, const struct gp_feed *feed, uint32_t gate);

/* program.c */
/* Opens the sampler as its feeds now need it, in place of what it had. See gp_tap_open(). */
struct gp_error *gp_sampler_program(struct gp_session *session, struct gp_sampler *sampler,
				    const GArray *tasks, bool on_exec);
void gp_sampler_enable(struct gp_sampler *sampler, bool on);
void gp_sampler_close(struct gp_sampler *sampler);
/* A tap on every CPU for what BPF programs write, with `attr`'s fields; NULL for descriptions. */
struct gp_error *gp_open_output(struct gp_session *session, const struct perf_event_attr *attr,
				struct gp_tap **out);

/* encode.c */
/* The feed's attr in the recording. */
struct perf_event_attr gp_feed_attr(const struct gp_sampling *sampling,
				    const struct gp_subscription *subscription);
/* Appends the feed's sample, and returns where in `out` its readings are. */
size_t gp_encode(struct gp_session *session, struct gp_feed *feed, struct gp_tick *tick,
		 uint64_t period, GByteArray *out);

/* keeper.c */
/* Makes session->keeper and session->spans. Held samples overflow into `folder`. */
void gp_keeper_new(struct gp_session *session, const char *folder);
void gp_keeper_free(struct gp_keeper *keeper);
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

/* totals.c */
/* Writes the exact counts, and all that was left out. The samplers are closed. */
void gp_write_totals(struct gp_session *session, struct gp_tally *tally);
