/* Each job has a thread of its own, since the end of a tracer lets all its tracees go at once. */
#include "engine/inline/inject/injector.h"

#include "engine/engine.h"
#include "engine/inline/inject/jobs.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOLD_STEP_US 200
#define LOOK_MS 10
#define LOOKS_WHILE_ASLEEP 10

struct gp_injector {
	pid_t pid;
	int socket;
};

struct answer {
	enum gp_error_code code; /* or 0 */
	char message[256];
	struct gp_job_report report;
};

struct worker {
	pthread_t thread;
	const struct gp_channel *channel;
	sem_t answered;
	bool cancelled, is_tracing;
	struct answer answer;
	struct gp_job job;
};

static void give_answer(struct worker *worker, struct gp_error *error)
{
	if (error) {
		worker->answer.code = gp_error_code(error);
		g_strlcpy(worker->answer.message, gp_error_message(error),
			  sizeof(worker->answer.message));
		gp_error_free(error);
	}
	sem_post(&worker->answered);
}

/* The process goes on once gateprof is done with it, or has stalled, or has ended. */
static void hold(struct worker *worker, pid_t pid)
{
	struct gp_control_file *control = worker->channel->control;
	bool offered = false;

	while (!GP_PEEK(control->stall) && !GP_PEEK(worker->cancelled)) {
		if (offered && abs(GP_PEEK(control->held)) != pid)
			return;
		if (!offered && (offered = __sync_bool_compare_and_swap(&control->held, 0, pid))) {
			__sync_bool_compare_and_swap(&control->service, GP_SERVICE_IDLE,
						     GP_SERVICE_WANTED);
			eventfd_write(worker->channel->ready_fd, 1);
		}
		g_usleep(HOLD_STEP_US);
	}
	__sync_bool_compare_and_swap(&control->held, pid, 0);
}

static void follow(struct worker *worker, struct gp_tracee *tracee)
{
	g_autofree struct gp_inheritance *inheritance = NULL;
	bool holds = worker->job.kind == GP_JOB_HOLD;
	struct gp_error *error = holds ? gp_tracee_seize(tracee, worker->job.pid)
				       : gp_job_prepare_exec(tracee, &worker->job, &inheritance);

	worker->is_tracing = !error;
	give_answer(worker, error);
	if (!worker->is_tracing)
		return;
	/* Whatever fails from here on, gateprof notices that it never hears of the program. */
	error = gp_tracee_await_exec(tracee, &worker->cancelled);
	if (!error && holds)
		hold(worker, gp_tracee_tid(tracee));
	else if (!error)
		error = gp_job_finish_exec(tracee, worker->channel, inheritance);
	gp_error_free(error);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	g_autoptr(gp_tracee) tracee = gp_tracee_new();

	if (worker->job.kind < GP_JOB_CANCEL)
		follow(worker, tracee);
	else if (worker->job.kind == GP_JOB_INSPECT)
		give_answer(worker, gp_job_inspect(tracee, &worker->job));
	else if (worker->job.kind == GP_JOB_YIELD)
		give_answer(worker, gp_job_yield(tracee, &worker->job));
	else if (worker->job.kind == GP_JOB_RECALL)
		give_answer(worker, gp_job_recall(tracee, &worker->job));
	else if (worker->job.kind == GP_JOB_SYNC)
		give_answer(worker, gp_job_sync(tracee, worker->channel, &worker->job,
						&worker->answer.report));
	else
		give_answer(worker, gp_job_remove(tracee, &worker->job, &worker->answer.report));
	return NULL;
}

/* Frees the followers that are done, and ends that of `tid`; with -1, all. */
static void reap_followers(GPtrArray *followers, pid_t tid)
{
	for (unsigned i = followers->len; i-- > 0;) {
		struct worker *worker = followers->pdata[i];

		if (tid == -1 || worker->job.pid == tid) {
			GP_POKE(worker->cancelled, true);
			pthread_kill(worker->thread, SIGALRM);
			pthread_join(worker->thread, NULL);
		} else if (pthread_tryjoin_np(worker->thread, NULL)) {
			continue;
		}
		g_ptr_array_remove_index_fast(followers, i);
	}
}

/* False once gateprof has gone. */
static bool take_job(int socket, const struct gp_channel *channel, GPtrArray *followers)
{
	g_autofree struct worker *worker = g_malloc(sizeof(*worker));
	struct answer answer = { 0 };

	memset(worker, 0, offsetof(struct worker, job));
	worker->channel = channel;
	sem_init(&worker->answered, 0, 0);
	if (recv(socket, &worker->job, sizeof(worker->job), 0) <= 0)
		return false;
	reap_followers(followers, worker->job.kind <= GP_JOB_CANCEL ? worker->job.pid : 0);
	if (worker->job.kind == GP_JOB_CANCEL) {
		/* That was all. */
	} else if (pthread_create(&worker->thread, NULL, work, worker)) {
		answer = (struct answer){ GP_ERROR_SYSTEM,
					  "no thread could be started to trace it" };
	} else if (worker->job.kind < GP_JOB_CANCEL) {
		while (sem_wait(&worker->answered))
			;
		answer = worker->answer;
		g_ptr_array_add(followers, g_steal_pointer(&worker));
	} else {
		pthread_join(worker->thread, NULL);
		answer = worker->answer;
	}
	send(socket, &answer, sizeof(answer), MSG_NOSIGNAL);
	return true;
}

struct watch {
	pid_t server; /* the thread of gateprof's that answers the agents */
	uint32_t heartbeat, stalls;
	unsigned looks_unserved;
};

