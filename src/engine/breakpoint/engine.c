/*
 * A function that cannot be patched gets the processor's execute breakpoints. The kernel samples
 * each hit and gateprof pairs them up, so the target runs none of our code, and no byte of it
 * changes. Switches and software events are sampled too, every one, and counted between the hits.
 */
#include "engine/engine.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/breakpoint/spans.h"
#include "linux/proc.h"
#include "pmu/rings.h"
#include "symbols/objects.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define RING_BYTES (256 << 10)
#define CALIBRATION_HITS 64
#define OVERRUN "breakpoints fired faster than gateprof could read them"
#define EVENTS_OVERRUN "events came faster than gateprof could read them"
#define NOT_EVERYWHERE "a breakpoint could not be set in every thread"

/* What follows the body of a record that is no sample. */
struct trailer {
	uint32_t pid, tid;
	uint64_t time_ns, id;
};

/* What a sample's id stands for: a breakpoint, or else one of the plan's events. */
struct source {
	const struct gp_breakpoint *trap;
	unsigned event;
};

struct trapper {
	struct gp_engine engine;
	struct gp_plan *plan;
	const GArray *traps;
	struct gp_breakpoint_spans *spans;
	bool attached, enabled, stopped;
	uint64_t armed_ns; /* a running target has all its breakpoints from then on */
	int epoll_fd, n_cpus;
	/* Each CPU has one for hits, and from `n_cpus` on another, so that events crowd out no hit.
	 */
	struct gp_rings *rings;
	GArray *fds;
	GHashTable *sources;   /* by id */
	GHashTable *strangers; /* processes that went on to run other code at those addresses */
	pid_t awaited;	       /* its next exec is the one that the breakpoints are for */
	const char *unseen, *uncounted; /* see gp_breakpoint_spans_tally() */
};

static struct gp_error *calibrate(struct trapper *trapper)
{
	g_autoptr(gp_histogram) gaps = gp_histogram_new();
	g_autoptr(gp_ring) ring = NULL;
	int fd = gp_breakpoint_open_decoy();
	struct gp_error *error = fd < 0 ? gp_error_errno(-fd, NULL, "cannot set a breakpoint")
					: gp_ring_map(fd, RING_BYTES / 8, &ring);
	const struct gp_breakpoint_hit *hit;
	uint64_t last_ns = 0;

	for (int i = 0; !error && i < CALIBRATION_HITS; i++)
		gp_breakpoint_decoy();
	if (fd >= 0)
		close(fd);
	GP_TRY(error);
	for (gp_ring_refresh(ring); (hit = (const void *)gp_ring_peek(ring)); gp_ring_pop(ring)) {
		uint64_t gap_ns = hit->time_ns - last_ns;

		gp_histogram_add(gaps, (struct gp_bucket){ gap_ns, 1, gap_ns }, gap_ns, gap_ns);
		last_ns = hit->time_ns;
	}
	if (gaps->count < CALIBRATION_HITS)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "run as root, for the kernel engine",
				    "this machine's execute breakpoints do not fire");
	trapper->spans = gp_breakpoint_spans_new(trapper->plan, gp_histogram_quantile(gaps, 0.5));
	return NULL;
}

