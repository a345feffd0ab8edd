/*
 * The kernel's side of a recording: one ring on each CPU, and the perf events that write to it.
 * A tap is one event, opened wherever the target is.
 */
#pragma once

#include "plan/plan.h"
#include "pmu/ring.h"

struct gp_taps;

struct gp_descriptor {
	int fd, cpu;
	pid_t task;
};

struct gp_tap {
	/* Set by the caller. */
	const struct gp_event *event;
	struct perf_event_attr attr; /* how it samples; the encoding is the event's */
	GPtrArray *members;	     /* const struct gp_event: counted in its group; or NULL */
	const struct gp_tap *leader; /* whose group it joins, where the kernel lets it; or NULL */
	int program;		     /* BPF, to run on each overflow; or -1 */
	bool every_task;	     /* it is opened on the CPUs, so it sees strangers too */
	bool traced;		     /* its samples come in a hardware trace */
	bool describes;		     /* its records only describe another tap's samples */
	void *owner;

	GArray *descriptors; /* struct gp_descriptor; none once it is closed */
	GArray *member_fds;
	bool confined; /* to some of the CPUs that its tasks may run on */
	/* Known once it is closed. */
	uint64_t count, lost;
	bool multiplexed;
};

/* What one of the kernel's ids stands for. */
struct gp_tap_stream {
	uint64_t id;
	struct gp_tap *tap;
	const struct gp_event *event; /* the tap's, or one of its members */
};

struct gp_taps_options {
	const char *event_name; /* for errors: the user never asked for the rings' own event */
	size_t ring_bytes;
	bool ring_may_shrink; /* to what this user may lock */
	bool data_maps, switches;
};

/*
 * Opens the rings, which from now on tell of the target's maps, threads and names. `tasks` (pid_t)
 * are its threads, or NULL for the machine. With `on_exec`, they are yet to exec, and count then.
 */
struct gp_error *gp_taps_new(const struct gp_target *target, const GArray *tasks, bool on_exec,
			     const struct gp_taps_options *options, struct gp_taps **out);
void gp_taps_free(struct gp_taps *taps);

/* Makes an epoll instance wake, with no data, when a ring fills. */
struct gp_error *gp_taps_watch(struct gp_taps *taps, int epoll_fd);

/* A closed tap with what every one has in its attr. It lasts as long as `taps`. */
struct gp_tap *gp_taps_add(struct gp_taps *taps, const struct gp_event *event);
/* Opens it, switched off; with `on_exec` until the tasks exec. */
struct gp_error *gp_tap_open(struct gp_taps *taps, struct gp_tap *tap, const GArray *tasks,
			     bool on_exec);
/* Opens it and switches it on, now or with `on_exec`. After an error it is closed. */
struct gp_error *gp_tap_start(struct gp_taps *taps, struct gp_tap *tap, const GArray *tasks,
			      bool on_exec);
void gp_tap_enable(struct gp_tap *tap, bool on);
/* Its samples that are still in the rings can be read afterwards. */
void gp_tap_close(struct gp_tap *tap);

/* A tap on every CPU for what BPF programs write, with `attr`'s fields; NULL for descriptions. */
struct gp_error *gp_taps_open_output(struct gp_taps *taps, const struct perf_event_attr *attr,
				     struct gp_tap **out);
/* The most records that may come with one sample, to describe it. */
unsigned gp_taps_descriptions(const struct gp_taps *taps);

/* How many records the rings have had no room for, but for descriptions. Closes every tap. */
uint64_t gp_taps_lost(struct gp_taps *taps);

/* NULL for a CPU that is not online. */
struct gp_ring *gp_taps_ring(const struct gp_taps *taps, int cpu);
/* NULL for an id that is no tap's. */
const struct gp_tap_stream *gp_taps_stream(const struct gp_taps *taps, uint64_t id);

/* Hands over the records from before `until_ns`, in order of time. */
typedef void gp_record_fn(void *context, const struct perf_event_header *record);
void gp_taps_drain(struct gp_taps *taps, uint64_t until_ns, gp_record_fn *take, void *context);
