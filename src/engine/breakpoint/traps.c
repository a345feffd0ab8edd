#include "engine/breakpoint/traps.h"

#include "base/bucket.h"
#include "base/clock.h"
#include "pmu/rings.h"
#include "spec/spec.h"

#include <asm/perf_regs.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define DEBUG_REGISTERS 4
#define RING_BYTES (256 << 10)
#define MOST_DESCRIPTORS 4096
#define CALIBRATION_HITS 64
#define OVERRUN "breakpoints fired faster than gateprof could read them"

struct hit {
	struct perf_event_header header;
	uint64_t id;
	uint32_t pid, tid;
	uint64_t time_ns, abi, sp;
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
		bool counts;
	} spans[]; /* by the first trap of each gate */
};

struct gp_trapper {
	const GArray *traps;
	struct gp_tally *tally;
	int n_cpus;
	struct gp_rings *rings;
	bool enabled; /* as the last reader said */
	GArray *fds;
	GHashTable *events;    /* an event's id -> the first trap at its address */
	GHashTable *threads;   /* tid -> struct thread */
	GHashTable *strangers; /* processes that went on to run other code at those addresses */
	pid_t awaited;	       /* its next exec is the one that the breakpoints are for */
	uint64_t cost_ns;      /* of one hit */
	const char *reason;
};

static const struct gp_trap *trap_at(const GArray *traps, unsigned index)
{
	return &g_array_index(traps, struct gp_trap, index);
}

static bool same_place(const struct gp_trap *a, const struct gp_trap *b)
{
	return a->object == b->object && a->site->address == b->site->address;
}

static bool is_first_there(const GArray *traps, unsigned index)
{
	for (unsigned i = 0; i < index; i++)
		if (same_place(trap_at(traps, i), trap_at(traps, index)))
			return false;
	return true;
}

static bool add_traps(const struct gp_plan *plan, struct gp_object *object,
		      const struct gp_binding *binding, GArray *traps)
{
	const struct gp_gate *gate = plan->gates->pdata[binding->gate];

	if (binding->effect != GP_EFFECT_SPAN || gate->guard >= 0 || gate->needs ||
	    gate->paused_by || gp_rules_are_given(&gate->rules))
		return false;
	for (unsigned i = 0; i < binding->match->copies->len; i++) {
		const struct gp_copy *copy = binding->match->copies->pdata[i];

		for (unsigned j = 0; j < copy->sites->len; j++) {
			struct gp_trap trap = { object,
						&g_array_index(copy->sites, struct gp_site, j),
						binding->gate };

			if (copy->go ||
			    (trap.site->role != GP_SITE_ENTER && trap.site->role != GP_SITE_RETURN))
				return false;
			g_array_append_val(traps, trap);
		}
	}
	return true;
}

static int open_breakpoint(uint64_t address, pid_t pid, int cpu, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.type = PERF_TYPE_BREAKPOINT;
	attr.bp_type = HW_BREAKPOINT_X;
	attr.bp_addr = address;
	attr.bp_len = sizeof(long);
	attr.sample_period = 1;
	attr.sample_type =
		PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER;
	attr.sample_regs_user = 1 << PERF_REG_X86_SP;
	attr.exclude_kernel = attr.exclude_hv = attr.sample_id_all = attr.use_clockid = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.watermark = 1;
	attr.wakeup_watermark = RING_BYTES / 8;
	return gp_perf_open(&attr, pid, cpu, -1, 0);
}

static __attribute__((noinline)) void sprung(void)
{
	__asm__ volatile("");
}

static int open_own_breakpoint(void)
{
	return open_breakpoint((uintptr_t)sprung, 0, -1, (struct perf_event_attr){ 0 });
}

static bool fit_registers(const GArray *traps)
{
	unsigned places = 0;
	int fd;

	for (unsigned i = 0; i < traps->len && places <= DEBUG_REGISTERS; i++)
		places += is_first_there(traps, i);
	if (!places || places > DEBUG_REGISTERS || (fd = open_own_breakpoint()) < 0)
		return false;
	close(fd);
	return true;
}

