/* The kernel engine: gates in BPF, on uprobes, kprobes, tracepoints and breakpoints. */
#include "base/clock.h"
#include "engine/kernel/kernel.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define DRAIN_PERIOD_NS 10000000

static struct gp_error *check(struct gp_plan *plan)
{
	g_autofree struct kernel *trial = g_new0(struct kernel, 1);

	trial->plan = plan;
	GP_TRY(kernel_check_hooks(plan));
	GP_TRY(kernel_configure(trial));
	return kernel_check_privilege();
}

static GHashTable *new_map(void (*free_value)(void))
{
	return g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)free_value);
}

#define NEW_MAP(free_value) new_map((void (*)(void))(free_value))

static struct kernel *kernel_new(struct gp_plan *plan, const struct gp_sink *sink)
{
	struct kernel *kernel = g_new0(struct kernel, 1);

	kernel->engine.ops = &gp_kernel_engine;
	kernel->plan = plan;
	kernel->sink = sink;
	kernel->multi_links = kernel_has_multi_links();
	kernel->operand_sets = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						     (GDestroyNotify)g_bytes_unref, NULL);
	kernel->fds = g_array_new(FALSE, FALSE, sizeof(int));
	kernel->to_close = g_array_new(FALSE, FALSE, sizeof(int));
	kernel->readers = g_array_new(FALSE, FALSE, sizeof(struct reader));
	kernel->watches = g_array_new(FALSE, FALSE, sizeof(struct watch));
	kernel->probe_sets = NEW_MAP(kernel_probe_set_free);
	kernel->tracepoints = NEW_MAP(kernel_draft_free);
	kernel->processes = NEW_MAP(kernel_process_free);
	kernel->rows = NEW_MAP(g_free);
	kernel->longest = NEW_MAP(g_sequence_free);
	kernel->site_origins = g_ptr_array_new_with_free_func(g_free);
	kernel->notes = gp_tally_new();
	kernel->epoll = epoll_create1(EPOLL_CLOEXEC);
	kernel->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	return kernel;
}

static void detach_all(struct kernel *kernel)
{
	kernel_stop_holding(kernel);
	kernel_let_go(kernel);
	kernel_close_later(kernel, kernel->fds);
}

static bool withdraw(struct gp_engine *engine)
{
	detach_all(kernel_of(engine));
	return kernel_close_soon(kernel_of(engine));
}

static void close_engine(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);

	detach_all(kernel);
	kernel_close_now(kernel);
	ring_buffer__free(kernel->notices);
	kernel_unload(kernel);
	close(kernel->epoll);
	close(kernel->timer);
	for (unsigned i = 0; i < kernel->watches->len; i++)
		kernel_draft_free(g_array_index(kernel->watches, struct watch, i).draft);
	g_array_unref(kernel->watches);
	g_array_unref(kernel->fds);
	g_array_unref(kernel->to_close);
	g_array_unref(kernel->readers);
	g_hash_table_unref(kernel->operand_sets);
	g_hash_table_unref(kernel->probe_sets);
	g_hash_table_unref(kernel->tracepoints);
	g_hash_table_unref(kernel->processes);
	g_hash_table_unref(kernel->rows);
	g_hash_table_unref(kernel->longest);
	g_ptr_array_unref(kernel->site_origins);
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

static struct gp_error *start_listening(struct kernel *kernel)
{
	struct itimerspec period = { { 0, DRAIN_PERIOD_NS }, { 0, DRAIN_PERIOD_NS } };

	GP_TRY(kernel_listen(kernel));
	GP_TRY(watch_fd(kernel, ring_buffer__epoll_fd(kernel->notices)));
	GP_TRY(watch_fd(kernel, kernel->timer));
	if (kernel->config.delivers || kernel->plan->by)
		timerfd_settime(kernel->timer, 0, &period, NULL);
	if (!kernel->config.frames)
		return NULL;
	GP_TRY(kernel_start_holding(kernel));
	return watch_fd(kernel, kernel_holds_fd(kernel));
}

static struct gp_error *fill_tables(struct kernel *kernel)
{
	const GArray *cpus = kernel->plan->target.cpus;

	for (unsigned i = 0; i < cpus->len; i++)
		if ((unsigned)g_array_index(cpus, int, i) < kernel->config.cpus)
			*TABLE_ITEM(kernel->cpu_list, uint32_t, g_array_index(cpus, int, i)) = true;
	for (enum trap trap = 0; trap <= TRAP_LONG_NOP; trap++)
		GP_TRY(kernel_add_site(kernel, (struct site){ .trap = trap, .step = STEP_RESUME },
				       &kernel->resume_sites[trap]));
	kernel_sync_gates(kernel);
	return kernel_draft_hooks(kernel);
}

