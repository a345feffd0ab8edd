/* The kernel engine: gates in BPF, on uprobes, kprobes, tracepoints and breakpoints. */
#include "base/clock.h"
#include "engine/kernel/calibrate.h"
#include "engine/kernel/collect.h"
#include "engine/kernel/describe.h"
#include "engine/kernel/hold.h"
#include "engine/kernel/sampling.h"
#include "engine/kernel/scheduler.h"
#include "engine/kernel/targets.h"
#include "plan/target.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define DRAIN_PERIOD_NS 10000000
#define FOLLOW_PERIOD_NS 100000000

/* Each part is NULL until it is made. They are made in this order, and freed in the opposite. */
struct kernel {
	struct gp_engine engine;
	struct gp_tally *notes; /* only its notes are used */
	GArray *fds;		/* int: counters and links that last as long as the engine */
	GArray *counters;	/* struct kernel_counter */
	int epoll, timer;

	struct kernel_programs *programs;
	struct kernel_closer *closer;
	struct kernel_tables *tables;
	struct kernel_probes *probes;
	struct kernel_follower *follower;
	struct kernel_messages *messages;
	struct kernel_holder *holder;

	bool attached;
	uint64_t enabled_ns, enabled_since_ns;
};

static struct kernel *kernel_of(struct gp_engine *engine)
{
	return (struct kernel *)engine;
}

const struct kernel_programs *kernel_programs_of(struct gp_engine *engine)
{
	return kernel_of(engine)->programs;
}

static struct gp_error *check(struct gp_plan *plan)
{
	struct config config = { 0 };
	int column_of[GP_MAX_EVENTS];

	if (plan->gates->len > KERNEL_MAX_GATES)
		return gp_error_new(GP_ERROR_LIMIT, "narrow the glob",
				    "the kernel engine takes at most %d gates, and there are %u",
				    KERNEL_MAX_GATES, plan->gates->len);
	GP_TRY(kernel_check_hooks(plan));
	GP_TRY(kernel_configure(plan, &config, column_of));
	return kernel_check_privilege();
}

static bool withdraw(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);

	g_clear_pointer(&kernel->holder, kernel_holder_free);
	if (kernel->follower)
		kernel_let_go(kernel->follower);
	kernel_close_later(kernel->closer, kernel->fds);
	return kernel_close_soon(kernel->closer);
}

static void close_engine(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);

	if (kernel->closer)
		withdraw(engine);
	g_clear_pointer(&kernel->messages, kernel_messages_free);
	g_clear_pointer(&kernel->follower, kernel_follower_free);
	g_clear_pointer(&kernel->probes, kernel_probes_free);
	g_clear_pointer(&kernel->tables, kernel_tables_free);
	g_clear_pointer(&kernel->closer, kernel_closer_free);
	kernel_programs_free(kernel->programs);
	close(kernel->epoll);
	close(kernel->timer);
	g_array_unref(kernel->counters);
	g_array_unref(kernel->fds);
	gp_tally_free(kernel->notes);
	g_free(kernel);
}

static struct gp_error *watch_fd(struct kernel *kernel, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (epoll_ctl(kernel->epoll, EPOLL_CTL_ADD, fd, &event))
		return gp_error_errno(errno, NULL, "cannot wait for the kernel engine");
	return NULL;
}

static struct gp_error *start_listening(struct kernel *kernel, const struct gp_sink *sink)
{
	const struct config *config = &kernel->programs->config;
	bool drains = config->delivers || kernel->programs->plan->by;
	struct timespec period = { 0, drains ? DRAIN_PERIOD_NS : FOLLOW_PERIOD_NS };

	GP_TRY(kernel_messages_new(kernel->programs, kernel->probes, kernel->follower, sink,
				   kernel->notes, &kernel->messages));
	GP_TRY(watch_fd(kernel, kernel_messages_fd(kernel->messages)));
	GP_TRY(watch_fd(kernel, kernel->timer));
	if (drains || config->frames)
		timerfd_settime(kernel->timer, 0, &(struct itimerspec){ period, period }, NULL);
	if (!config->frames)
		return NULL;
	GP_TRY(kernel_holder_new(kernel->programs, kernel->closer, &kernel->holder));
	return watch_fd(kernel, kernel_holder_fd(kernel->holder));
}

