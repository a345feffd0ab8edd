/* The inline engine's table of operations. docs/inline-engine.md says how the whole works. */
#include "base/array.h"
#include "engine/inline/check.h"
#include "engine/inline/collect.h"
#include "engine/inline/mappings.h"
#include "engine/inline/meters.h"
#include "engine/inline/tracing.h"
#include "linux/proc.h"

#include "engine/inline/serve.h"
#include "engine/inline/whole.h"
#include "engine/inline/yield.h"

#include <string.h>

#define SHORTEST_INTERRUPT_NS 150

struct gp_inline {
	struct gp_engine engine;
	double switch_ns; /* see gp_inline_correct_whole() */
	struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_inline_notes *notes;
	struct gp_patch_sets *sets;
	struct gp_peers *peers;
	struct gp_displaced *displaced;
	struct gp_server *server;
	struct gp_drain *drain;
	struct gp_collector *collector;
	struct gp_injector *injector;
	struct gp_processes *processes;
	struct gp_yielder *yielder;
	bool stopped, wanted_on, probes_are_out;
};

static struct gp_inline *session_of(struct gp_engine *engine)
{
	return (struct gp_inline *)engine;
}

/* An interrupt or a fault makes a span longer than this. A precise sample takes neither. */
static uint64_t too_short_for_samples_ns(const struct gp_plan *plan)
{
	if (!plan->samples || plan->top || plan->wants_spans)
		return 0;
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->kind == GP_EVENT_SAMPLER || event->kind == GP_EVENT_TRACEPOINT ||
		    (event->parts->len && gp_event_part(event, 0)->attr.precise_ip))
			return 0;
	}
	return SHORTEST_INTERRUPT_NS;
}

static void write_tree_plan(struct gp_inline *session)
{
	struct gp_control_file *control = session->channel->control;
	const struct gp_plan *plan = session->plan;
	bool shows_trees = plan->spec->purpose == GP_FOR_TREE;

	control->trees = true;
	control->logs_calls = shows_trees && plan->top;
	control->splits_trees = shows_trees && plan->by;
	if (plan->spec->budget)
		control->budget_share = MAX((uint32_t)(plan->spec->budget * 0x1p16), 1);
	for (unsigned event = 1; event < control->n_events; event++) {
		enum gp_meter_kind kind = control->meters[event].kind;

		if (kind == GP_METER_SOFT)
			control->soft_cell_event = event;
		else if (kind != GP_METER_NONE && kind != GP_METER_CLOCK)
			control->times_all_calls = shows_trees;
	}
	if (shows_trees && !plan->spec->gates->len)
		control->whole_program = gp_patch_sets_write_gate(session->sets, 0);
}

static void write_plan(struct gp_inline *session)
{
	struct gp_control_file *control = session->channel->control;
	const struct gp_plan *plan = session->plan;

	control->enabled = session->wanted_on = !plan->starts_disabled;
	control->by_thread = plan->by & GP_BY_THREAD;
	control->by_process = plan->by & GP_BY_PROCESS;
	control->by_caller = plan->by & GP_BY_CALLER;
	control->by_value = plan->by & GP_BY_VALUE;
	control->by_cpu = plan->by & GP_BY_CPU;
	control->delivers_all_outcomes = plan->samples || plan->wants_openings;
	control->too_short_ns = too_short_for_samples_ns(plan);
	gp_meters_write(session->plan, session->channel);
	if (gp_plan_follows_calls(plan))
		write_tree_plan(session);
	gp_mappings_write(session->plan, control);
}

static void stop(struct gp_engine *engine);

static void close_engine(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	stop(engine);
	gp_yielder_free(session->yielder);
	gp_injector_free(session->injector);
	gp_processes_free(session->processes);
	gp_peers_free(session->peers);
	gp_collector_free(session->collector);
	gp_drain_free(session->drain);
	gp_server_free(session->server);
	gp_displaced_free(session->displaced);
	gp_patch_sets_free(session->sets);
	gp_inline_notes_free(session->notes);
	gp_channel_free(session->channel);
	g_free(session);
}

