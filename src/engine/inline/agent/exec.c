/*
 * Following exec(), whatever environment the target gives the new program.
 *
 * The agent makes the call itself, with its two variables at the end of a copy of that environment
 * and its three files open. If that fails, the target's own call goes ahead and fails likewise.
 */
#include "thread.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define TEXT_SLACK 256

struct environment {
	char *const *entries;
	size_t count;
	const char *preload; /* the target's own; the loader takes the last */
	bool unfit;
};

static struct environment survey(uint64_t envp)
{
	struct environment environment = { .entries = as_pointer(envp), .preload = "" };

	for (; envp && environment.entries[environment.count]; environment.count++) {
		const char *entry = environment.entries[environment.count];

		if (text_after(entry, PRELOAD))
			environment.preload = text_after(entry, PRELOAD);
		/* Another gateprof's target; a listing of libraries; a shadow stack. */
		if (text_after(entry, GP_AGENT_VARIABLE) ||
		    text_after(entry, "LD_TRACE_LOADED_OBJECTS=") ||
		    (text_after(entry, "GLIBC_TUNABLES=") && text_holds(entry, "SHSTK")))
			environment.unfit = true;
	}
	return environment;
}

static bool is_our_file(const char *path, enum gp_shared_file file)
{
	struct stat status = { 0 };

	return !SYSCALL(newfstatat, AT_FDCWD, (long)path, (long)&status) &&
	       status.st_dev == control->files[file].device &&
	       status.st_ino == control->files[file].inode;
}

/* Another user, or a process with another /proc, cannot. */
static bool open_files(int fds[GP_FILES])
{
	char path[sizeof(GP_AGENT_PATH) + 12];

	for (unsigned file = 0; file < GP_FILES; file++) {
		if (!is_our_file(control->files[file].path, file))
			return false;
		fds[file] = (int)SYSCALL(openat, AT_FDCWD, (long)control->files[file].path,
					 file == GP_FILE_ARENA ? O_RDWR : O_RDONLY);
		if (fds[file] < 0)
			return false;
	}
	put_number(put_text(path, GP_AGENT_PATH), fds[GP_FILE_AGENT]);
	return is_our_file(path, GP_FILE_AGENT);
}

/* After vfork() the memory stays behind in the parent, for the next child. */
static void release_exec_memory(struct task *task)
{
	if (task->exec_memory)
		SYSCALL(munmap, (long)task->exec_memory, (long)task->exec_bytes);
	task->exec_memory = NULL;
}

static char **extend(struct task *task, const struct environment *environment, const char *first,
		     const int *fds)
{
	size_t list_bytes = (environment->count + 3) * sizeof(char *);
	char **entries;
	char *end;

	release_exec_memory(task);
	task->exec_bytes =
		list_bytes + text_length(environment->preload) + sandbox_text_length() + TEXT_SLACK;
	entries = task->exec_memory = map_memory(0, task->exec_bytes, PROT_READ | PROT_WRITE,
						 MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (!entries)
		return NULL;
	memcpy(entries, environment->entries, environment->count * sizeof(char *));
	end = entries[environment->count] = (char *)entries + list_bytes;
	end = put_text(put_text(end, PRELOAD),
		       *environment->preload ? environment->preload : first);
	end = put_number(put_text(end, ":" GP_AGENT_PATH), fds[GP_FILE_AGENT]);
	end = entries[environment->count + 1] = end + 1;
	end = put_text(end, GP_AGENT_VARIABLE);
	for (unsigned file = 0; file < GP_FILES; file++)
		end = put_text(put_number(end, fds[file]), ",");
	sandbox_put(end);
	return entries;
}

/* Before any call that a program which is about to exec() might not make itself. */
static void learn_of_filters(void)
{
	struct gp_request *request = request_new(GP_ASK_IDENTITY);
	struct gp_reply reply;

	if (request)
		request_send(request, &reply);
}

static bool announce(int program, bool can_follow, struct gp_reply *reply)
{
	struct gp_request *request = request_new(GP_ASK_EXEC);

	if (!request)
		return false;
	request->fd = program;
	request->can_follow = can_follow;
	return request_send(request, reply);
}

/* The program; -1 if we may not look; or below that, if exec() is bound to fail. */
static int open_program(int directory, uint64_t path, int flags)
{
	long fd = SYSCALL(openat, directory, (long)path, O_PATH | O_CLOEXEC);

	if (fd == -ENOENT && flags & AT_EMPTY_PATH)
		fd = SYSCALL(fcntl, directory, F_DUPFD_CLOEXEC, 0);
	if (fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES || fd == -EFAULT)
		return -2;
	return fd < 0 ? -1 : (int)fd;
}

void follow_exec(struct task *task, int directory, uint64_t path, uint64_t argv, uint64_t envp,
		 int flags)
{
	int program = thread_is_left_out() ? -2 : open_program(directory, path, flags);
	int fds[GP_FILES] = { -1, -1, -1 };
	struct environment environment;
	struct gp_reply reply;
	char **entries = NULL;
	bool can_follow;

	if (program < -1)
		return;
	learn_of_filters();
	can_follow = !envp || seems_readable(envp, sizeof(char *));
	environment = survey(can_follow ? envp : 0);
	can_follow = can_follow && !environment.unfit && sandbox_allows_start() && open_files(fds);
	if (announce(program, can_follow, &reply) && reply.follow && sandbox_allows_start())
		entries = extend(task, &environment, reply.first, fds);
	if (program >= 0)
		SYSCALL(close, program);
	if (entries) {
		const long plain[6] = { (long)path, (long)argv, (long)entries };
		const long at[6] = { directory, (long)path, (long)argv, (long)entries, flags };
		struct gp_request *request;

		if (directory == AT_FDCWD && !flags)
			target_syscall(SYS_execve, plain);
		else
			target_syscall(SYS_execveat, at);
		release_exec_memory(task);
		if ((request = request_new(GP_TELL_EXEC_FAILED)))
			request_send(request, &reply);
	}
	for (unsigned file = 0; file < GP_FILES; file++)
		if (fds[file] >= 0)
			SYSCALL(close, fds[file]);
}
