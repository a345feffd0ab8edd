#include "record/taps.h"

#include "pmu/rings.h"
#include "pmu/room.h"
#include "pmu/topology.h"
#include "record/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define LATEST_WAKEUP (4u << 20)
#define SMALLEST_RING (64u << 10)
/* Of a CPU outside -C, which only tells of maps and threads. */
#define UNSAMPLED_RING (256u << 10)

struct gp_taps {
	const struct gp_target *target;
	int cgroup_fd;
	GArray *cpus; /* int: all that are online */
	struct gp_rings *rings;
	GPtrArray *all;	     /* struct gp_tap */
	GHashTable *streams; /* by id */
	struct gp_event *dummy, *output;
	unsigned descriptions;
	struct gp_tap *tracker;
	size_t ring_bytes;
};

static void tap_free(void *data)
{
	struct gp_tap *tap = data;

	gp_tap_close(tap);
	g_array_unref(tap->descriptors);
	g_array_unref(tap->member_fds);
	g_clear_pointer(&tap->members, g_ptr_array_unref);
	g_free(tap);
}

struct gp_tap *gp_taps_add(struct gp_taps *taps, const struct gp_event *event)
{
	struct gp_tap *tap = g_new0(struct gp_tap, 1);

	tap->event = event;
	tap->attr.sample_type = GP_COMMON_FIELDS;
	tap->attr.sample_id_all = 1;
	tap->attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING |
				PERF_FORMAT_ID | PERF_FORMAT_LOST;
	tap->attr.inherit = taps->target->inherit;
	tap->attr.use_clockid = 1;
	tap->attr.clockid = CLOCK_MONOTONIC;
	tap->program = -1;
	tap->descriptors = g_array_new(false, false, sizeof(struct gp_descriptor));
	tap->member_fds = g_array_new(false, false, sizeof(int));
	g_ptr_array_add(taps->all, tap);
	return tap;
}

/* The kernel's attr: how the tap samples, and what the event's part counts. */
static struct perf_event_attr combine(const struct perf_event_attr *use,
				      const struct perf_event_attr *encoding)
{
	struct perf_event_attr attr = *use;

	attr.size = sizeof(attr);
	attr.type = encoding->type;
	attr.config = encoding->config;
	attr.config1 = encoding->config1;
	attr.config2 = encoding->config2;
	attr.bp_type = encoding->bp_type;
	attr.precise_ip = encoding->precise_ip;
	attr.pinned |= encoding->pinned;
	attr.exclusive = encoding->exclusive;
	attr.exclude_user = encoding->exclude_user;
	attr.exclude_kernel = encoding->exclude_kernel;
	attr.exclude_hv = encoding->exclude_hv;
	attr.exclude_idle |= encoding->exclude_idle;
	attr.exclude_host = encoding->exclude_host;
	attr.exclude_guest = encoding->exclude_guest;
	return attr;
}

/* Where one descriptor is opened. */
struct spot {
	pid_t task; /* or -1, or a cgroup's descriptor */
	unsigned long flags;
	int cpu;
};

static struct gp_error *open_stream(struct gp_taps *taps, struct gp_tap *tap,
				    const struct gp_event *event,
				    const struct perf_event_attr *attr, const struct spot *spot,
				    int group_fd, int *fd)
{
	struct gp_tap_stream stream = { .tap = tap, .event = event };

	GP_TRY(gp_event_open(event, attr, spot->task, spot->cpu, group_fd, spot->flags, fd));
	ioctl(*fd, PERF_EVENT_IOC_ID, &stream.id);
	g_hash_table_add(taps->streams, g_memdup2(&stream, sizeof(stream)));
	return NULL;
}

static struct gp_error *open_members(struct gp_taps *taps, struct gp_tap *tap,
				     const struct perf_event_attr *leader, const struct spot *spot,
				     int leader_fd)
{
	const struct perf_event_attr use = { .inherit = leader->inherit,
					     .use_clockid = 1,
					     .clockid = CLOCK_MONOTONIC };

	for (unsigned i = 0; tap->members && i < tap->members->len; i++) {
		const struct gp_event *event = tap->members->pdata[i];
		const struct gp_event_part *part = gp_event_part_on(event, spot->cpu);
		int fd;

		if (!part)
			continue;

		struct perf_event_attr attr = combine(&use, &part->attr);

		attr.pinned = attr.exclusive = 0;
		GP_TRY(open_stream(taps, tap, event, &attr, spot, leader_fd, &fd));
		g_array_append_val(tap->member_fds, fd);
	}
	return NULL;
}