static void serve(void *context)
{
	struct gp_inline *session = context;

	gp_channel_begin_service(session->channel);
	gp_server_answer(session->server);
	gp_processes_hand_over(session->processes);
	if (!session->stopped)
		gp_drain_rings(session->drain);
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	g_autoptr(gp_channel) channel = NULL;
	struct gp_injector *injector;
	struct gp_inline *session;

	GP_TRY(gp_channel_new(plan->wants_spans || plan->top || plan->samples, &channel));
	GP_TRY(gp_injector_start(channel, &injector));
	session = g_new0(struct gp_inline, 1);
	session->injector = injector;
	session->engine.ops = &gp_inline_engine;
	session->plan = plan;
	session->channel = channel;
	session->notes = gp_inline_notes_new();
	session->sets = gp_patch_sets_new(plan, channel, session->notes);
	session->peers = gp_peers_new(channel->inodes[GP_FILE_ARENA]);
	session->processes = gp_processes_new((struct gp_processes_parts){
		plan, sink, channel, injector, session->sets, session->notes, serve, session });
	session->yielder = gp_yielder_new(plan, channel, session->processes, session->notes);
	session->displaced = gp_displaced_new(plan, channel);
	session->server = gp_server_new(
		(struct gp_server_parts){ plan, sink, channel, session->sets, session->peers,
					  session->notes, session->processes, session->displaced });
	session->drain = gp_drain_new(plan, sink, channel, session->notes);
	session->collector = gp_collector_new((struct gp_collector_parts){
		plan, channel, session->sets, session->peers, session->drain, session->notes });
	write_plan(session);
	channel = NULL;
	*out = &session->engine;
	return NULL;
}

static pid_t tracer(struct gp_engine *engine)
{
	return gp_injector_pid(session_of(engine)->injector);
}

static void add_own_tid(GArray *tids, pid_t tid)
{
	struct gp_task_status status;

	if (gp_proc_status(tid, &status))
		g_array_append_val(tids, status.own_tid);
}

/* The agent goes into whole processes, and measures only these of their threads. */
static uint32_t write_only_tids(struct gp_inline *session, pid_t child)
{
	const struct gp_target *target = &session->plan->target;
	g_autoptr(GArray) tids = g_array_new(TRUE, TRUE, sizeof(pid_t));

	if (target->inherit && !target->tids->len)
		return 0;
	add_own_tid(tids, child);
	GP_EACH(pid_t, tid, target->tids)
		add_own_tid(tids, *tid);
	GP_EACH(pid_t, pid, target->pids) {
		g_autoptr(GArray) threads = gp_proc_threads(*pid);

		GP_EACH(pid_t, tid, threads)
			add_own_tid(tids, *tid);
	}
	return gp_channel_add(session->channel, tids->data, (tids->len + 1) * sizeof(pid_t));
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct gp_inline *session = session_of(engine);
	struct gp_error *error;

	session->channel->control->only_tids = write_only_tids(session, child);
	session->channel->control->inherits = session->plan->target.inherit;
	if (child && gp_yama_restricts())
		session->channel->control->injector = tracer(engine);
	for (unsigned i = 0; i < session->plan->known_objects->len; i++)
		gp_patch_sets_get(session->sets, session->plan->known_objects->pdata[i]);
	gp_yielder_watch(session->yielder, child);
	GP_TRY(gp_channel_start(session->channel));
	GP_TRY(gp_collector_start(session->collector));
	gp_channel_begin_service(session->channel);
	if (child)
		error = gp_processes_follow(
			session->processes,
			&(struct gp_exec){ child, child, 0, session->plan->target.program }, NULL);
	else
		error = gp_processes_attach(session->processes);
	gp_channel_end_service(session->channel);
	if (error && child)
		return gp_error_prefix(error, "the inline engine cannot start %s",
				       session->plan->target.program);
	return error;
}

static int fd(struct gp_engine *engine)
{
	return session_of(engine)->channel->ready_fd;
}

static struct gp_error *service(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	serve(session);
	if (!session->stopped) {
		gp_collector_reap(session->collector);
		gp_yielder_look(session->yielder);
	}
	gp_channel_end_service(session->channel);
	return NULL;
}