static void close_engine(struct gp_engine *engine)
{
	struct trapper *trapper = (struct trapper *)engine;

	gp_rings_free(trapper->rings);
	if (trapper->epoll_fd >= 0)
		close(trapper->epoll_fd);
	g_clear_pointer(&trapper->spans, gp_breakpoint_spans_free);
	for (unsigned i = 0; i < trapper->fds->len; i++)
		close(g_array_index(trapper->fds, int, i));
	g_array_unref(trapper->fds);
	g_hash_table_unref(trapper->sources);
	g_hash_table_unref(trapper->strangers);
	g_free(trapper);
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	struct trapper *trapper = g_new0(struct trapper, 1);
	struct gp_error *error;

	trapper->engine.ops = &gp_breakpoint_engine;
	trapper->plan = plan;
	trapper->traps = gp_breakpoints_of(plan)->list;
	trapper->enabled = !plan->starts_disabled;
	trapper->n_cpus = get_nprocs_conf();
	trapper->rings = gp_rings_new();
	trapper->fds = g_array_new(FALSE, FALSE, sizeof(int));
	trapper->sources = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	trapper->strangers = g_hash_table_new(NULL, NULL);
	trapper->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	error = trapper->epoll_fd < 0 ? gp_error_errno(errno, NULL, "cannot wait for breakpoints")
				      : gp_rings_watch(trapper->rings, trapper->epoll_fd);
	if (!error)
		error = calibrate(trapper);
	if (error)
		close_engine(&trapper->engine);
	else
		*out = &trapper->engine;
	return error;
}

/* Opens the event on every CPU. One that is offline, and a thread that has ended, lose nothing. */
static bool open_everywhere(struct trapper *trapper, struct source source, uint64_t address,
			    pid_t tid, struct perf_event_attr attr)
{
	for (int cpu = 0; cpu < trapper->n_cpus; cpu++) {
		g_autoptr(gp_error) error = NULL;
		uint64_t id;
		int fd;

		if (trapper->fds->len >= GP_BREAKPOINT_DESCRIPTORS)
			return false;
		fd = source.trap ? gp_breakpoint_open(address, tid, cpu, attr)
				 : gp_breakpoint_open_beside(tid, cpu, attr);
		if (fd == -ENODEV || fd == -ESRCH)
			continue;
		if (fd < 0)
			return false;
		g_array_append_val(trapper->fds, fd);
		error = gp_rings_connect(trapper->rings, cpu + (source.trap ? 0 : trapper->n_cpus),
					 fd, RING_BYTES);
		if (error || ioctl(fd, PERF_EVENT_IOC_ID, &id))
			return false;
		g_hash_table_insert(trapper->sources, GSIZE_TO_POINTER(id),
				    g_memdup2(&source, sizeof(source)));
	}
	return true;
}

/*
 * Gives a thread, and all that it starts, the breakpoints of an object that lies at `bias`. With a
 * NULL object: of the program that it is about to exec.
 */
static void arm(struct trapper *trapper, pid_t tid, const struct gp_object *object, uint64_t bias)
{
	struct perf_event_attr attr = { .inherit = 1, .task = 1, .remove_on_exec = object != NULL };

	if (!object) {
		attr.disabled = attr.enable_on_exec = attr.comm = attr.comm_exec = 1;
		trapper->awaited = tid;
	}
	GP_EACH(const struct gp_breakpoint, trap, trapper->traps) {
		if ((object && trap->object != object) || !trap->first_there)
			continue;
		attr.sample_stack_user = trap->site->role == GP_SITE_ENTER && !trap->leaf
						 ? GP_BREAKPOINT_STACK_BYTES
						 : 0;
		if (!open_everywhere(trapper, (struct source){ trap }, bias + trap->site->address,
				     tid, attr))
			trapper->unseen = NOT_EVERYWHERE;
		attr.task = attr.comm = attr.comm_exec = 0;
	}
}

/* Samples the plan's events in a thread and all that it starts, whichever programs they run. */
static void count_events(struct trapper *trapper, pid_t tid)
{
	const struct perf_event_attr switches = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.context_switch = 1,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
	bool has_switches = false;

	for (unsigned i = 1; i < trapper->plan->events->len; i++) {
		const struct gp_event *event = trapper->plan->events->pdata[i];
		bool occurs = event->kind == GP_EVENT_SOFTWARE;

		if (event->missing || !gp_breakpoints_can_count(event) || (!occurs && has_switches))
			continue;
		has_switches |= !occurs;
		if (!open_everywhere(trapper, (struct source){ .event = i }, 0, tid,
				     occurs ? gp_event_part(event, 0)->attr : switches))
			trapper->uncounted = "the event could not be opened in every thread";
	}
}

