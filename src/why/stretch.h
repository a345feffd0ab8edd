/* The stretch of its thread's time that a sample stands for. */
#pragma once

#include <gateprof/recording.h>

struct gp_stretch {
	uint64_t from_ns, to_ns;    /* equal for a sample of something other than time */
	const struct gp_wait *wait; /* NULL on a CPU */
};

static inline struct gp_stretch gp_stretch_of(const struct gp_recording *recording,
					      const struct gp_sample *sample)
{
	static const struct gp_wait unknown = { .what = "", .comm = "" };
	const struct gp_recording_event *event = gp_recording_event(recording, sample->event);
	uint64_t length_ns = event->is_time ? sample->period : 0;

	if (sample->wait)
		return (struct gp_stretch){ sample->wait->since_ns,
					    sample->wait->since_ns + length_ns, sample->wait };
	/* The kernel adapts the period of `cycles` so that samples come at a steady rate. */
	if (!event->is_time && event->frequency && sample->event == 0)
		length_ns = 1000000000 / event->frequency;
	length_ns = length_ns < sample->time_ns ? length_ns : sample->time_ns;
	return (struct gp_stretch){ sample->time_ns - length_ns, sample->time_ns,
				    event->off_cpu ? &unknown : NULL };
}