static void enable(struct gp_engine *engine, bool on)
{
	struct gp_inline *session = session_of(engine);

	session->wanted_on = on;
	GP_POKE(session->channel->control->enabled,
		on && !session->stopped && !session->probes_are_out);
	gp_displaced_enable(session->displaced, on && !session->stopped);
}

static void repatch(struct gp_inline *session, enum gp_dropping dropping)
{
	gp_channel_begin_service(session->channel);
	gp_processes_sync_all(session->processes, dropping);
	gp_channel_end_service(session->channel);
}

static struct gp_error *set_probing(struct gp_engine *engine, bool in)
{
	struct gp_inline *session = session_of(engine);

	/* A thread that is on its way into a probe must open no span that nothing closes. */
	GP_POKE(session->channel->control->enabled, false);
	gp_patch_sets_take_gates_out(session->sets, !in);
	repatch(session, GP_DROP_ALL);
	session->probes_are_out = !in;
	enable(engine, session->wanted_on);
	return NULL;
}

static struct gp_error *update(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	GP_TRY(gp_patch_sets_update(session->sets));
	for (unsigned i = 0; i < session->plan->gates->len; i++)
		GP_POKE(session->channel->control->removed[i],
			((const struct gp_gate *)session->plan->gates->pdata[i])->removed);
	repatch(session, GP_DROP_REMOVED);
	return NULL;
}

static bool spent(struct gp_engine *engine)
{
	const struct gp_inline *session = session_of(engine);

	for (unsigned i = 0; i < session->plan->gates->len; i++) {
		const struct gp_gate *gate = session->plan->gates->pdata[i];

		if (gate->guard < 0 && !gate->keying.role &&
		    !gp_selection_is_spent(
			    &gate->rules.selection,
			    GP_PEEK(session->channel->arena->gates[i].selected.taken)))
			return false;
	}
	return true;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	gp_processes_check_arrivals(session_of(engine)->processes, false);
	gp_collector_snapshot(session_of(engine)->collector, tally);
}

static void correct_whole(struct gp_engine *engine, struct gp_tally *tally)
{
	struct gp_inline *session = session_of(engine);

	gp_displaced_add(session->displaced, tally);
	gp_inline_correct_whole(session->plan, session->channel, tally, &session->switch_ns);
}

static void stop(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	if (session->stopped)
		return;
	GP_POKE(session->channel->control->enabled, false);
	gp_displaced_enable(session->displaced, false);
	gp_drain_rings(session->drain);
	gp_drain_stop(session->drain);
	gp_collector_stop(session->collector);
	session->stopped = true;
	gp_server_stop(session->server);
	GP_POKE(session->channel->control->stopped, true);
	gp_processes_check_arrivals(session->processes, true);
	gp_processes_leave(session->processes);
	gp_channel_stop(session->channel);
}

static void list_processes(struct gp_engine *engine, GArray *pids)
{
	gp_processes_list(session_of(engine)->processes, pids);
}

static bool is_probe(struct gp_engine *engine, pid_t pid, uint64_t address)
{
	return gp_processes_is_agent_code(session_of(engine)->processes, address);
}

static uint64_t own_address(struct gp_engine *engine, uint64_t address)
{
	return gp_processes_own_address(session_of(engine)->processes, address);
}

const struct gp_engine_ops gp_inline_engine = {
	.name = "inline",
	.features = GP_FEATURE_SELECTION | GP_FEATURE_VALUES | GP_FEATURE_FLOAT_REGISTERS |
		    GP_FEATURE_GUARDS | GP_FEATURE_BY_TASK | GP_FEATURE_BY_CPU |
		    GP_FEATURE_BY_CALLER | GP_FEATURE_SINGLE_SPANS,
	.counts_whole = false,
	.check = gp_inline_check,
	.describe = gp_inline_describe,
	.open = open_engine,
	.tracer = tracer,
	.attach = attach,
	.fd = fd,
	.service = service,
	.enable = enable,
	.set_probing = set_probing,
	.update = update,
	.spent = spent,
	.snapshot = snapshot,
	.correct_whole = correct_whole,
	.stop = stop,
	.close = close_engine,
	.is_probe = is_probe,
	.own_address = own_address,
	.list_processes = list_processes,
};
