#include "record/trace.h"

#include "arch/arm64/spe.h"
#include "base/clock.h"

struct aux_record {
	struct perf_event_header header;
	uint64_t offset, size, flags;
};

/* One moment on both the samples' clock and the generic timer, which stamps the trace. */
struct moment {
	uint64_t time_ns, ticks;
	double tick_ns; /* 0 where there is no such timer */
};

static struct moment this_moment(void)
{
	struct moment now = { gp_now_ns() };
#ifdef __aarch64__
	uint64_t hertz;

	__asm__ volatile("isb; mrs %0, cntvct_el0; mrs %1, cntfrq_el0"
			 : "=r"(now.ticks), "=r"(hertz));
	now.tick_ns = 1e9 / (double)hertz;
#endif
	return now;
}

static uint64_t time_of(const struct gp_spe_operation *operation, const struct moment *now,
			uint64_t latest_ns)
{
	double age_ns = (double)(now->ticks - operation->ticks) * now->tick_ns;

	if (!operation->ticks || operation->ticks > now->ticks || age_ns >= (double)now->time_ns)
		return latest_ns;
	return MIN(now->time_ns - (uint64_t)age_ns, latest_ns);
}

/*
 * A task's event ends its piece of trace at each switch, so the record names the thread. A CPU's
 * does not, and only the hardware can tell: where it does not, the thread stays unknown.
 */
static void attribute(const struct gp_plan *plan, const struct gp_threads *threads,
		      const struct gp_trailer *trailer, uint32_t tid, struct gp_perf_sample *sample)
{
	const struct gp_thread *thread = gp_threads_find(threads, tid);

	if (plan->target.machine) {
		sample->pid = thread ? thread->pid : UINT32_MAX;
		sample->tid = tid ? tid : UINT32_MAX;
	} else {
		sample->pid = trailer->pid;
		sample->tid = trailer->tid;
	}
}

void gp_take_trace(const struct gp_record_setup *setup, struct gp_taps *taps,
		   const struct gp_threads *threads, struct gp_samplers *samplers,
		   const struct perf_event_header *record)
{
	const struct aux_record *aux = (const void *)record;
	const struct gp_trailer *trailer = gp_trailer_of(record);
	const struct gp_tap_stream *stream = gp_taps_stream(taps, trailer->id);
	struct gp_ring *ring = gp_taps_ring(taps, (int)trailer->cpu);
	g_autoptr(GByteArray) bytes = g_byte_array_new();
	struct moment now = this_moment();
	struct gp_spe_operation operation;

	if (!stream || !stream->tap->traced || !ring)
		return;
	gp_ring_take_trace(ring, aux->offset, aux->size, bytes);
	if (aux->flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_COLLISION))
		gp_journal_note(setup->journal,
				"%s: the hardware dropped some samples; use a longer period",
				stream->event->name);
	for (struct gp_cursor trace = gp_cursor(bytes->data, bytes->len, false);
	     gp_spe_next(&trace, &operation);) {
		struct gp_tick tick = {
			.sample = { .misc = operation.in_kernel ? PERF_RECORD_MISC_KERNEL
								: PERF_RECORD_MISC_USER,
				    .cpu = trailer->cpu,
				    .ip = operation.ip,
				    .time = time_of(&operation, &now, trailer->time),
				    .addr = operation.address,
				    .period = stream->tap->attr.sample_period,
				    .weight = operation.latency,
				    .data_source = operation.data_source },
			.placement.context = operation.in_kernel ? GP_CONTEXTS : GP_CONTEXT_TASK,
			.tap = stream->tap,
		};

		attribute(setup->plan, threads, trailer, operation.tid, &tick.sample);
		gp_samplers_tick(samplers, stream->tap->owner, &tick);
	}
	/* The kernel switches off an event whose buffer is full. */
	if (aux->flags & PERF_AUX_FLAG_TRUNCATED)
		gp_tap_enable(stream->tap, gp_samplers_enabled(samplers));
}