static struct gp_error *set_up(struct kernel *kernel, struct gp_plan *plan,
			       const struct gp_sink *sink)
{
	g_autoptr(kernel_hooks) hooks = NULL;
	const struct kernel_programs *programs;
	bool return_probes;

	GP_TRY(kernel_programs_load(plan, !sink->is_second, &kernel->programs));
	programs = kernel->programs;
	kernel->closer = kernel_closer_new(!programs->multi_links);
	kernel->tables = kernel_tables_new(programs, kernel->notes);
	hooks = kernel_hooks_new(programs, kernel->tables, kernel->fds);
	GP_TRY(kernel_open_counters(programs, kernel->counters, kernel->fds));
	GP_TRY(kernel_attach_scheduler(programs, kernel->fds));
	GP_TRY(kernel_calibrate(programs, kernel->tables, hooks, kernel->closer, &return_probes));
	GP_TRY(kernel_attach_hooks(hooks));
	programs->board->tells_openings =
		plan->wants_openings || (plan->samples && (sink->is_second || plan->spec->waits));
	kernel->probes = kernel_probes_new(programs, kernel->tables, kernel->notes, return_probes);
	kernel->follower = kernel_follower_new(programs, kernel->tables, kernel->probes,
					       kernel->closer, kernel->notes);
	return start_listening(kernel, sink);
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	struct kernel *kernel = g_new(struct kernel, 1);
	struct gp_error *error;

	*kernel = (struct kernel){
		.engine.ops = &gp_kernel_engine,

		.notes = gp_tally_new(plan),
		.fds = GP_ARRAY_OF(int),
		.counters = GP_ARRAY_OF(struct kernel_counter),
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
	};
	plan->most_gates = KERNEL_MAX_GATES;
	error = set_up(kernel, plan, sink);
	if (error)
		close_engine(&kernel->engine);
	else
		*out = &kernel->engine;
	return error;
}

static uint64_t wall_ns(const struct kernel *kernel)
{
	const struct board *board = kernel->programs->board;
	/* A command counts from its exec. */
	uint64_t since_ns = MAX(kernel->enabled_since_ns, board->started_ns);

	return kernel->enabled_ns + (board->enabled ? gp_now_ns() - since_ns : 0);
}

static void enable(struct gp_engine *engine, bool on)
{
	struct kernel *kernel = kernel_of(engine);

	kernel_refresh(kernel->programs);
	kernel->enabled_ns = wall_ns(kernel);
	kernel->enabled_since_ns = gp_now_ns();
	kernel->programs->board->enabled = on;
}

static struct gp_error *adopt(struct gp_engine *engine, pid_t pid)
{
	struct kernel *kernel = kernel_of(engine);

	GP_TRY(kernel_follow_one(kernel->follower, pid));
	if (!kernel->attached)
		kernel->programs->board->started_ns = gp_now_ns();
	kernel->attached = true;
	kernel->programs->board->stopped = false;
	return NULL;
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct kernel *kernel = kernel_of(engine);
	struct board *board = kernel->programs->board;
	const struct gp_target *target = &kernel->programs->plan->target;
	/* Beside -p, -t or -a, a command only says how long to measure. */
	bool is_command = child && gp_target_is_command(target);

	GP_TRY(is_command ? kernel_follow_command(kernel->follower, child)
			  : kernel_follow_running(kernel->follower));

	if (!child || target->pids->len || target->tids->len)
		board->started_ns = gp_now_ns();
	/* What the target has done so far is before the run, and no reason for a mark. */
	kernel_drain_messages(kernel->messages);
	/* Only now, so that no thread is seen to enter where its exit is not probed yet. */
	board->stopped = false;
	enable(engine, !kernel->programs->plan->starts_disabled);
	return is_command ? NULL : kernel_follow_running(kernel->follower);
}

static struct gp_error *set_probing(struct gp_engine *engine, bool in)
{
	kernel_follower_set_probing(kernel_of(engine)->follower, in);
	return NULL;
}

static struct gp_error *update(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);
	const struct kernel_programs *programs = kernel->programs;
	unsigned first_new = kernel_gate_count(kernel->tables), count;

	if (!kernel_programs_fit(programs) || !kernel_tables_have_room(kernel->tables))
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "the loaded programs have no room for these gates");
	kernel_refresh_probe_sets(kernel->probes);
	kernel_sync_gates(kernel->tables);
	count = kernel_gate_count(kernel->tables);
	/* No thread has every guard open, so no new gate opens before its exits are probed. */
	for (unsigned i = first_new; i < count; i++)
		kernel_gate(programs, i)->needs = UINT64_MAX;
	kernel_follow_new_gates(kernel->follower);
	for (unsigned i = first_new; i < count; i++)
		kernel_gate(programs, i)->needs =
			((const struct gp_gate *)programs->plan->gates->pdata[i])->needs;
	return NULL;
}

static void list_processes(struct gp_engine *engine, GArray *pids)
{
	kernel_follower_list(kernel_of(engine)->follower, pids);
}

