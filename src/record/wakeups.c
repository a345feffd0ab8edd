/*
 * One tracepoint on each CPU tells of every wake-up. If it comes from a softirq, only the kernel's
 * stack shows whether that ran for the current thread, as on loopback, or cut in. So a second event
 * takes the stacks of the softirq wake-ups on the target's threads.
 *
 * A server whose clients are on the same machine would pay for such a stack with every reply, and
 * none of them is of use, since the clients are not in the target. So the second event is paused
 * after a long row of those. It resumes when a recorded wait lacks its waker for that reason, and
 * the row must then be much longer, so this happens only a few times in any run.
 */
#include "record/wakeups.h"

#include "pmu/tracefs.h"
#include "record/journal.h"

#include <string.h>

#define IN_HARDIRQ 0x08 /* in a tracepoint's common_flags */
#define IN_SOFTIRQ 0x10
#define FIRST_USELESS_ROW 500
#define USELESS_ROW_GROWTH 8

struct gp_wakeups {
	struct gp_taps *taps;
	const struct gp_threads *threads;
	const struct gp_kernel_text *kernel;
	GPtrArray *events;
	struct gp_tap *all, *stacks;
	unsigned wakee_offset;
	uint64_t useless_row, longest_useless_row;
	bool stacks_paused;
};

struct gp_wakeups *gp_wakeups_new(struct gp_taps *taps, const struct gp_threads *threads,
				  const struct gp_kernel_text *kernel)
{
	struct gp_wakeups *wakeups = g_new(struct gp_wakeups, 1);

	*wakeups =
		(struct gp_wakeups){ taps, threads, kernel,
				     g_ptr_array_new_with_free_func((GDestroyNotify)gp_event_free),
				     .longest_useless_row = FIRST_USELESS_ROW };
	return wakeups;
}

void gp_wakeups_free(struct gp_wakeups *wakeups)
{
	g_ptr_array_unref(wakeups->events);
	g_free(wakeups);
}

static struct gp_error *add_tap(struct gp_wakeups *wakeups, const char *filter, struct gp_tap **out)
{
	struct gp_event *event;

	GP_TRY(gp_event_from_text("sched:sched_waking", &event));
	g_ptr_array_add(wakeups->events, event);
	event->filter = g_strdup(filter);
	*out = gp_taps_add(wakeups->taps, event);
	(*out)->attr.sample_period = 1;
	(*out)->attr.sample_type |= PERF_SAMPLE_RAW;
	return NULL;
}

struct gp_error *gp_wakeups_start(struct gp_wakeups *wakeups, const GArray *tasks, bool on_exec)
{
	g_autoptr(gp_tracepoint) waking = NULL;
	const struct gp_tracepoint_field *wakee;

	GP_TRY(gp_tracepoint_open("sched", "sched_waking", &waking));
	wakee = gp_tracepoint_field(waking, "pid");
	if (!wakee)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "sched_waking names no thread");
	wakeups->wakee_offset = wakee->offset;
	GP_TRY(add_tap(wakeups, NULL, &wakeups->all));
	GP_TRY(gp_tap_start(wakeups->taps, wakeups->all, NULL, false));
	GP_TRY(add_tap(wakeups, "common_flags & " G_STRINGIFY(IN_SOFTIRQ), &wakeups->stacks));
	wakeups->stacks->attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
	wakeups->stacks->attr.exclude_callchain_user = 1;
	return gp_tap_start(wakeups->taps, wakeups->stacks, tasks, on_exec);
}

static void count_stack(struct gp_wakeups *wakeups, bool is_useful)
{
	wakeups->useless_row = is_useful ? 0 : wakeups->useless_row + 1;
	if (wakeups->stacks_paused || wakeups->useless_row < wakeups->longest_useless_row)
		return;
	gp_tap_enable(wakeups->stacks, false);
	wakeups->stacks_paused = true;
}

void gp_wakeups_resume_stacks(struct gp_wakeups *wakeups)
{
	if (!wakeups->stacks_paused)
		return;
	gp_tap_enable(wakeups->stacks, true);
	wakeups->stacks_paused = false;
	wakeups->useless_row = 0;
	wakeups->longest_useless_row *= USELESS_ROW_GROWTH;
}

static bool ran_softirq_itself(const struct gp_wakeups *wakeups, const struct gp_words *chain)
{
	return wakeups->kernel && chain->count > 1 &&
	       gp_kernel_text_place(wakeups->kernel, (const uint64_t *)chain->at + 1,
				    chain->count - 1)
		       .in_own_softirq;
}

bool gp_wakeups_read(struct gp_wakeups *wakeups, const struct perf_event_header *record,
		     struct gp_wakeup *out)
{
	const struct gp_tap_stream *stream =
		gp_taps_stream(wakeups->taps, ((const struct gp_sample_head *)record)->id);
	struct gp_perf_sample sample;
	unsigned interrupts;
	bool is_for_target;

	if (!stream || (stream->tap != wakeups->all && stream->tap != wakeups->stacks))
		return false;
	*out = (struct gp_wakeup){ 0 };
	if (!gp_perf_sample_parse(&stream->tap->attr, record, record->size, false, &sample) ||
	    sample.raw_size < wakeups->wakee_offset + sizeof(out->wakee))
		return true;
	memcpy(&out->wakee, sample.raw + wakeups->wakee_offset, sizeof(out->wakee));
	is_for_target = gp_threads_find(wakeups->threads, out->wakee);
	if (stream->tap == wakeups->stacks)
		count_stack(wakeups, is_for_target);
	interrupts = sample.raw[2] & (IN_HARDIRQ | IN_SOFTIRQ);
	out->time_ns = sample.time;
	out->by_softirq = interrupts == IN_SOFTIRQ;
	out->needs_stack = out->by_softirq && wakeups->stacks_paused &&
			   gp_threads_find(wakeups->threads, sample.tid);
	/* A wake-up from an interrupt is not the doing of the thread that was interrupted. */
	if (!interrupts ||
	    (out->by_softirq && is_for_target && ran_softirq_itself(wakeups, &sample.callchain))) {
		out->waker_pid = sample.pid;
		out->waker_tid = sample.tid;
	}
	return true;
}
