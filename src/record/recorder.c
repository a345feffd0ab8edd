/* The public recorder. It listens to a run, in a shift for each plan that the run has. */
#include "record/session.h"

#include "base/output.h"
#include "plan/target.h"
#include "pmu/sampling.h"
#include "run/run.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define SPANS_BEFORE_DRAIN 32768

struct gp_recorder {
	struct gp_journal *journal;
	char *path, **command_line;
	struct shift *current; /* the last one to attach */
};

struct shift {
	struct gp_recorder *recorder;
	struct gp_run *run;
	struct gp_sampling *sampling;
	struct gp_record_setup setup;
	struct gp_session *session; /* from the time that it attaches */
	int timer_fd;		    /* the run drains the rings when it expires */
	int rings_fd, stop_fd;	    /* what the drain thread waits for */
	GThread *drain_thread;
	bool watching, shut, hurried;
	bool holds_engine; /* until the samplers are ready */
};

static const struct gp_listener listener;

static struct gp_error *listen_to(void *recorder, struct gp_run *run)
{
	struct shift *shift = g_new0(struct shift, 1);

	*shift = (struct shift){ recorder, run, .timer_fd = -1, .rings_fd = -1, .stop_fd = -1 };
	gp_run_listen(run, &listener, shift);
	return NULL;
}

static struct gp_error *on_replace(void *context, struct gp_run *run)
{
	return listen_to(((struct shift *)context)->recorder, run);
}

static struct gp_error *on_plan(void *context, struct gp_run *run, struct gp_plan *plan)
{
	struct shift *shift = context;

	/* A target that is already running would have spans before there is a sampler. */
	shift->holds_engine = !gp_target_is_command(&plan->target) && !plan->starts_disabled &&
			      !plan->spec->dry_run;
	plan->starts_disabled |= shift->holds_engine;
	plan->samples = true;
	return gp_sampling_new(plan, &shift->sampling);
}

static void on_describe(void *context, GString *out)
{
	gp_sampling_describe(((struct shift *)context)->sampling, out);
}

static void set_timer(struct shift *shift, long ns)
{
	struct itimerspec times = { .it_value.tv_nsec = ns };

	timerfd_settime(shift->timer_fd, 0, &times, NULL);
}

/* A recording that is full or cannot go on is no reason to disturb the target. */
static void shut_if_done(struct shift *shift)
{
	if (shift->shut || (!shift->setup.journal->failure && !gp_session_spent(shift->session)))
		return;
	shift->shut = true;
	gp_session_enable(shift->session, false);
	gp_engines_enable(shift->setup.engines, false);
	gp_run_spent(shift->run);
}

static struct gp_error *on_ready(void *context, int fd)
{
	struct shift *shift = context;
	uint64_t expirations;

	if (read(shift->timer_fd, &expirations, sizeof(expirations)) < 0 && errno != EAGAIN)
		return gp_error_errno(errno, NULL, "cannot read a timer");
	if (gp_run_done(shift->run))
		return NULL;
	/* Before the drain, so that it cannot put off an expiry that a full ring asks for
	 * meanwhile. */
	set_timer(shift, gp_session_patience_ns(shift->session));
	GP_TRY(gp_session_drain(shift->session));
	shift->hurried = false;
	shut_if_done(shift);
	return NULL;
}

/*
 * A perf descriptor says only once that its ring is filling, to whoever asks first. In the run's
 * epoll set that would be the caller's poll() of gp_run_fd(), and gp_run_step() would then find
 * nothing to do. So a thread asks, and makes the timer expire, which stays so until it is read.
 */
static void *drain_when_full(void *context)
{
	struct shift *shift = context;
	struct epoll_event event = { 0 };
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	while (!event.data.ptr)
		if (epoll_wait(shift->rings_fd, &event, 1, -1) > 0)
			set_timer(shift, 1);
	return NULL;
}

static struct gp_error *watch(struct shift *shift)
{
	struct epoll_event stop = { EPOLLIN, { .ptr = shift } };
	g_autoptr(GError) refusal = NULL;

	shift->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	shift->rings_fd = epoll_create1(EPOLL_CLOEXEC);
	shift->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (shift->timer_fd < 0 || shift->rings_fd < 0 || shift->stop_fd < 0 ||
	    epoll_ctl(shift->rings_fd, EPOLL_CTL_ADD, shift->stop_fd, &stop))
		return gp_error_errno(errno, NULL, "cannot wait for samples");
	set_timer(shift, gp_session_patience_ns(shift->session));
	GP_TRY(gp_session_watch(shift->session, shift->rings_fd));
	shift->drain_thread = g_thread_try_new("gateprof-rings", drain_when_full, shift, &refusal);
	if (!shift->drain_thread)
		return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot wait for samples: %s",
				    refusal->message);
	GP_TRY(gp_run_watch(shift->run, shift->timer_fd, on_ready, shift));
	shift->watching = true;
	return NULL;
}

