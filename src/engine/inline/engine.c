/* The inline engine's table of operations. docs/inline-engine.md says how the whole works. */
#include "engine/inline/check.h"
#include "engine/inline/collect.h"
#include "engine/inline/meters.h"
#include "engine/inline/program.h"
#include "engine/inline/serve.h"
#include "engine/inline/whole.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SHORTEST_INTERRUPT_NS 150

struct gp_inline {
	struct gp_engine engine;
	struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_inline_notes *notes;
	struct gp_patch_sets *sets;
	struct gp_peers *peers;
	struct gp_displaced *displaced;
	struct gp_server *server;
	struct gp_drain *drain;
	struct gp_collector *collector;
	int inherited[GP_FILES]; /* the command's copies of the files, until it is forked */
	bool stopped;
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

static void write_plan(struct gp_inline *session)
{
	struct gp_control_file *control = session->channel->control;
	const struct gp_plan *plan = session->plan;

	control->enabled = !plan->starts_disabled;
	control->by_thread = plan->by & GP_BY_THREAD;
	control->by_process = plan->by & GP_BY_PROCESS;
	control->by_caller = plan->by & GP_BY_CALLER;
	control->by_value = plan->by & GP_BY_VALUE;
	control->delivers_all_outcomes = plan->samples;
	control->too_short_ns = too_short_for_samples_ns(plan);
	gp_meters_write(session->plan, session->channel);
}

static void close_inherited(struct gp_inline *session)
{
	for (unsigned file = 0; file < GP_FILES; file++) {
		if (session->inherited[file] >= 0)
			close(session->inherited[file]);
		session->inherited[file] = -1;
	}
}

static void close_engine(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	GP_POKE(session->channel->control->enabled, false);
	close_inherited(session);
	gp_channel_free(session->channel);
	gp_peers_free(session->peers);
	gp_collector_free(session->collector);
	gp_drain_free(session->drain);
	gp_server_free(session->server);
	gp_displaced_free(session->displaced);
	gp_patch_sets_free(session->sets);
	gp_inline_notes_free(session->notes);
	g_free(session);
}

/* The command inherits the files, so that it starts cleanly even if gateprof is killed first. */
static bool open_descriptors(struct gp_inline *session)
{
	bool opened = true;

	for (unsigned file = 0; file < GP_FILES; file++) {
		session->inherited[file] = fcntl(session->channel->fds[file], F_DUPFD_CLOEXEC, 3);
		opened &= session->inherited[file] >= 0;
	}
	return opened;
}

static struct gp_error *open_engine(struct gp_plan *plan, const struct gp_sink *sink,
				    struct gp_engine **out)
{
	struct gp_error *error = NULL;
	struct gp_channel *channel;
	struct gp_inline *session;

	GP_TRY(gp_channel_new(plan->wants_spans || plan->top || plan->samples, &channel));
	session = g_new0(struct gp_inline, 1);
	session->engine.ops = &gp_inline_engine;
	session->plan = plan;
	session->channel = channel;
	session->notes = gp_inline_notes_new();
	session->sets = gp_patch_sets_new(plan, channel, session->notes);
	session->peers = gp_peers_new(channel->control->files[GP_FILE_ARENA].inode);
	session->displaced = gp_displaced_new(plan, channel);
	session->server = gp_server_new(
		(struct gp_server_parts){ plan, sink, channel, session->sets, session->peers,
					  session->notes, session->displaced });
	session->drain = gp_drain_new(plan, sink, channel, session->notes);
	session->collector = gp_collector_new((struct gp_collector_parts){
		plan, channel, session->sets, session->peers, session->drain, session->notes });
	if (!open_descriptors(session))
		error = gp_error_errno(errno, NULL, "cannot open the inline engine's descriptors");
	if (error) {
		close_engine(&session->engine);
		return error;
	}
	write_plan(session);
	*out = &session->engine;
	return NULL;
}

/* The loader takes the last LD_PRELOAD, so the target's own can stay where it is. */
static void prepare(struct gp_engine *engine, char ***environment)
{
	struct gp_inline *session = session_of(engine);
	struct gp_program program = gp_program_vet(0, session->plan->target.program);
	const char *preload = g_environ_getenv(*environment, "LD_PRELOAD");
	const int *fds = session->inherited;
	unsigned count = g_strv_length(*environment);

	*environment = g_renew(char *, *environment, count + 3);
	(*environment)[count] =
		g_strdup_printf("LD_PRELOAD=%s:" GP_AGENT_PATH "%d",
				preload && *preload ? preload : program.first, fds[GP_FILE_AGENT]);
	(*environment)[count + 1] =
		g_strdup_printf(GP_AGENT_VARIABLE "%d,%d,%d,", fds[GP_FILE_AGENT],
				fds[GP_FILE_CONTROL], fds[GP_FILE_ARENA]);
	(*environment)[count + 2] = NULL;
	for (unsigned file = 0; file < GP_FILES; file++)
		fcntl(fds[file], F_SETFD, 0);
}

static struct gp_error *attach(struct gp_engine *engine, pid_t child)
{
	struct gp_inline *session = session_of(engine);