static struct gp_error *set_up(struct kernel *kernel)
{
	GP_TRY(kernel_configure(kernel));
	GP_TRY(kernel_load(kernel));
	GP_TRY(fill_tables(kernel));
	GP_TRY(kernel_open_counters(kernel));
	GP_TRY(kernel_attach_scheduler(kernel));
	GP_TRY(kernel_calibrate(kernel));
	GP_TRY(kernel_attach_hooks(kernel));
	return start_listening(kernel);
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	struct kernel *kernel = kernel_new(plan, sink);
	struct gp_error *error = set_up(kernel);

	if (error)
		close_engine(&kernel->engine);
	else
		*out = &kernel->engine;
	return error;
}

static uint64_t wall_ns(const struct kernel *kernel)
{
	const struct board *board = kernel->board;
	/* A command counts from its exec. */
	uint64_t since_ns = MAX(kernel->enabled_since_ns, board->started_ns);

	return kernel->enabled_ns + (board->enabled ? gp_now_ns() - since_ns : 0);
}

static void enable(struct gp_engine *engine, bool on)
{
	struct kernel *kernel = kernel_of(engine);

	kernel_refresh(kernel);
	kernel->enabled_ns = wall_ns(kernel);
	kernel->enabled_since_ns = gp_now_ns();
	kernel->board->enabled = on;
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct kernel *kernel = kernel_of(engine);
	const struct gp_target *target = &kernel->plan->target;

	GP_TRY(kernel_follow_target(kernel, child));
	if (kernel->attached)
		return NULL;
	kernel->attached = true;
	if (!child || (target->pids && target->pids->len) || (target->tids && target->tids->len))
		kernel->board->started_ns = gp_now_ns();
	/* Only now, so that no thread is seen to enter where its exit is not probed yet. */
	kernel->board->stopped = false;
	enable(engine, !kernel->plan->starts_disabled);
	/* What a running process mapped meanwhile went past the holds. */
	return child ? NULL : kernel_follow_target(kernel, 0);
}

static int fd(struct gp_engine *engine)
{
	return kernel_of(engine)->epoll;
}

static struct gp_error *service(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);
	uint64_t expirations;

	if (read(kernel->timer, &expirations, sizeof(expirations)) < 0 && errno != EAGAIN)
		return gp_error_errno(errno, NULL, "cannot read the kernel engine's timer");
	if (kernel->holder)
		kernel_serve_holds(kernel);
	kernel_drain_notices(kernel);
	return NULL;
}

static bool spent(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);
	bool any = false;

	for (unsigned i = 0; i < kernel->gates.used; i++) {
		const struct gate *gate = TABLE_ITEM(kernel->gates, struct gate, i);

		if (gate->kind == GATE_MEASURED &&
		    !gp_selection_is_spent(&gate->selection, gate->selected.taken))
			return false;
		any |= gate->kind == GATE_MEASURED;
	}
	return any;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	struct kernel *kernel = kernel_of(engine);

	kernel_refresh(kernel);
	kernel_collect(kernel, wall_ns(kernel), tally);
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
	g_autoptr(GArray) threads = keys_of(kernel->bpf->maps.threads);
	g_autoptr(GArray) spans = NULL;

	for (unsigned i = 0; i < threads->len; i++)
		kernel_command(kernel, COMMAND_CUT_THREAD, g_array_index(threads, uint32_t, i), 0);
	spans = keys_of(kernel->bpf->maps.spans);
	for (unsigned i = 0; i < spans->len; i++) {
		struct span_key key = g_array_index(spans, struct span_key, i);

		if (key.gate & SHARED_SPAN)
			kernel_command(kernel, COMMAND_CUT_SHARED, key.owner,
				       key.gate & ~SHARED_SPAN);
	}
}

static void stop(struct gp_engine *engine)
{
	struct kernel *kernel = kernel_of(engine);

	kernel->board->stopped = true;
	enable(engine, false);
	kernel_stop_holding(kernel);
	cut_open_spans(kernel);
	kernel_drain_notices(kernel);
	/* Detaching is slow, and can go on while the results are read. */
	kernel_let_go(kernel);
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
	.fd = fd,
	.service = service,
	.enable = enable,
	.spent = spent,
	.snapshot = snapshot,
	.stop = stop,
	.withdraw = withdraw,
	.close = close_engine,
	.filter = &kernel_filter,
};