static int fd(struct gp_engine *engine)
{
	return kernel_of(engine)->epoll;
}

static void serve_hold(void *context, struct hold_job *job)
{
	struct kernel *kernel = context;

	/* An exec that came before this hold must be heard of before it. */
	kernel_drain_messages(kernel->messages);
	kernel_serve_hold(kernel->follower, job);
}

static struct gp_error *service(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);
	uint64_t expirations;

	if (read(kernel->timer, &expirations, sizeof(expirations)) < 0 && errno != EAGAIN)
		return gp_error_errno(errno, NULL, "cannot read the kernel engine's timer");
	if (kernel->holder)
		kernel_serve_holds(kernel->holder, serve_hold, kernel);
	kernel_drain_messages(kernel->messages);
	kernel_follower_tick(kernel->follower);
	return NULL;
}

static bool spent(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);
	bool any = false;

	for (unsigned i = 0; i < kernel_gate_count(kernel->tables); i++) {
		const struct gate *gate = kernel_gate(kernel->programs, i);
		const struct gp_gate *planned = kernel->programs->plan->gates->pdata[i];

		if (planned->removed)
			continue;
		if (gate->kind == GATE_MEASURED && !planned->keying.role &&
		    !gp_selection_is_spent(&gate->selection, gate->selected.taken))
			return false;
		any |= gate->kind == GATE_MEASURED;
	}
	return any;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	struct kernel *kernel = kernel_of(engine);

	kernel_refresh(kernel->programs);
	kernel_collect(
		&(struct kernel_counts){
			.programs = kernel->programs,
			.messages = kernel->messages,
			.put_off = kernel_counters_put_off(kernel->counters),
			.notes = kernel->notes,
			.gates = kernel_gate_count(kernel->tables),
			.missed_code = kernel_follower_missed_code(kernel->follower),
			.most_links = kernel_follower_most_links(kernel->follower),
			.wall_ns = wall_ns(kernel),
		},
		tally);
}

/* Every key of a hash map. The programs have stopped, so none comes or goes. */
static GArray *keys_of(const struct bpf_map *map)
{
	GArray *keys = g_array_new(FALSE, FALSE, bpf_map__key_size(map));
	uint64_t key;

	while (bpf_map_get_next_key(bpf_map__fd(map), keys->len ? &key : NULL, &key) == 0 &&
	       keys->len < bpf_map__max_entries(map))
		g_array_append_vals(keys, &key, 1);
	return keys;
}

static void cut_open_spans(struct kernel *kernel)
{
	g_autoptr(GArray) threads = keys_of(kernel->programs->bpf->maps.threads);
	g_autoptr(GArray) spans = NULL;

	for (unsigned i = 0; i < threads->len; i++)
		kernel_command(kernel->programs, COMMAND_CUT_THREAD,
			       g_array_index(threads, uint32_t, i), 0);
	kernel_cut_parked(kernel->programs, 0);
	spans = keys_of(kernel->programs->bpf->maps.spans);
	for (unsigned i = 0; i < spans->len; i++) {
		struct span_key key = g_array_index(spans, struct span_key, i);

		if (key.gate & SHARED_SPAN)
			kernel_command(kernel->programs, COMMAND_CUT_SHARED, key.owner,
				       key.gate & ~SHARED_SPAN);
	}
}

static void stop(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);

	kernel->programs->board->stopped = true;
	enable(engine, false);
	g_clear_pointer(&kernel->holder, kernel_holder_free);
	cut_open_spans(kernel);
	kernel_drain_messages(kernel->messages);
	kernel_vouch_for_all(kernel->follower);
	/* Detaching is slow, and can go on while the results are read. */
	kernel_let_go(kernel->follower);
}

const struct gp_engine_ops gp_kernel_engine = {
	.name = "kernel",
	.features = GP_FEATURE_SELECTION | GP_FEATURE_VALUES | GP_FEATURE_GUARDS |
		    GP_FEATURE_SCOPES | GP_FEATURE_CONTEXTS | GP_FEATURE_HOOKS |
		    GP_FEATURE_BY_TASK | GP_FEATURE_BY_CPU | GP_FEATURE_BY_CALLER |
		    GP_FEATURE_SINGLE_SPANS,
	.counts_whole = true,
	.check = check,
	.describe = kernel_describe,
	.open = open_engine,
	.attach = attach,
	.adopt = adopt,
	.fd = fd,
	.service = service,
	.enable = enable,
	.set_probing = set_probing,
	.update = update,
	.list_processes = list_processes,
	.spent = spent,
	.snapshot = snapshot,
	.stop = stop,
	.withdraw = withdraw,
	.close = close_engine,
	.filter = &kernel_filter,
};
