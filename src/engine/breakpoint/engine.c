/*
 * The last resort, for a user without privilege: a function that cannot be patched gets the
 * processor's execute breakpoints. The kernel samples each hit and gateprof pairs them up, so the
 * target runs none of our code. That gives spans and their durations, and no other event.
 */
#include "engine/engine.h"
#include "base/bucket.h"
#include "base/clock.h"
#include "engine/breakpoint/places.h"
#include "gate/frame.h"
#include "pmu/rings.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define RING_BYTES (256 << 10)
#define MOST_DESCRIPTORS 4096
#define CALIBRATION_HITS 64
/* Copied at an entry that may be recursive, to see whether the open call is still on the stack. */
#define STACK_BYTES 512
#define OVERRUN "breakpoints fired faster than gateprof could read them"

struct hit {
	struct perf_event_header header;
	uint64_t id;
	uint32_t pid, tid;
	uint64_t time_ns, abi, sp;
	uint64_t
		stack[]; /* if it was asked for: its size, its words, and how much of it was read */
};

/* What follows the body of every other record. */
struct trailer {
	uint32_t pid, tid;
	uint64_t time_ns, id;
};

struct thread {
	uint64_t hits;
	struct open_span {
		uint64_t frame, time_ns, hits; /* a frame of 0: closed */
		uint64_t return_address;       /* or 0 */
		bool counts;
		bool hides_calls; /* deeper ones, taken for recursion without proof */
	} spans[];		  /* by the first trap of each gate */
};

struct trapper {
	struct gp_engine engine;
	struct gp_plan *plan;
	const GArray *traps;
	struct gp_tally *tally;
	bool enabled, stopped;
	uint64_t hits;
	int epoll_fd, n_cpus;
	struct gp_rings *rings;
	GArray *fds;
	GHashTable *events;    /* an event's id -> the first trap at its address */
	GHashTable *threads;   /* tid -> struct thread */
	GHashTable *strangers; /* processes that went on to run other code at those addresses */
	pid_t awaited;	       /* its next exec is the one that the breakpoints are for */
	uint64_t cost_ns;      /* of one hit */
	const char *reason;    /* why some spans may have gone unseen; or NULL */
};

static const struct gp_breakpoint *trap_at(const GArray *traps, unsigned index)
{
	return &g_array_index(traps, struct gp_breakpoint, index);
}

static bool same_place(const struct gp_breakpoint *a, const struct gp_breakpoint *b)
{
	return a->object == b->object && a->site->address == b->site->address;
}

static struct gp_error *calibrate(struct trapper *trapper)
{
	g_autoptr(gp_histogram) gaps = gp_histogram_new();
	g_autoptr(gp_ring) ring = NULL;
	int fd = gp_breakpoint_open_decoy();
	struct gp_error *error = fd < 0 ? gp_error_errno(-fd, NULL, "cannot set a breakpoint")
					: gp_ring_map(fd, RING_BYTES / 8, &ring);
	const struct hit *hit;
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
	trapper->cost_ns = gp_histogram_quantile(gaps, 0.5);
	return NULL;
}