static void take_sample(struct trapper *trapper, const struct gp_breakpoint_hit *hit)
{
	const struct source *source =
		g_hash_table_lookup(trapper->sources, GSIZE_TO_POINTER(hit->id));

	if (!source || g_hash_table_contains(trapper->strangers, GUINT_TO_POINTER(hit->pid)))
		return;
	if (!source->trap)
		gp_breakpoint_spans_count(trapper->spans, hit->tid, source->event);
	else if (hit->header.size >= sizeof(*hit) && hit->time_ns >= trapper->armed_ns)
		gp_breakpoint_spans_hit(trapper->spans, source->trap, hit, trapper->enabled);
}

static const struct trailer *trailer_of(const struct perf_event_header *header)
{
	return (const struct trailer *)((const char *)header + header->size) - 1;
}

static void report_loss(struct trapper *trapper, unsigned ring)
{
	if (ring < (unsigned)trapper->n_cpus)
		trapper->unseen = OVERRUN;
	else
		trapper->uncounted = EVENTS_OVERRUN;
}

static void take_record(void *context, unsigned ring, const struct perf_event_header *header)
{
	struct trapper *trapper = context;
	/* pid and tid; in a fork or an exit, each is followed by the parent's. */
	const uint32_t *ids = (const uint32_t *)(header + 1);

	/* This goes by how the ring stood as the reading began. */
	if (header->type == PERF_RECORD_LOST || gp_ring_full(gp_rings_get(trapper->rings, ring)))
		report_loss(trapper, ring);
	if (header->type == PERF_RECORD_SAMPLE) {
		take_sample(trapper, (const struct gp_breakpoint_hit *)header);
	} else if (header->type == PERF_RECORD_SWITCH) {
		gp_breakpoint_spans_switch(trapper->spans, trailer_of(header)->tid,
					   trailer_of(header)->time_ns,
					   header->misc & PERF_RECORD_MISC_SWITCH_OUT);
	} else if (header->type == PERF_RECORD_EXIT) {
		gp_breakpoint_spans_end(trapper->spans, ids[2]);
	} else if (header->type == PERF_RECORD_FORK) {
		if (g_hash_table_contains(trapper->strangers, GUINT_TO_POINTER(ids[1])))
			g_hash_table_add(trapper->strangers, GUINT_TO_POINTER(ids[0]));
	} else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
		if ((pid_t)ids[0] != trapper->awaited) {
			g_hash_table_add(trapper->strangers, GUINT_TO_POINTER(ids[0]));
			trapper->unseen = "breakpoints do not follow a static program through exec";
		}
		trapper->awaited = 0;
	}
}

static uint64_t time_of(const struct perf_event_header *header)
{
	if (header->type == PERF_RECORD_SAMPLE)
		return ((const struct gp_breakpoint_hit *)header)->time_ns;
	return trailer_of(header)->time_ns;
}

/* A thread moves between CPUs, so the rings are merged, up to a time that all have reached. */
static struct gp_error *service(struct gp_engine *engine)
{
	struct trapper *trapper = (struct trapper *)engine;
	struct gp_ring_reader reader = { take_record, trapper, time_of, gp_now_ns() };
	struct epoll_event edges[64];

	epoll_wait(trapper->epoll_fd, edges, G_N_ELEMENTS(edges), 0);
	if (!trapper->stopped)
		gp_rings_drain(trapper->rings, &reader);
	return NULL;
}

static void describe(struct gp_plan *plan, GString *out)
{
	g_string_append(out, gp_breakpoints_of(plan)->lines->str);
}

/* Where a process has the object of a trap; false if it has not. */
static bool find_bias(const GArray *mappings, const struct gp_breakpoint *trap, uint64_t *bias)
{
	GP_EACH(const struct gp_mapping, mapping, mappings) {
		uint64_t offset = trap->site->file_offset - mapping->file_offset;

		*bias = mapping->start + offset - trap->site->address;
		if (mapping->object == trap->object && offset < mapping->end - mapping->start)
			return true;
	}
	return false;
}