static int leader_fd_at(const struct gp_tap *leader, const struct spot *spot)
{
	for (unsigned i = leader ? leader->descriptors->len : 0; i--;) {
		const struct gp_descriptor *descriptor =
			&g_array_index(leader->descriptors, struct gp_descriptor, i);

		if (descriptor->task == spot->task && descriptor->cpu == spot->cpu)
			return descriptor->fd;
	}
	return -1;
}

static size_t ring_bytes_on(const struct gp_taps *taps, int cpu)
{
	if (gp_cpus_have(taps->target->cpus, cpu))
		return taps->ring_bytes;
	return MIN(taps->ring_bytes, UNSAMPLED_RING);
}

static struct gp_error *connect_ring(struct gp_taps *taps, const struct gp_tap *tap, int cpu,
				     int fd)
{
	GP_TRY(gp_rings_connect(taps->rings, cpu, fd, ring_bytes_on(taps, cpu)));
	if (tap->program >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, tap->program))
		return gp_error_errno(errno, NULL, "cannot filter the samples of %s",
				      tap->event->name);
	return tap->traced ? gp_ring_map_trace(gp_taps_ring(taps, cpu), fd, taps->ring_bytes / 2)
			   : NULL;
}

static struct gp_error *open_at(struct gp_taps *taps, struct gp_tap *tap, const struct spot *spot,
				bool on_exec)
{
	const struct gp_event_part *part = gp_event_part_on(tap->event, spot->cpu);
	struct gp_descriptor descriptor = { -1, spot->cpu, spot->task };
	int group_fd = leader_fd_at(tap->leader, spot);

	if (!part)
		return NULL;

	struct perf_event_attr attr = combine(&tap->attr, &part->attr);

	attr.disabled = 1;
	attr.inherit &= spot->task >= 0 && !spot->flags;
	attr.enable_on_exec = on_exec;
	/* Early, since unwinding a full ring takes a while. */
	if (attr.watermark)
		attr.wakeup_watermark = MIN(ring_bytes_on(taps, spot->cpu) / 4, LATEST_WAKEUP);
	if (group_fd >= 0 && !attr.pinned)
		gp_error_free(
			open_stream(taps, tap, tap->event, &attr, spot, group_fd, &descriptor.fd));
	if (descriptor.fd < 0)
		GP_TRY(open_stream(taps, tap, tap->event, &attr, spot, -1, &descriptor.fd));
	g_array_append_val(tap->descriptors, descriptor);
	GP_TRY(connect_ring(taps, tap, spot->cpu, descriptor.fd));
	return open_members(taps, tap, &attr, spot, descriptor.fd);
}

static struct gp_error *open_on_cpus(struct gp_taps *taps, struct gp_tap *tap, struct spot spot,
				     bool on_exec)
{
	for (unsigned i = 0; i < taps->cpus->len; i++) {
		spot.cpu = g_array_index(taps->cpus, int, i);
		if (tap == taps->tracker || gp_cpus_have(taps->target->cpus, spot.cpu))
			GP_TRY(open_at(taps, tap, &spot, on_exec));
	}
	return NULL;
}

/* A thread that has ended, or is ending, takes no event. */
static bool has_ended(pid_t task)
{
	struct perf_event_attr attr = { .size = sizeof(attr),
					.type = PERF_TYPE_SOFTWARE,
					.config = PERF_COUNT_SW_DUMMY,
					.exclude_kernel = 1 };
	int fd = gp_perf_open(&attr, task, -1, -1, 0);

	if (fd >= 0)
		close(fd);
	return fd == -ESRCH;
}

