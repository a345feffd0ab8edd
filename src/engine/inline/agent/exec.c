/*
 * Following exec(). The agent tells gateprof of the program, and the injector traces the thread so
 * as to put an agent into it. The agent then makes the call itself, since it must know if that
 * fails. The target's own call goes ahead afterwards, and fails likewise.
 */
#include "thread.h"

#include <errno.h>
#include <fcntl.h>

struct exec {
	int directory, flags;
	uint64_t path, envp;
	bool announced;
};

/* A moved call pushes its return address by hand, which a shadow stack would not see. */
static bool wants_shadow_stack(uint64_t envp)
{
	char *const *entries = as_pointer(envp);

	if (!seems_readable(envp, sizeof(*entries)))
		return false;
	for (; *entries; entries++) {
		if (text_after(*entries, "GLIBC_TUNABLES=") && text_holds(*entries, "SHSTK"))
			return true;
	}
	return false;
}

/* The program; -1 if we may not look; or below that, if exec() is bound to fail. */
static int open_program(const struct exec *exec)
{
	long fd = SYSCALL(openat, exec->directory, (long)exec->path, O_PATH | O_CLOEXEC);

	if (fd == -ENOENT && exec->flags & AT_EMPTY_PATH)
		fd = SYSCALL(fcntl, exec->directory, F_DUPFD_CLOEXEC, 0);
	if (fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES || fd == -EFAULT)
		return -2;
	return fd < 0 ? -1 : (int)fd;
}

static void announce(void *argument)
{
	struct exec *exec = argument;
	struct gp_request *request;
	struct gp_reply reply = { 0 };
	int program;

	learn_of_filters();
	program = open_program(exec);
	if (program < -1)
		return;
	process_admit_injector();
	request = request_new(GP_ASK_EXEC);
	if (request) {
		request->fd = program;
		request->shadow_stack = wants_shadow_stack(exec->envp);
		request->biases[0] = (uintptr_t)__ehdr_start;
		exec->announced = true;
	}
	if (!request || !request_send(request, &reply) || !reply.follow)
		limits_restore();
	if (program >= 0)
		SYSCALL(close, program);
}

static void tell_of_failure(void *unused)
{
	struct gp_request *request = request_new(GP_TELL_EXEC_FAILED);
	struct gp_reply reply;

	if (request)
		request_send(request, &reply);
	limits_apply();
}

void follow_exec(struct task *task, int directory, uint64_t path, uint64_t argv, uint64_t envp,
		 int flags)
{
	struct exec exec = { directory, flags, path, envp };

	if (task->is_left_out || !gateprof_lives()) {
		limits_restore();
		return;
	}
	on_agent_stack(task, announce, &exec);
	if (!exec.announced)
		return;
	if (directory == AT_FDCWD && !flags)
		target_syscall(SYS_execve, (const long[6]){ (long)path, (long)argv, (long)envp });
	else
		target_syscall(SYS_execveat, (const long[6]){ directory, (long)path, (long)argv,
							      (long)envp, flags });
	on_agent_stack(task, tell_of_failure, NULL);
}