/*
 * Tells the agents not to wait for a gateprof that is stopped, or that sleeps on something else
 * while they ask. One that only lacks a CPU, or is at work on an answer, is waited for.
 */
static void look_at_gateprof(struct watch *watch, struct gp_control_file *control)
{
	bool is_silent = GP_PEEK(control->heartbeat) == watch->heartbeat;
	struct gp_task_status status = { 0 };
	bool stalled;

	watch->heartbeat = GP_PEEK(control->heartbeat);
	if (is_silent || GP_PEEK(control->service) == GP_SERVICE_WANTED)
		gp_proc_status(watch->server, &status);
	if (status.state == 'S' && GP_PEEK(control->service) == GP_SERVICE_WANTED)
		watch->looks_unserved++;
	else
		watch->looks_unserved = 0;
	stalled =
		g_ascii_toupper(status.state) == 'T' || watch->looks_unserved >= LOOKS_WHILE_ASLEEP;
	if (stalled != !!GP_PEEK(control->stall))
		GP_POKE(control->stall, stalled ? ++watch->stalls : 0);
}

static void close_all_but(int socket, const struct gp_channel *channel)
{
	const int kept[] = { socket, channel ? channel->ready_fd : -1,
			     channel ? channel->fds[GP_FILE_CONTROL] : -1,
			     channel ? channel->fds[GP_FILE_ARENA] : -1 };
	int highest = MAX(MAX(kept[0], kept[1]), MAX(kept[2], kept[3]));

	for (int fd = 0; fd < highest; fd++)
		if (fd != kept[0] && fd != kept[1] && fd != kept[2] && fd != kept[3])
			close(fd);
	closefrom(highest + 1);
}

G_NORETURN static void serve(int socket, const struct gp_channel *channel, pid_t server)
{
	GPtrArray *followers = g_ptr_array_new_with_free_func(g_free);
	struct pollfd readable = { socket, POLLIN };
	struct watch watch = { server };
	pid_t pid = getpid();
	sigset_t blocked;

	setsid();
	prctl(PR_SET_NAME, GP_INJECTOR_NAME);
	close_all_but(socket, channel);
	signal(SIGCHLD, SIG_DFL);
	gp_tracee_init();
	sigfillset(&blocked);
	sigdelset(&blocked, SIGALRM);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	send(socket, &pid, sizeof(pid), MSG_NOSIGNAL);
	while (poll(&readable, 1, LOOK_MS) <= 0 || take_job(socket, channel, followers))
		if (channel && !readable.revents)
			look_at_gateprof(&watch, channel->control);
	if (channel)
		GP_POKE(channel->control->enabled, false);
	reap_followers(followers, -1);
	_exit(0);
}

/* It is a grandchild, so that a program which uses the library finds no strange child of its own.
 */
struct gp_error *gp_injector_start(const struct gp_channel *channel, struct gp_injector **out)
{
	struct gp_injector injector = { 0 };
	pid_t server = gettid(), child;
	sigset_t all, before;
	int ends[2], failure;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return gp_error_errno(errno, NULL, "cannot start the inline engine's injector");
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	child = fork();
	if (!child) {
		if (!fork())
			serve(ends[1], channel, server);
		_exit(0);
	}
	failure = child < 0 ? errno : EAGAIN;
	close(ends[1]);
	if (child > 0)
		waitpid(child, NULL, 0);
	injector.socket = ends[0];
	if (recv(ends[0], &injector.pid, sizeof(injector.pid), 0) != sizeof(injector.pid))
		close(ends[0]);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!injector.pid)
		return gp_error_errno(failure, NULL, "cannot start the inline engine's injector");
	*out = g_memdup2(&injector, sizeof(injector));
	return NULL;
}

/* A command that has yet to exec has a copy of the descriptor, so closing it would not do. */
void gp_injector_free(struct gp_injector *injector)
{
	if (!injector)
		return;
	shutdown(injector->socket, SHUT_RDWR);
	close(injector->socket);
	g_free(injector);
}

pid_t gp_injector_pid(const struct gp_injector *injector)
{
	return injector->pid;
}

pid_t gp_injector_take_held(struct gp_channel *channel)
{
	pid_t pid = GP_PEEK(channel->control->held);

	return pid > 0 && __sync_bool_compare_and_swap(&channel->control->held, pid, -pid) ? pid
											   : 0;
}

void gp_injector_release_held(struct gp_channel *channel)
{
	GP_POKE(channel->control->held, 0);
}

bool gp_is_injector(pid_t tid)
{
	g_autofree char *name = gp_proc_name(tid);

	return !name || !strcmp(name, GP_INJECTOR_NAME);
}

struct gp_error *gp_injector_do(struct gp_injector *injector, const struct gp_job *job,
				struct gp_job_report *report)
{
	size_t size = offsetof(struct gp_job, sets) + job->n_sets * sizeof(job->sets[0]);
	struct answer answer;

	if (TEMP_FAILURE_RETRY(send(injector->socket, job, size, MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recv(injector->socket, &answer, sizeof(answer), 0)) !=
		    sizeof(answer))
		return gp_error_new(GP_ERROR_SYSTEM, NULL, "gateprof's injector was killed");
	if (report)
		*report = answer.report;
	return answer.code ? gp_error_new(answer.code, NULL, "%s", answer.message) : NULL;
}

struct gp_error *gp_injector_ask(struct gp_injector *injector, enum gp_job_kind kind, pid_t pid,
				 uint64_t agent)
{
	g_autofree struct gp_job *job = g_malloc(sizeof(*job));

	memset(job, 0, offsetof(struct gp_job, sets));
	job->kind = kind;
	job->pid = pid;
	job->agent = agent;
	return gp_injector_do(injector, job, NULL);
}