static void unwatch(struct shift *shift)
{
	if (shift->drain_thread) {
		eventfd_write(shift->stop_fd, 1);
		g_thread_join(g_steal_pointer(&shift->drain_thread));
	}
	if (shift->watching)
		gp_run_unwatch(shift->run, shift->timer_fd);
	shift->watching = false;
}

static void begin_journal(struct gp_recorder *recorder, const struct gp_engine *engine)
{
	struct gp_journal *journal = recorder->journal;
	struct gp_fact_begin body = { GP_FORMAT_VERSION };
	size_t start = gp_journal_start_fact(journal, GP_FACT_BEGIN, &body, sizeof(body));

	gp_journal_text(journal, engine ? engine->ops->name : "none");
	gp_journal_end(journal, start);
	gp_journal_describe_machine(journal, (const char *const *)recorder->command_line);
}

static struct gp_error *on_attach(void *context, pid_t child)
{
	struct shift *shift = context, *last = shift->recorder->current;
	struct gp_recorder *recorder = shift->recorder;
	struct gp_writer *writer = recorder->journal->writer;
	/* Beside the recording, since the folder for temporary files is often memory. */
	g_autofree char *folder = writer && gp_writer_is_file(writer)
					  ? g_path_get_dirname(recorder->path)
					  : g_strdup(g_get_tmp_dir());

	shift->setup = (struct gp_record_setup){ gp_run_plan(shift->run),
						 shift->sampling,
						 recorder->journal,
						 gp_engines_first(gp_run_engines(shift->run)),
						 .engines = gp_run_engines(shift->run),
						 .resumed = last };
	if (last) {
		GP_TRY(gp_session_drain(last->session));
		shift->setup.first_gate = last->setup.first_gate + last->setup.plan->gates->len;
	} else {
		begin_journal(recorder, shift->setup.engine);
	}
	shift->session = gp_session_new(&shift->setup, shift->sampling);
	GP_TRY(gp_session_start(shift->session, child, folder));
	GP_TRY(gp_journal_flush(recorder->journal, true));
	GP_TRY(watch(shift));
	if (last)
		gp_session_enable(last->session, false);
	if (shift->holds_engine) {
		gp_run_plan(shift->run)->starts_disabled = false;
		gp_session_enable(shift->session, true);
		gp_run_enable(shift->run, true);
	}
	recorder->current = shift;
	recorder->journal->summary.gated |= shift->sampling->gated;
	return NULL;
}

static void on_span(void *context, const struct gp_span_record *span)
{
	struct shift *shift = context;

	if (shift->watching && gp_session_take_span(shift->session, span) > SPANS_BEFORE_DRAIN &&
	    !shift->hurried) {
		shift->hurried = true;
		set_timer(shift, 1);
	}
}

static void on_enable(void *context, bool on)
{
	struct shift *shift = context;

	if (shift->watching && !shift->shut)
		gp_session_enable(shift->session, on);
}

static void on_probes_out(void *context)
{
	struct shift *shift = context;

	if (shift->watching && !shift->shut)
		gp_session_lose_spans(shift->session);
}

static struct gp_error *on_control(void *context, const char *line, bool *known)
{
	static const struct {
		const char *word, *argument;
		struct gp_error *(*run)(struct gp_session *session, const char *argument);
	} commands[] = {
		{ "add", "EVENT", gp_session_add },
		{ "remove", "NAME", gp_session_remove },
	};
	struct shift *shift = context;
	size_t length = strcspn(line, " \t");
	g_autofree char *argument = g_strstrip(g_strdup(line + length));

	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
		if (length != strlen(commands[i].word) ||
		    g_ascii_strncasecmp(line, commands[i].word, length) != 0)
			continue;
		*known = true;
		if (!*argument)
			return gp_error_new(GP_ERROR_USAGE, NULL, "write '%s %s'", commands[i].word,
					    commands[i].argument);
		if (!shift->watching || gp_run_done(shift->run))
			return gp_error_new(GP_ERROR_USAGE, NULL, "the recording has ended");
		return commands[i].run(shift->session, argument);
	}
	return NULL;
}

static struct gp_error *on_stop(void *context)
{
	struct shift *shift = context;
	struct gp_recorder *recorder = shift->recorder;

	if (!shift->watching)
		return NULL;

	g_autoptr(gp_tally) tally = gp_run_tally(shift->run);

	unwatch(shift);
	gp_session_end(shift->session, tally);
	if (shift != recorder->current)
		return NULL;
	if (!recorder->journal->failure)
		return gp_journal_finish(recorder->journal);
	gp_error_free(gp_journal_flush(recorder->journal, true));
	return g_steal_pointer(&recorder->journal->failure);
}

