#include "run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	CANNOT_EXECUTE = 126,
	NO_COMMAND = 127,
	KILLED = 128,
};

/* Limits belong to the process, so this does too. */
static struct rlimit given_file_limit;

void gp_raise_file_limit(void)
{
	if (!given_file_limit.rlim_max && getrlimit(RLIMIT_NOFILE, &given_file_limit) == 0)
		setrlimit(RLIMIT_NOFILE,
			  &(struct rlimit){ given_file_limit.rlim_max, given_file_limit.rlim_max });
}

/* Until the exec, the caller's handlers would run in the child. */
static void drop_handlers(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN &&
		    action.sa_handler != SIG_DFL)
			signal(number, SIG_DFL);
	}
}

static void redirect(const int stdio[3])
{
	int copies[3];

	/* Copied first, since one may be where another goes. */
	for (int fd = 0; fd < 3; fd++)
		copies[fd] = stdio[fd] < 0 ? -1 : fcntl(stdio[fd], F_DUPFD_CLOEXEC, 3);
	for (int fd = 0; fd < 3; fd++)
		if (copies[fd] >= 0)
			dup2(copies[fd], fd);
}

static void take_surroundings(const struct gp_child *child, const struct gp_run_options *options)
{
	drop_handlers();
	if (child->ignores_sigchld)
		signal(SIGCHLD, SIG_IGN);
	if (options->redirect)
		redirect(options->stdio);
	if (options->new_session && setsid() >= 0)
		ioctl(STDOUT_FILENO, TIOCSCTTY, 0);
	if (given_file_limit.rlim_max)
		setrlimit(RLIMIT_NOFILE, &given_file_limit);
}

/* Yama admits only ancestors by itself, and file capabilities make gateprof's children untraceable.
 */
static void admit(pid_t tracer, int channel)
{
	prctl(PR_SET_PTRACER, tracer);
	prctl(PR_SET_DUMPABLE, 1);
	send(channel, "", 1, MSG_NOSIGNAL);
}

/* If gateprof dies, the read ends too, and the command runs as it would have without it. */
G_NORETURN static void wait_and_exec(int channel, const char *program, char **arguments)
{
	char go;
	int failure;

	while (read(channel, &go, 1) < 0 && errno == EINTR)
		continue;
	execvp(program, arguments);
	failure = errno;
	send(channel, &failure, sizeof(failure), MSG_NOSIGNAL);
	_exit(failure == ENOENT ? NO_COMMAND : CANNOT_EXECUTE);
}

struct gp_error *gp_child_fork(struct gp_child *child, const char *program, char **arguments,
			       pid_t tracer, const struct gp_run_options *options)
{
	struct sigaction on_child;
	sigset_t all, given;
	int ends[2];
	int failure;
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return gp_error_errno(errno, NULL, "cannot start %s", program);
	/* Where SIGCHLD is ignored, the kernel throws the exit status away. */
	sigaction(SIGCHLD, NULL, &on_child);
	child->ignores_sigchld = on_child.sa_handler == SIG_IGN;
	if (child->ignores_sigchld)
		signal(SIGCHLD, SIG_DFL);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &given);
	pid = fork();
	failure = errno;
	if (pid == 0) {
		close(ends[0]);
		take_surroundings(child, options);
		if (tracer)
			admit(tracer, ends[1]);
	}
	pthread_sigmask(SIG_SETMASK, &given, NULL);
	if (pid == 0)
		wait_and_exec(ends[1], program, arguments);
	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return gp_error_errno(failure, NULL, "cannot start %s", program);
	}
	if (tracer)
		TEMP_FAILURE_RETRY(read(ends[0], &(char){ 0 }, 1));
	child->pid = pid;
	child->channel = ends[0];
	child->exit_status = -1;
	child->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
	return child->pidfd < 0 ? gp_error_errno(errno, NULL, "cannot watch %s", program) : NULL;
}

void gp_child_release(struct gp_child *child)
{
	if (child->pid && !child->released)
		send(child->channel, "", 1, MSG_NOSIGNAL);
	child->released = true;
}

struct gp_error *gp_child_reap(struct gp_child *child, const char *name)
{
	int status = 0;
	int failure;

	while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	child->exit_status = WIFSIGNALED(status) ? KILLED + WTERMSIG(status) : WEXITSTATUS(status);
	if (recv(child->channel, &failure, sizeof(failure), MSG_DONTWAIT) != sizeof(failure))
		return NULL;
	if (failure == ENOENT)
		return gp_error_new(GP_ERROR_NO_COMMAND, NULL,
				    "cannot run %s: its interpreter or loader does not exist",
				    name);
	return gp_error_new(GP_ERROR_CANNOT_EXECUTE, NULL, "cannot run %s: %s", name,
			    g_strerror(failure));
}

void gp_child_clear(struct gp_child *child)
{
	if (!child->pid)
		return;
	if (!child->released && child->exit_status < 0) {
		kill(child->pid, SIGKILL);
		gp_error_free(gp_child_reap(child, ""));
	}
	if (child->ignores_sigchld)
		signal(SIGCHLD, SIG_IGN);
	if (child->pidfd >= 0)
		close(child->pidfd);
	close(child->channel);
}