GArray *gp_traps_choose(struct gp_plan *plan, bool agentless)
{
	g_autoptr(GArray) traps = g_array_new(FALSE, FALSE, sizeof(struct gp_trap));

	if (plan->spec->engine || plan->by || plan->wants_spans || plan->top || plan->samples ||
	    !plan->target.inherit)
		return NULL;
	for (unsigned i = 0; i < plan->known_objects->len; i++) {
		struct gp_object *object = plan->known_objects->pdata[i];
		const struct gp_probes *probes = gp_probes_of(plan, object);

		for (unsigned j = 0; j < probes->n_placements; j++) {
			const struct gp_placement *placement = &probes->placements[j];

			if (!agentless &&
			    (!placement->refusal || gp_point_is_glob(placement->binding->point)))
				continue;
			/* Only the agent can tell where the loader puts an object, in time. */
			if (agentless && (i || !gp_object_is_fixed(object)))
				return NULL;
			if (!add_traps(plan, object, placement->binding, traps))
				return NULL;
		}
	}
	return fit_registers(traps) ? g_steal_pointer(&traps) : NULL;
}

bool gp_traps_hold(const GArray *traps, const struct gp_object *object, unsigned gate)
{
	for (unsigned i = 0; traps && i < traps->len; i++)
		if (trap_at(traps, i)->gate == gate &&
		    (!object || trap_at(traps, i)->object == object))
			return true;
	return false;
}

static struct gp_error *calibrate(struct gp_trapper *trapper)
{
	g_autoptr(gp_histogram) gaps = gp_histogram_new();
	g_autoptr(gp_ring) ring = NULL;
	int fd = open_own_breakpoint();
	struct gp_error *error = fd < 0 ? gp_error_errno(-fd, NULL, "cannot set a breakpoint")
					: gp_ring_map(fd, RING_BYTES / 8, &ring);
	const struct hit *hit;
	uint64_t last_ns = 0;

	for (int i = 0; !error && i < CALIBRATION_HITS; i++)
		sprung();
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

struct gp_error *gp_trapper_new(const GArray *traps, struct gp_tally *tally, int epoll_fd,
				struct gp_trapper **out)
{
	struct gp_trapper *trapper = *out = g_new0(struct gp_trapper, 1);

