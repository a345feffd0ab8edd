/*
 * Recording: a run that samples, into a perf.data file, to a visitor, or both.
 *
 *	error = gp_recorder_new(&options, &recorder);
 *	error = gp_recorder_start(recorder, spec, NULL, &run);
 *	... gp_run_step() until done, as in <gateprof/run.h> ...
 *	error = gp_run_stop(run);
 *	gp_run_close(run);
 *	printf("%llu\n", gp_recorder_summary(recorder)->samples);
 *	gp_recorder_free(recorder);
 *
 * A spec GP_FOR_RECORD means what it does to `gateprof record`. With any other, the spec's events
 * are only counted, for gp_run_snapshot(); the default event samples the whole target, and the
 * gates only label its samples.
 *
 * After gp_run_replace() the same recording goes on, with the new spec's gates numbered after the
 * old ones.
 */
#ifndef GATEPROF_RECORD_H
#define GATEPROF_RECORD_H

#include <gateprof/recording.h>
#include <gateprof/run.h>

struct gp_recorder;

struct gp_recorder_options {
	size_t size;
	/* The file, as for gp_output_expand(); "-" is stdout, and NULL is none. */
	const char *path;
	/* Gets each sample from inside gp_run_step(), within a tenth of a second. May be NULL. */
	const struct gp_recording_visitor *visitor;
	/* Kept in the file, to say how it was made. NULL-terminated, or NULL. */
	const char *const *command_line;
	/* Past this size the file stops growing, with a note; the visitor goes on. 0: no limit.
	 */
	uint64_t max_bytes;
};

struct gp_recorder_summary {
	size_t size;
	const char *path; /* NULL without a file */
	uint64_t bytes;
	uint64_t samples;	/* kept */
	uint64_t lost;		/* by the kernel, for want of room */
	uint64_t throttled;	/* how often the kernel stopped a sampler for a while */
	uint64_t probe_samples; /* taken in the probes' own code, and left out */
	uint64_t spans, rejected_spans;
	bool gated;
};

/* Makes sure that the file can be written. It replaces the old one only once a run has started. */
GP_API struct gp_error *gp_recorder_new(const struct gp_recorder_options *options,
					struct gp_recorder **out);
/* After its run is closed. */
GP_API void gp_recorder_free(struct gp_recorder *recorder);

/* As gp_run_start(), once for each recorder. gp_run_stop() completes the file. */
GP_API struct gp_error *gp_recorder_start(struct gp_recorder *recorder, const struct gp_spec *spec,
					  const struct gp_run_options *options,
					  struct gp_run **out);
/* As gp_run_describe(), with what would be sampled. */
GP_API struct gp_error *gp_recorder_describe(const struct gp_spec *spec, bool json, char **out);

/* Copies all that is in the file so far to a whole recording at `path`, even if it was unlinked. */
GP_API struct gp_error *gp_recorder_save(struct gp_recorder *recorder, const char *path);

/* So far. It lasts as long as the recorder. */
GP_API const struct gp_recorder_summary *gp_recorder_summary(struct gp_recorder *recorder);
/* What the user must be told, such as a period that was rounded. NULL past the last so far. */
GP_API const char *gp_recorder_notice(const struct gp_recorder *recorder, size_t index);
/* The events and gates that the visitor's samples refer to; NULL without a visitor. */
GP_API const struct gp_recording *gp_recorder_recording(const struct gp_recorder *recorder);

#endif