static void close_engine(struct gp_engine *engine)
{
	struct trapper *trapper = (struct trapper *)engine;

	gp_rings_free(trapper->rings);
	if (trapper->epoll_fd >= 0)
		close(trapper->epoll_fd);
	gp_tally_free(trapper->tally);
	for (unsigned i = 0; i < trapper->fds->len; i++)
		close(g_array_index(trapper->fds, int, i));
	g_array_unref(trapper->fds);
	g_hash_table_unref(trapper->events);
	g_hash_table_unref(trapper->threads);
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
	trapper->tally = gp_tally_new();
	trapper->enabled = !plan->starts_disabled;
	trapper->n_cpus = get_nprocs_conf();
	trapper->rings = gp_rings_new();
	trapper->fds = g_array_new(FALSE, FALSE, sizeof(int));
	trapper->events = g_hash_table_new(NULL, NULL);
	trapper->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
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

static bool connect_event(struct trapper *trapper, int fd, int cpu,
			  const struct gp_breakpoint *trap)
{
	g_autoptr(gp_error) error = gp_rings_connect(trapper->rings, cpu, fd, RING_BYTES);
	uint64_t id;

	g_array_append_val(trapper->fds, fd);
	if (error || ioctl(fd, PERF_EVENT_IOC_ID, &id))
		return false;
	g_hash_table_insert(trapper->events, GSIZE_TO_POINTER(id), (void *)trap);
	return true;
}

/*
 * Sets the breakpoints of an object that lies at `bias`, in a process that has one thread so far.
 * With a NULL object: of the program that the process is about to exec.
 */
static void arm(struct trapper *trapper, pid_t pid, const struct gp_object *object, uint64_t bias)
{
	struct perf_event_attr attr = { .inherit = 1, .task = 1, .remove_on_exec = object != NULL };

	if (!object) {
		attr.disabled = attr.enable_on_exec = attr.comm = attr.comm_exec = 1;
		trapper->awaited = pid;
	}
	for (unsigned i = 0; i < trapper->traps->len; i++) {
		const struct gp_breakpoint *trap = trap_at(trapper->traps, i);

		if ((object && trap->object != object) || !trap->first_there)
			continue;
		attr.sample_stack_user =
			trap->site->role == GP_SITE_ENTER && !trap->leaf ? STACK_BYTES : 0;
		for (int cpu = 0; cpu < trapper->n_cpus; cpu++) {
			int fd = trapper->fds->len < MOST_DESCRIPTORS
					 ? gp_breakpoint_open(bias + trap->site->address, pid, cpu,
							      attr)
					 : -EMFILE;

			if (fd != -ENODEV && (fd < 0 || !connect_event(trapper, fd, cpu, trap)))
				trapper->reason = "a breakpoint could not be set in every process";
		}
		attr.task = attr.comm = attr.comm_exec = 0;
	}
}

static struct open_span *span_of(const struct trapper *trapper, struct thread *thread,
				 unsigned gate)
{
	unsigned first = 0;

	while (trap_at(trapper->traps, first)->gate != gate)
		first++;
	return &thread->spans[first];
}

static void cut(struct trapper *trapper, struct open_span *span, unsigned gate)
{
	gp_tally_row(trapper->tally, gate, NULL)->unclosed += span->frame && span->counts;
	if (span->frame && span->hides_calls)
		trapper->reason = "calls beneath an unclosed span were taken for its recursion";
	span->frame = 0;
}

static void add_span(struct trapper *trapper, unsigned gate, uint64_t raw_ns, uint64_t hits)
{
	struct gp_tally_row *row = gp_tally_row(trapper->tally, gate, NULL);
	struct gp_tally_count *count = &row->counts[0];
	uint64_t net_ns = raw_ns - MIN(raw_ns, hits * trapper->cost_ns);
	struct gp_bucket bucket = { gp_bucket_floor(net_ns, GP_EXACT_TIMES), 1, net_ns };

	row->spans++;
	row->cost[0] = hits ? (double)trapper->cost_ns : row->cost[0];
	count->counted = true;
	count->raw += raw_ns;
	count->total += net_ns;
	if (!count->per_span)
		count->per_span = gp_histogram_new();
	gp_histogram_add(count->per_span, bucket, net_ns, net_ns);
}

/* The word at `address` of the thread's stack; 0 if the hit has no copy of it. */
static uint64_t stack_word(const struct hit *hit, uint64_t address)
{
	uint64_t offset = address - hit->sp, word = 0;

	if (hit->header.size >= sizeof(*hit) + STACK_BYTES + 2 * sizeof(word) &&
	    offset <= STACK_BYTES - sizeof(word) &&
	    offset + sizeof(word) <= hit->stack[1 + STACK_BYTES / sizeof(word)])
		memcpy(&word, (const char *)&hit->stack[1] + offset, sizeof(word));
	return word;
}

/* Whether a hit in the function of an open span is part of that span. */
static bool continues(struct open_span *span, const struct gp_site *site, const struct hit *hit)
{
	bool enters = site->role == GP_SITE_ENTER;
	enum gp_reentry reentry = gp_judge_reentry((struct gp_signal_stack){ 0 }, span->frame,
						   hit->sp, !enters || site->rejoined);
	uint64_t on_stack = stack_word(hit, span->frame);

	if (reentry != GP_REENTRY_RECURSION || !enters)
		return reentry != GP_REENTRY_NEW_CALL;
	span->hides_calls |= !on_stack;
	return !on_stack || on_stack == span->return_address;
}

static void fire(struct trapper *trapper, struct thread *thread, const struct gp_breakpoint *trap,
		 const struct hit *hit)
{
	struct open_span *span = span_of(trapper, thread, trap->gate);
	bool enters = trap->site->role == GP_SITE_ENTER;

	if (span->frame && !continues(span, trap->site, hit))
		cut(trapper, span, trap->gate);
	if (enters && !span->frame) {
		*span = (struct open_span){ hit->sp, hit->time_ns, thread->hits,
					    stack_word(hit, hit->sp), trapper->enabled };
	} else if (!enters && hit->sp == span->frame) {
		if (span->counts)
			add_span(trapper, trap->gate, hit->time_ns - span->time_ns,
				 thread->hits - span->hits);
		span->frame = 0;
	}
}

static void take_hit(struct trapper *trapper, const struct hit *hit)
{
	const struct gp_breakpoint *place =
		g_hash_table_lookup(trapper->events, GSIZE_TO_POINTER(hit->id));
	struct thread *thread = g_hash_table_lookup(trapper->threads, GUINT_TO_POINTER(hit->tid));

	if (!place || hit->header.size < sizeof(*hit) ||
	    g_hash_table_contains(trapper->strangers, GUINT_TO_POINTER(hit->pid)))
		return;
	if (!thread) {
		thread =
			g_malloc0(sizeof(*thread) + trapper->traps->len * sizeof(thread->spans[0]));
		g_hash_table_insert(trapper->threads, GUINT_TO_POINTER(hit->tid), thread);
	}
	thread->hits++;
	trapper->hits++;
	for (unsigned i = 0; i < trapper->traps->len; i++)
		if (same_place(trap_at(trapper->traps, i), place))
			fire(trapper, thread, trap_at(trapper->traps, i), hit);
}

static gboolean end_thread(void *tid, void *state, void *context)
{
	struct trapper *trapper = context;
	struct thread *thread = state;

	for (unsigned i = 0; thread && i < trapper->traps->len; i++)
		cut(trapper, &thread->spans[i], trap_at(trapper->traps, i)->gate);
	return TRUE;
}

static void take_record(void *context, unsigned cpu, const struct perf_event_header *header)
{
	struct trapper *trapper = context;
	/* pid and tid; in a fork or an exit, each is followed by the parent's. */
	const uint32_t *ids = (const uint32_t *)(header + 1);

	if (header->type == PERF_RECORD_SAMPLE) {
		take_hit(trapper, (const struct hit *)header);
	} else if (header->type == PERF_RECORD_LOST) {
		trapper->reason = OVERRUN;
	} else if (header->type == PERF_RECORD_EXIT) {
		end_thread(NULL, g_hash_table_lookup(trapper->threads, GUINT_TO_POINTER(ids[2])),
			   trapper);
		g_hash_table_remove(trapper->threads, GUINT_TO_POINTER(ids[2]));
	} else if (header->type == PERF_RECORD_FORK) {
		if (g_hash_table_contains(trapper->strangers, GUINT_TO_POINTER(ids[1])))
			g_hash_table_add(trapper->strangers, GUINT_TO_POINTER(ids[0]));
	} else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
		if ((pid_t)ids[0] != trapper->awaited) {
			g_hash_table_add(trapper->strangers, GUINT_TO_POINTER(ids[0]));
			trapper->reason = "breakpoints do not follow a static program through exec";
		}
		trapper->awaited = 0;
	}
}