	close_inherited(session);
	session->channel->control->only_tid = session->plan->target.inherit ? 0 : child;
	gp_server_expect(session->server, child, session->plan->target.program);
	for (unsigned i = 0; i < session->plan->expected_objects->len; i++)
		gp_patch_sets_get(session->sets, session->plan->expected_objects->pdata[i]);
	return gp_channel_start(session->channel);
}

static int fd(struct gp_engine *engine)
{
	return session_of(engine)->channel->ready_fd;
}

static struct gp_error *service(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);
	eventfd_t unused;

	eventfd_read(session->channel->ready_fd, &unused);
	if (session->stopped)
		return NULL;
	gp_server_answer(session->server);
	gp_drain_rings(session->drain);
	gp_collector_reap(session->collector);
	return NULL;
}

static void enable(struct gp_engine *engine, bool on)
{
	struct gp_inline *session = session_of(engine);

	GP_POKE(session->channel->control->enabled, on && !session->stopped);
	gp_displaced_enable(session->displaced, on && !session->stopped);
}

static bool spent(struct gp_engine *engine)
{
	const struct gp_inline *session = session_of(engine);

	for (unsigned i = 0; i < session->plan->gates->len; i++) {
		const struct gp_gate *gate = session->plan->gates->pdata[i];

		if (gate->guard < 0 &&
		    !gp_selection_is_spent(
			    &gate->rules.selection,
			    GP_PEEK(session->channel->arena->gates[i].selected.taken)))
			return false;
	}
	return true;
}

static void snapshot(struct gp_engine *engine, struct gp_tally *tally)
{
	gp_collector_snapshot(session_of(engine)->collector, tally);
}

static void correct_whole(struct gp_engine *engine, struct gp_tally *tally)
{
	struct gp_inline *session = session_of(engine);

	gp_displaced_add(session->displaced, tally);
	gp_inline_correct_whole(session->plan, session->channel,
				gp_collector_quick_ns(session->collector), tally);
}

static void stop(struct gp_engine *engine)
{
	struct gp_inline *session = session_of(engine);

	if (session->stopped)
		return;
	GP_POKE(session->channel->control->enabled, false);
	gp_displaced_enable(session->displaced, false);
	gp_drain_rings(session->drain);
	gp_collector_stop(session->collector);
	gp_server_report_missing_agents(session->server);
	gp_channel_stop(session->channel);
	session->stopped = true;
}

static bool is_probe(struct gp_engine *engine, pid_t pid, uint64_t address)
{
	return gp_server_is_agent_code(session_of(engine)->server, address);
}

const struct gp_engine_ops gp_inline_engine = {
	.name = "inline",
	.features = GP_FEATURE_SELECTION | GP_FEATURE_VALUES | GP_FEATURE_GUARDS |
		    GP_FEATURE_BY_TASK | GP_FEATURE_BY_CALLER | GP_FEATURE_SINGLE_SPANS,
	.counts_whole = false,
	.check = gp_inline_check,
	.describe = gp_inline_describe,
	.open = open_engine,
	.prepare = prepare,
	.attach = attach,
	.fd = fd,
	.service = service,
	.enable = enable,
	.spent = spent,
	.snapshot = snapshot,
	.correct_whole = correct_whole,
	.stop = stop,
	.close = close_engine,
	.is_probe = is_probe,
};