struct gp_error *gp_tap_open(struct gp_taps *taps, struct gp_tap *tap, const GArray *tasks,
			     bool on_exec)
{
	if (tap->every_task)
		return open_on_cpus(taps, tap, (struct spot){ -1 }, false);
	if (taps->cgroup_fd >= 0 && tap != taps->tracker)
		return open_on_cpus(taps, tap,
				    (struct spot){ taps->cgroup_fd, PERF_FLAG_PID_CGROUP }, false);
	if (!tasks)
		return open_on_cpus(taps, tap, (struct spot){ -1 }, false);
	tap->confined = taps->target->cpus->len < taps->cpus->len;
	for (unsigned i = 0; i < tasks->len; i++) {
		struct spot spot = { g_array_index(tasks, pid_t, i) };
		g_autoptr(gp_error) error = open_on_cpus(taps, tap, spot, on_exec);

		if (error && !has_ended(spot.task))
			return g_steal_pointer(&error);
	}
	return NULL;
}

struct gp_error *gp_tap_start(struct gp_taps *taps, struct gp_tap *tap, const GArray *tasks,
			      bool on_exec)
{
	struct gp_error *error = gp_tap_open(taps, tap, tasks, on_exec);

	if (error)
		gp_tap_close(tap);
	else if (!on_exec)
		gp_tap_enable(tap, true);
	return error;
}