static void arm_running(struct trapper *trapper, pid_t tid, const GArray *mappings)
{
	g_autoptr(GHashTable) armed = g_hash_table_new(NULL, NULL);
	uint64_t bias;

	count_events(trapper, tid);
	GP_EACH(const struct gp_breakpoint, trap, trapper->traps)
		if (find_bias(mappings, trap, &bias) && g_hash_table_add(armed, trap->object))
			arm(trapper, tid, trap->object, bias);
}

static void attach_to(struct trapper *trapper, pid_t id, bool all_threads)
{
	g_autoptr(GArray) mappings = GP_ARRAY_OF(struct gp_mapping);
	g_autoptr(gp_error) ended = gp_objects_mapped(trapper->plan->objects, id, mappings);
	g_autoptr(GArray) before = all_threads ? gp_proc_threads(id) : GP_ARRAY_OF(pid_t);
	g_autoptr(GArray) after = NULL;

	if (!all_threads)
		g_array_append_val(before, id);
	GP_EACH(pid_t, tid, before)
		arm_running(trapper, *tid, mappings);
	/* /proc lists threads as they were started. A new one may have had too little to inherit.
	 */
	after = all_threads ? gp_proc_threads(id) : NULL;
	if (!ended && after && after->len && before->len &&
	    g_array_index(after, pid_t, after->len - 1) !=
		    g_array_index(before, pid_t, before->len - 1))
		trapper->unseen = NOT_EVERYWHERE;
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct trapper *trapper = (struct trapper *)engine;

	if (child)
		count_events(trapper, child);
	if (child && gp_breakpoints_of(trapper->plan)->alone)
		arm(trapper, child, NULL, 0);
	GP_EACH(pid_t, pid, trapper->plan->target.pids)
		attach_to(trapper, *pid, true);
	GP_EACH(pid_t, tid, trapper->plan->target.tids)
		attach_to(trapper, *tid, false);
	trapper->armed_ns = gp_now_ns();
	trapper->attached = true;
	return NULL;
}

/* Threads inherit breakpoints only as they start. */
static void object_loaded(struct gp_engine *engine, const struct gp_loaded_object *loaded)
{
	struct trapper *trapper = (struct trapper *)engine;

	if (loaded->at_start)
		arm(trapper, loaded->tid, loaded->object, loaded->bias);
	GP_EACH(const struct gp_breakpoint, trap, trapper->traps)
		if (!loaded->at_start && trapper->attached && trap->object == loaded->object)
			trapper->unseen = "a library was loaded too late for breakpoints";
}

static int ready_fd(struct gp_engine *engine)
{
	return ((struct trapper *)engine)->epoll_fd;
}

static void enable(struct gp_engine *engine, bool on)
{
	service(engine);
	((struct trapper *)engine)->enabled = on;
}

static void stop(struct gp_engine *engine)
{
	struct trapper *trapper = (struct trapper *)engine;

	gp_breakpoint_spans_end(trapper->spans, 0);
	GP_EACH(int, fd, trapper->fds)
		ioctl(*fd, PERF_EVENT_IOC_DISABLE, 0);
	trapper->stopped = true;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	struct trapper *trapper = (struct trapper *)engine;

	service(engine);
	gp_breakpoint_spans_tally(trapper->spans, trapper->unseen, trapper->uncounted, tally);
}

/* It has no check(): gp_breakpoints_place() decides what it takes. */
const struct gp_engine_ops gp_breakpoint_engine = {
	.name = "inline", /* to a user, it is part of the engine that needs no privilege */
	.describe = describe,
	.open = open_engine,
	.attach = attach,
	.object_loaded = object_loaded,
	.fd = ready_fd,
	.service = service,
	.enable = enable,
	.snapshot = snapshot,
	.stop = stop,
	.close = close_engine,
};