static void on_close(void *context)
{
	struct shift *shift = context;
	const int fds[] = { shift->timer_fd, shift->rings_fd, shift->stop_fd };

	unwatch(shift);
	for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	if (shift->recorder->current == shift)
		shift->recorder->current = NULL;
	g_clear_pointer(&shift->session, gp_session_free);
	gp_sampling_free(shift->sampling);
	g_free(shift);
}

static const struct gp_listener listener = {
	.plan = on_plan,
	.describe = on_describe,
	.attach = on_attach,
	.span = on_span,
	.enable = on_enable,
	.probes_out = on_probes_out,
	.control = on_control,
	.replace = on_replace,
	.stop = on_stop,
	.close = on_close,
};

struct gp_error *gp_recorder_new(const struct gp_recorder_options *given, struct gp_recorder **out)
{
	struct gp_recorder_options options = { 0 };
	struct gp_journal *journal;
	g_autofree char *path = NULL;

	memcpy(&options, given, MIN(given->size, sizeof(options)));
	if (options.path)
		GP_TRY(gp_output_expand(options.path, &path));
	GP_TRY(gp_journal_new(path, options.visitor, &journal));
	*out = g_new0(struct gp_recorder, 1);
	journal->max_bytes = options.max_bytes;
	(*out)->journal = journal;
	(*out)->path = g_steal_pointer(&path);
	(*out)->command_line = g_strdupv((char **)options.command_line);
	return NULL;
}

void gp_recorder_free(struct gp_recorder *recorder)
{
	if (!recorder)
		return;
	gp_journal_free(recorder->journal);
	g_strfreev(recorder->command_line);
	g_free(recorder->path);
	g_free(recorder);
}

static struct gp_error *make_run(struct gp_recorder *recorder, struct gp_spec *spec,
				 const struct gp_run_options *options, struct gp_run **out)
{
	g_autofree char *events = NULL;

	if (spec->mem && !gp_spec_get(spec, "event")) {
		GP_TRY(gp_memory_events(&events));
		GP_TRY(gp_spec_set(spec, "event", events));
	}
	if (spec->waits && spec->purpose == GP_FOR_RECORD && spec->events->len)
		return gp_error_new(GP_ERROR_USAGE, "leave out -e",
				    "--waits samples time, and nothing else");
	if (spec->waits && spec->purpose == GP_FOR_RECORD)
		GP_TRY(gp_spec_set(spec, "event", "duration_time"));
	GP_TRY(gp_run_new(spec, options, out));
	return listen_to(recorder, *out);
}

struct gp_error *gp_recorder_start(struct gp_recorder *recorder, const struct gp_spec *spec,
				   const struct gp_run_options *options, struct gp_run **out)
{
	g_autoptr(gp_spec) own = gp_spec_copy(spec, spec->purpose);
	struct gp_run *run;

	GP_TRY(make_run(recorder, own, options, &run));

	struct gp_error *error = gp_run_begin(run);

	/* Only now, so that a run that is refused does not cost the last recording its name. */
	if (!error && recorder->journal->writer)
		error = gp_writer_publish(recorder->journal->writer);
	if (error)
		gp_run_close(run);
	else
		*out = run;
	return error;
}

struct gp_error *gp_recorder_describe(const struct gp_spec *spec, bool json, char **out)
{
	g_autoptr(gp_spec) own = gp_spec_copy(spec, spec->purpose);
	struct gp_recorder recorder = { 0 };
	struct gp_run *run;

	GP_TRY(gp_spec_set(own, "dry-run", NULL));
	GP_TRY(make_run(&recorder, own, NULL, &run));

	struct gp_error *error = gp_run_dry(run, json, out);

	gp_run_close(run);
	return error;
}

struct gp_error *gp_recorder_save(struct gp_recorder *recorder, const char *pattern)
{
	const struct shift *shift = recorder->current;
	g_autofree char *path = NULL;

	if (!recorder->journal->writer || !gp_writer_is_file(recorder->journal->writer))
		return gp_error_new(GP_ERROR_USAGE, NULL, "the recording was not kept in a file");
	GP_TRY(gp_output_expand(pattern, &path));
	if (shift && shift->watching && !gp_run_done(shift->run))
		GP_TRY(gp_session_drain(shift->session));
	return gp_journal_save(recorder->journal, path);
}

const struct gp_recorder_summary *gp_recorder_summary(struct gp_recorder *recorder)
{
	struct gp_journal *journal = recorder->journal;

	journal->summary.path = recorder->path;
	journal->summary.bytes = journal->writer ? gp_writer_bytes(journal->writer) : 0;
	return &journal->summary;
}

const char *gp_recorder_notice(const struct gp_recorder *recorder, size_t index)
{
	const GPtrArray *notes = recorder->journal->notes;

	return index < notes->len ? notes->pdata[index] : NULL;
}

const struct gp_recording *gp_recorder_recording(const struct gp_recorder *recorder)
{
	return recorder->journal->live;
}