void gp_tap_enable(struct gp_tap *tap, bool on)
{
	for (unsigned i = 0; i < tap->descriptors->len; i++)
		ioctl(g_array_index(tap->descriptors, struct gp_descriptor, i).fd,
		      on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static void add_totals(struct gp_tap *tap, int fd, bool whole_cpu, uint64_t *enabled_ns,
		       uint64_t *running_ns)
{
	uint64_t words[3 + 3 * GP_MAX_EVENTS];
	bool group = tap->attr.read_format & PERF_FORMAT_GROUP;

	/* Alone: value, enabled, running, id, lost. A group: n, enabled, running, value, id, lost.
	 */
	if (read(fd, words, sizeof(words)) < (ssize_t)(5 * sizeof(*words)))
		return;
	tap->count += words[group ? 3 : 0];
	/* A task's event is enabled, and not running, whenever the task is on another CPU. */
	*enabled_ns = whole_cpu ? *enabled_ns + words[1] : MAX(*enabled_ns, words[1]);
	*running_ns += words[2];
	tap->lost += words[group ? 5 : 4];
}

void gp_tap_close(struct gp_tap *tap)
{
	uint64_t enabled_ns = 0, running_ns = 0;

	for (unsigned i = 0; i < tap->member_fds->len; i++)
		close(g_array_index(tap->member_fds, int, i));
	for (unsigned i = 0; i < tap->descriptors->len; i++) {
		const struct gp_descriptor *descriptor =
			&g_array_index(tap->descriptors, struct gp_descriptor, i);

		add_totals(tap, descriptor->fd, descriptor->task < 0, &enabled_ns, &running_ns);
		close(descriptor->fd);
	}
	if (tap->event->kind == GP_EVENT_CORE && !tap->confined &&
	    gp_event_covers_all_cpus(tap->event))
		tap->multiplexed |= running_ns < enabled_ns - enabled_ns / 100;
	g_array_set_size(tap->member_fds, 0);
	g_array_set_size(tap->descriptors, 0);
}

static void close_rings(struct gp_taps *taps)
{
	g_clear_pointer(&taps->rings, gp_rings_free);
	if (taps->tracker)
		gp_tap_close(taps->tracker);
}

static struct gp_error *open_tracker(struct gp_taps *taps, const GArray *tasks, bool on_exec,
				     const struct gp_taps_options *options)
{
	GP_TRY(gp_event_from_text("dummy:u", &taps->dummy));
	g_free(taps->dummy->name);
	taps->dummy->name = g_strdup(options->event_name);
	taps->tracker = gp_taps_add(taps, taps->dummy);

	struct perf_event_attr *attr = &taps->tracker->attr;

	attr->mmap = attr->mmap2 = attr->build_id = attr->comm = attr->comm_exec = attr->task = 1;
	attr->watermark = 1;
	attr->mmap_data = options->data_maps;
	attr->context_switch = options->switches;
	for (taps->ring_bytes = options->ring_bytes;; taps->ring_bytes /= 2) {
		struct gp_error *error = gp_tap_open(taps, taps->tracker, tasks, on_exec);

		if (!error)
			break;
		if (gp_error_code(error) != GP_ERROR_LIMIT || !options->ring_may_shrink ||
		    taps->ring_bytes <= SMALLEST_RING)
			return error;
		gp_error_free(error);
		close_rings(taps);
		taps->rings = gp_rings_new();
	}
	for (unsigned i = 0; i < taps->cpus->len; i++)
		if (!gp_taps_ring(taps, g_array_index(taps->cpus, int, i)))
			return gp_error_new(GP_ERROR_NOT_FOUND, NULL,
					    "the target has already ended");
	if (!on_exec)
		gp_tap_enable(taps->tracker, true);
	return NULL;
}

struct gp_error *gp_taps_new(const struct gp_target *target, const GArray *tasks, bool on_exec,
			     const struct gp_taps_options *options, struct gp_taps **out)
{
	struct gp_taps *taps = g_new0(struct gp_taps, 1);
	struct gp_error *error;

	taps->target = target;
	taps->cpus = gp_cpus_online();
	taps->rings = gp_rings_new();
	taps->all = g_ptr_array_new_with_free_func(tap_free);
	taps->streams = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	taps->cgroup_fd = target->cgroup ? open(target->cgroup, O_RDONLY | O_CLOEXEC) : -1;
	if (target->cgroup && taps->cgroup_fd < 0)
		error = gp_error_errno(errno, NULL, "cannot open the cgroup %s", target->cgroup);
	else
		error = open_tracker(taps, tasks, on_exec, options);
	if (error)
		gp_taps_free(taps);
	else
		*out = taps;
	return error;
}

void gp_taps_free(struct gp_taps *taps)
{
	if (!taps)
		return;
	close_rings(taps);
	g_ptr_array_unref(taps->all);
	g_hash_table_unref(taps->streams);
	g_array_unref(taps->cpus);
	g_clear_pointer(&taps->dummy, gp_event_free);
	g_clear_pointer(&taps->output, gp_event_free);
	if (taps->cgroup_fd >= 0)
		close(taps->cgroup_fd);
	g_free(taps);
}

struct gp_error *gp_taps_open_output(struct gp_taps *taps, const struct perf_event_attr *attr,
				     struct gp_tap **out)
{
	if (!taps->output)
		GP_TRY(gp_event_from_text("bpf-output", &taps->output));

	struct gp_tap *tap = *out = gp_taps_add(taps, taps->output);

	if (attr)
		tap->attr = *attr;
	tap->attr.freq = 0;
	tap->attr.sample_period = 1;
	tap->attr.sample_type = (tap->attr.sample_type | PERF_SAMPLE_RAW) & ~PERF_SAMPLE_PERIOD;
	tap->every_task = true;
	tap->describes = !attr;
	taps->descriptions += tap->describes;
	GP_TRY(gp_tap_open(taps, tap, NULL, false));
	gp_tap_enable(tap, true);
	return NULL;
}

unsigned gp_taps_descriptions(const struct gp_taps *taps)
{
	return taps->descriptions;
}

struct gp_error *gp_taps_watch(struct gp_taps *taps, int epoll_fd)
{
	return gp_rings_watch(taps->rings, epoll_fd);
}

uint64_t gp_taps_lost(struct gp_taps *taps)
{
	uint64_t lost = 0;

	for (unsigned i = 0; i < taps->all->len; i++) {
		struct gp_tap *tap = taps->all->pdata[i];

		gp_tap_close(tap);
		lost += tap->describes ? 0 : tap->lost;
	}
	return lost;
}

struct gp_ring *gp_taps_ring(const struct gp_taps *taps, int cpu)
{
	return gp_rings_get(taps->rings, cpu);
}

const struct gp_tap_stream *gp_taps_stream(const struct gp_taps *taps, uint64_t id)
{
	return g_hash_table_lookup(taps->streams, &id);
}

static uint64_t time_of(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_SAMPLE ? ((const struct gp_sample_head *)record)->time
						  : gp_trailer_of(record)->time;
}

struct receiver {
	gp_record_fn *take;
	void *context;
};

static void deliver(void *context, unsigned cpu, const struct perf_event_header *record)
{
	const struct receiver *receiver = context;

	receiver->take(receiver->context, record);
}

void gp_taps_drain(struct gp_taps *taps, uint64_t until_ns, gp_record_fn *take, void *context)
{
	struct receiver receiver = { take, context };

	gp_rings_drain(taps->rings,
		       &(struct gp_ring_reader){ deliver, &receiver, time_of, until_ns });
}
