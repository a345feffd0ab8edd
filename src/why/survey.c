#include "why/survey.h"

#include "perfdata/live.h"
#include "why/stretch.h"
#include "why/wall.h"

#define TYPICAL_SHARE 0.9

struct reading {
	struct gp_survey *survey;
	struct gp_recording *recording;
	GPtrArray *durations; /* struct gp_histogram, by gate */
};

static bool take_sample(void *context, const struct gp_sample *sample)
{
	struct reading *reading = context;
	struct gp_stretch stretch = gp_stretch_of(reading->recording, sample);

	if (stretch.to_ns == stretch.from_ns || stretch.to_ns > INT64_MAX)
		return true;
	reading->survey->first_ns = MIN(reading->survey->first_ns, stretch.from_ns);
	reading->survey->last_ns = MAX(reading->survey->last_ns, stretch.to_ns);
	gp_wall_add(reading->survey->wall, stretch.from_ns, stretch.to_ns, stretch.wait);
	return true;
}

static struct gp_histogram *durations_of(struct reading *reading, uint32_t gate)
{
	while (reading->durations->len <= gate)
		g_ptr_array_add(reading->durations, gp_histogram_new());
	return reading->durations->pdata[gate];
}

static void take_span(void *context, const struct gp_recorded_span *span)
{
	struct reading *reading = context;
	uint64_t ns = span->duration_ns;

	if (span->unclosed)
		return;
	reading->survey->first_ns = MIN(reading->survey->first_ns, span->open_ns);
	reading->survey->last_ns = MAX(reading->survey->last_ns, span->close_ns);
	gp_histogram_add(durations_of(reading, span->id.gate),
			 (struct gp_bucket){ gp_bucket_floor(ns, GP_EXACT_TIMES), 1, ns }, ns, ns);
}

/* The spans that are not in the file count as the shortest. */
static uint64_t quantile(const struct gp_survey *survey, double share)
{
	uint64_t rank =
		(uint64_t)(share * (double)(survey->durations->count + survey->unlisted)) + 1;

	if (rank <= survey->unlisted)
		return 0;
	return gp_histogram_at_rank(survey->durations,
				    MIN(rank - survey->unlisted, survey->durations->count));
}

/* What the spans from one bucket up take beyond the median. */
static double excess_ns(const struct gp_histogram *durations, unsigned from, uint64_t median_ns)
{
	double sum = 0;

	for (unsigned i = from; i < durations->n_buckets; i++) {
		const struct gp_bucket *bucket = gp_histogram_bucket(durations, i);

		sum += MAX((double)bucket->sum - (double)bucket->count * (double)median_ns, 0);
	}
	return sum;
}

/*
 * The tail starts well clear of the usual spans. Interrupts put many spans just past that point,
 * and would dilute the mean of the slow ones. So it starts later where that loses little of the
 * time in the tail, and leaves enough spans.
 */
static uint64_t start_of_tail(const struct gp_survey *survey)
{
	const struct gp_histogram *durations = survey->durations;
	uint64_t median_ns = quantile(survey, 0.5);
	uint64_t clear_ns =
		MAX(MAX(3 * median_ns, 2 * quantile(survey, 0.8)), median_ns + GP_INTERRUPT_NS);
	uint64_t enough = MIN(2 * (uint64_t)GP_FEWEST_SLOW, durations->count);
	unsigned at = 0;
	double whole_ns;

	if (durations->max <= clear_ns)
		return UINT64_MAX;
	while (at + 1 < durations->n_buckets &&
	       gp_histogram_bucket(durations, at)->floor < clear_ns)
		at++;
	whole_ns = excess_ns(durations, at, median_ns);
	while (excess_ns(durations, at + 1, median_ns) > 0.95 * whole_ns)
		at++;
	return MAX(clear_ns, MIN(gp_histogram_bucket(durations, at)->floor,
				 gp_histogram_at_rank(durations, durations->count - enough + 1)) /
				     2);
}