static uint64_t time_of(const struct perf_event_header *header)
{
	if (header->type == PERF_RECORD_SAMPLE)
		return ((const struct hit *)header)->time_ns;
	return ((const struct trailer *)((const char *)header + header->size) - 1)->time_ns;
}

/* A thread moves between CPUs, so the rings are merged, up to a time that all have reached. */
static struct gp_error *service(struct gp_engine *engine)
{
	struct trapper *trapper = (struct trapper *)engine;
	struct gp_ring_reader reader = { take_record, trapper, time_of, gp_now_ns() };
	struct epoll_event edges[64];

	epoll_wait(trapper->epoll_fd, edges, G_N_ELEMENTS(edges), 0);
	if (!trapper->stopped && !gp_rings_drain(trapper->rings, &reader))
		trapper->reason = OVERRUN;
	return NULL;
}

static void describe(struct gp_plan *plan, GString *out)
{
	g_string_append(out, gp_breakpoints_of(plan)->lines->str);
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct trapper *trapper = (struct trapper *)engine;

	if (gp_breakpoints_of(trapper->plan)->alone)
		arm(trapper, child, NULL, 0);
	return NULL;
}

/* Threads inherit breakpoints only as they start. */
static void object_loaded(struct gp_engine *engine, const struct gp_loaded_object *loaded)
{
	struct trapper *trapper = (struct trapper *)engine;

	if (loaded->at_start)
		arm(trapper, loaded->tid, loaded->object, loaded->bias);
	for (unsigned i = 0; !loaded->at_start && i < trapper->traps->len; i++)
		if (trap_at(trapper->traps, i)->object == loaded->object)
			trapper->reason = "a library was loaded too late for breakpoints";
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

	g_hash_table_foreach_remove(trapper->threads, end_thread, trapper);
	trapper->stopped = true;
}