	*trapper = (struct gp_trapper){ traps, tally, get_nprocs_conf() };
	trapper->rings = gp_rings_new();
	trapper->fds = g_array_new(FALSE, FALSE, sizeof(int));
	trapper->events = g_hash_table_new(NULL, NULL);
	trapper->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	trapper->strangers = g_hash_table_new(NULL, NULL);
	GP_TRY(gp_rings_watch(trapper->rings, epoll_fd));
	return calibrate(trapper);
}

void gp_trapper_free(struct gp_trapper *trapper)
{
	if (!trapper)
		return;
	gp_rings_free(trapper->rings);
	for (unsigned i = 0; i < trapper->fds->len; i++)
		close(g_array_index(trapper->fds, int, i));
	g_array_unref(trapper->fds);
	g_hash_table_unref(trapper->events);
	g_hash_table_unref(trapper->threads);
	g_hash_table_unref(trapper->strangers);
	g_free(trapper);
}

static bool connect_event(struct gp_trapper *trapper, int fd, int cpu, const struct gp_trap *trap)
{
	g_autoptr(gp_error) error = gp_rings_connect(trapper->rings, cpu, fd, RING_BYTES);
	uint64_t id;

	g_array_append_val(trapper->fds, fd);
	if (error || ioctl(fd, PERF_EVENT_IOC_ID, &id))
		return false;
	g_hash_table_insert(trapper->events, GSIZE_TO_POINTER(id), (void *)trap);
	return true;
}

void gp_trapper_arm(struct gp_trapper *trapper, pid_t pid, const struct gp_object *object,
		    uint64_t bias)
{
	struct perf_event_attr attr = { .inherit = 1, .task = 1, .remove_on_exec = object != NULL };

	if (!object) {
		attr.disabled = attr.enable_on_exec = attr.comm = attr.comm_exec = 1;
		trapper->awaited = pid;
	}
	for (unsigned i = 0; i < trapper->traps->len; i++) {
		const struct gp_trap *trap = trap_at(trapper->traps, i);

		if ((object && trap->object != object) || !is_first_there(trapper->traps, i))
			continue;
		for (int cpu = 0; cpu < trapper->n_cpus; cpu++) {
			int fd = trapper->fds->len < MOST_DESCRIPTORS
					 ? open_breakpoint(bias + trap->site->address, pid, cpu,
							   attr)
					 : -EMFILE;

			if (fd != -ENODEV && (fd < 0 || !connect_event(trapper, fd, cpu, trap)))
				trapper->reason = "a breakpoint could not be set in every process";
		}
		attr.task = attr.comm = attr.comm_exec = 0;
	}
}

static struct open_span *span_of(const struct gp_trapper *trapper, struct thread *thread,
				 unsigned gate)
{
	unsigned first = 0;

	while (trap_at(trapper->traps, first)->gate != gate)
		first++;
	return &thread->spans[first];
}

static void cut(struct gp_trapper *trapper, struct open_span *span, unsigned gate)
{
	gp_tally_row(trapper->tally, gate, NULL)->unclosed += span->frame && span->counts;
	span->frame = 0;
}

static void add_span(struct gp_trapper *trapper, unsigned gate, uint64_t raw_ns, uint64_t hits)
{
	struct gp_tally_row *row = gp_tally_row(trapper->tally, gate, NULL);
	struct gp_tally_count *count = &row->counts[0];
	uint64_t net_ns = raw_ns - MIN(raw_ns, hits * trapper->cost_ns);
	struct gp_bucket bucket = { gp_bucket_floor(net_ns, GP_EXACT_TIMES), 1, net_ns };

	row->spans++;
	row->cost[0] = hits ? (double)trapper->cost_ns : row->cost[0];
	count->counted = true;
	count->raw += raw_ns << GP_FRACTION_BITS;
	count->total += net_ns << GP_FRACTION_BITS;
	if (!count->per_span)
		count->per_span = gp_histogram_new();
	gp_histogram_add(count->per_span, bucket, net_ns, net_ns);
}

static void fire(struct gp_trapper *trapper, struct thread *thread, const struct gp_trap *trap,
		 const struct hit *hit, bool enabled)
{
	struct open_span *span = span_of(trapper, thread, trap->gate);
	bool enters = trap->site->role == GP_SITE_ENTER;

	if (hit->sp > span->frame || (hit->sp == span->frame && enters && !trap->site->rejoined))
		cut(trapper, span, trap->gate);
	if (enters && !span->frame) {
		*span = (struct open_span){ hit->sp, hit->time_ns, thread->hits, enabled };
	} else if (!enters && hit->sp == span->frame) {
		if (span->counts)
			add_span(trapper, trap->gate, hit->time_ns - span->time_ns,
				 thread->hits - span->hits);
		span->frame = 0;
	}
}

static void take_hit(struct gp_trapper *trapper, const struct hit *hit, bool enabled)
{
	const struct gp_trap *place =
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
	for (unsigned i = 0; i < trapper->traps->len; i++)
		if (same_place(trap_at(trapper->traps, i), place))
			fire(trapper, thread, trap_at(trapper->traps, i), hit, enabled);
}

static gboolean end_thread(void *tid, void *state, void *context)
{
	struct gp_trapper *trapper = context;
	struct thread *thread = state;

	for (unsigned i = 0; thread && i < trapper->traps->len; i++)
		cut(trapper, &thread->spans[i], trap_at(trapper->traps, i)->gate);
	return TRUE;
}

static void take_record(void *context, unsigned cpu, const struct perf_event_header *header)
{
	struct gp_trapper *trapper = context;
	/* pid and tid; in a fork or an exit, each is followed by the parent's. */
	const uint32_t *ids = (const uint32_t *)(header + 1);

	if (header->type == PERF_RECORD_SAMPLE) {
		take_hit(trapper, (const struct hit *)header, trapper->enabled);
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
void gp_trapper_read(struct gp_trapper *trapper, bool enabled, bool last)
{
	struct gp_ring_reader reader = { take_record, trapper, time_of, gp_now_ns() };

	trapper->enabled = enabled;
	if (!gp_rings_drain(trapper->rings, &reader))
		trapper->reason = OVERRUN;
	if (last)
		g_hash_table_foreach_remove(trapper->threads, end_thread, trapper);
}

const char *gp_trapper_reason(const struct gp_trapper *trapper)
{
	return trapper->reason;
}