uint64_t gp_start_of_tail(struct gp_histogram *durations)
{
	return start_of_tail(&(struct gp_survey){ .durations = durations });
}

static uint32_t gate_with_longest_tail(struct reading *reading)
{
	uint32_t best = GP_ANY_GATE;
	double best_ns = -2;

	for (uint32_t gate = 0; gate < gp_recording_info(reading->recording)->n_gates; gate++) {
		const struct gp_histogram *durations = durations_of(reading, gate);
		double ns = durations->count
				    ? excess_ns(durations, 0,
						gp_histogram_quantile(durations, TYPICAL_SHARE))
				    : -1;

		if (gp_recording_gate(reading->recording, gate)->name && ns > best_ns) {
			best = gate;
			best_ns = ns;
		}
	}
	return best;
}

/* It was recorded with --slower-than, so every span in it is slow. */
static bool kept_only_slow(const struct gp_recording *recording,
			   const struct gp_recording_gate *gate)
{
	const char *command = gp_recording_info(recording)->command;

	return gate->rejected && command && strstr(command, " --slower-than");
}

static bool has_time(const struct gp_recording *recording)
{
	const struct gp_recording_event *event;

	for (uint32_t i = 0; (event = gp_recording_event(recording, i)); i++)
		if (event->is_time || (i == 0 && event->frequency))
			return true;
	return false;
}

struct gp_error *gp_survey_take(const struct gp_why_options *options, struct gp_survey *survey)
{
	g_autoptr(gp_recording) recording = NULL;
	g_autoptr(GPtrArray) durations =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_histogram_free);
	struct reading reading = { survey, NULL, durations };
	struct gp_recording_visitor visitor = { sizeof(visitor), &reading, .span = take_span };
	const struct gp_recording_gate *gate;

	*survey = (struct gp_survey){ .durations = gp_histogram_new(), .first_ns = UINT64_MAX };
	GP_TRY(gp_recording_open(options->input, &recording));
	reading.recording = recording;
	if (!has_time(recording))
		return gp_error_new(GP_ERROR_USAGE, "record with 'gateprof record --waits'",
				    "%s has no samples of time or of cycles", options->input);
	/* Naming the samples is most of a reading's work, so it is left out where it can be. */
	if (!gp_recording_info(recording)->n_gates) {
		survey->wall = gp_wall_new();
		visitor.sample = take_sample;
	}
	GP_TRY(gp_recording_read(recording, &visitor));
	survey->gate = gate_with_longest_tail(&reading);
	if (options->gate)
		GP_TRY(gp_recording_find_gate(recording, options->gate, &survey->gate));
	/* After a change of gates, the same name stands for a later one. */
	for (uint32_t i = 0; options->gate && (gate = gp_recording_gate(recording, i)); i++)
		survey->gate = g_strcmp0(gate->name, options->gate) ? survey->gate : i;
	if (survey->gate == GP_ANY_GATE)
		return NULL;
	gate = gp_recording_gate(recording, survey->gate);
	survey->gate_name = g_strdup(gate->name);
	gp_histogram_merge(survey->durations, durations_of(&reading, survey->gate));
	survey->unlisted = gate->spans - MIN(gate->spans, survey->durations->count);
	survey->slow_ns = options->slower_than_ns;
	if (!survey->durations->count)
		survey->slow_ns = UINT64_MAX;
	else if (!survey->slow_ns && !kept_only_slow(recording, gate))
		survey->slow_ns = start_of_tail(survey);
	if (survey->durations->count)
		survey->typical_ns =
			survey->unlisted ? survey->slow_ns
					 : MIN(quantile(survey, TYPICAL_SHARE), survey->slow_ns);
	return NULL;
}

void gp_survey_clear(struct gp_survey *survey)
{
	g_clear_pointer(&survey->durations, gp_histogram_free);
	g_free(survey->gate_name);
	g_clear_pointer(&survey->wall, gp_wall_free);
}