static void finish_gate(const struct trapper *trapper, struct gp_tally *tally, unsigned gate)
{
	struct gp_tally_row *row = gp_tally_row(tally, gate, NULL);

	for (unsigned event = 1; event < trapper->plan->events->len; event++) {
		g_clear_pointer(&row->counts[event].per_span, gp_histogram_free);
		row->counts[event] = (struct gp_tally_count){
			.reason = "it cannot be patched, and a breakpoint gives only spans and time"
		};
	}
	if (trapper->reason) {
		row->counts[0].reason = GP_SPANS_UNSEEN;
		gp_tally_note(tally, gate, "%s", trapper->reason);
	}
	/* Where spans may have gone unseen, none at all is no zero. */
	row->counts[0].counted = row->spans || row->unclosed || !row->counts[0].reason;
}

/* Which of another engine's spans a trap fell in is not known, so any of them may hold all. */
static void add_uncertainty(const struct trapper *trapper, struct gp_tally_row *row)
{
	const struct gp_plan *plan = trapper->plan;

	if (row->gate >= plan->gates->len ||
	    ((const struct gp_gate *)plan->gates->pdata[row->gate])->delegated)
		return;
	for (unsigned i = 0; i < plan->events->len; i++)
		if (!i || ((const struct gp_event *)plan->events->pdata[i])->kind == GP_EVENT_CLOCK)
			row->counts[i].uncertainty +=
				(double)MIN(trapper->hits * trapper->cost_ns, row->counts[i].total);
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	struct trapper *trapper = (struct trapper *)engine;
	const GPtrArray *gates = trapper->plan->gates;

	service(engine);
	for (unsigned i = 0; i < tally->rows->len; i++)
		add_uncertainty(trapper, tally->rows->pdata[i]);
	gp_tally_add_gates(tally, trapper->tally);
	for (unsigned i = 0; i < gates->len; i++) {
		const struct gp_gate *gate = gates->pdata[i];

		if (gate->delegated)
			finish_gate(trapper, tally, i);
		else if (gate->guard < 0 && trapper->hits)
			gp_tally_note(
				tally, i,
				"its times may include the traps of another gate's breakpoints");
	}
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
