/* The calls that the injector makes: the agent's start, and its end. See ../resident.h. */
#include "faults.h"
#include "readable.h"
#include "soft.h"
#include "thread.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

const struct gp_control_file *control;
struct gp_arena *arena;
struct gp_resident *resident;
uint64_t main_stack;

/* entry.S calls this, on a stack of the agent's and with every signal blocked. */
__attribute__((visibility("hidden"))) long injector_calls(enum gp_agent_call call,
							  uint64_t argument);

static void receive_files(const struct gp_start *start, int fds[GP_FILES])
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(GP_FILES * sizeof(int))];
	} rights = { 0 };
	struct msghdr message = { .msg_control = &rights, .msg_controllen = sizeof(rights) };

	SYSCALL(close, start->peer);
	if (SYSCALL(recvmsg, start->socket, (long)&message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) >= 0 &&
	    rights.header.cmsg_len >= CMSG_LEN(0))
		memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
	SYSCALL(close, start->socket);
}

static void open_files(const struct gp_start *start, int fds[GP_FILES])
{
	for (unsigned file = 0; file < GP_FILES; file++)
		fds[file] = (int)SYSCALL(openat, AT_FDCWD, (long)start->paths[file],
					 O_CLOEXEC | (file == GP_FILE_ARENA ? O_RDWR : O_RDONLY));
}

static long map_files(const struct gp_start *start)
{
	long first = (long)(__ehdr_start + GP_AGENT_BYTES), second = first + GP_CONTROL_BYTES,
	     result;
	int fds[GP_FILES] = { -1, -1 };

	if (start->socket >= 0)
		receive_files(start, fds);
	else
		open_files(start, fds);
	result = fds[GP_FILE_CONTROL] < 0 || fds[GP_FILE_ARENA] < 0 ? -EBADF : 0;
	if (!result)
		result = SYSCALL(mmap, first, GP_CONTROL_BYTES, PROT_READ, MAP_SHARED | MAP_FIXED,
				 fds[GP_FILE_CONTROL]);
	if (result >= 0)
		result = SYSCALL(mmap, second, (long)start->arena_bytes, PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_FIXED, fds[GP_FILE_ARENA]);
	for (unsigned file = 0; file < GP_FILES; file++)
		if (fds[file] >= 0)
			SYSCALL(close, fds[file]);
	if (result < 0)
		return result;
	SYSCALL(madvise, first, (long)(GP_CONTROL_BYTES + start->arena_bytes), MADV_DONTDUMP);
	control = as_pointer(first);
	arena = as_pointer(second);
	return 0;
}

static long start(void)
{
	struct chore chore;
	long failure;

	resident = as_pointer((uintptr_t)__ehdr_start + GP_RESIDENT_OFFSET);
	resident->entries[GP_ENTRY_GENERAL] = (uintptr_t)enter_general;
	resident->entries[GP_ENTRY_GO] = (uintptr_t)enter_go;
	main_stack = resident->start.stack;
	failure = map_files(&resident->start);
	if (failure || !tasks_start(resident->start.pid))
		return failure ?: -EPERM;
	if (control->watches_mappings)
		readable_start();
	if (counts_in_software())
		resident->entries[GP_ENTRY_GENERAL] = (uintptr_t)enter_counting;
	if (resident->start.shares_tls)
		tasks_distrust_tls();
	if (!resident->start.at_exec)
		return 0;
	/* The program has yet to run an instruction, so the agent can patch it by itself. */
	chore = chore_begin(control->n_events > 1);
	limits_apply();
	modules_start();
	chore_end(&chore);
	return 0;
}

/* A child that is forked meanwhile gets `stopped`, and leaves alone what may be unmapped already.
 */
static void stop(void)
{
	static bool stopped;

	if (stopped || !arena)
		return;
	stopped = true;
	faults_stop();
	memory_begin_stop();
	threads_stop();
	soft_stop();
	modules_stop();
	memory_stop();
	limits_restore();
}

static long prepare(enum gp_dropping dropping)
{
	if (!arena)
		return -EBADF;
	modules_prepare();
	faults_start();
	if (dropping)
		threads_drop_spans(dropping);
	return 0;
}

long injector_calls(enum gp_agent_call call, uint64_t argument)
{
	long result = 0;

	if (call == GP_CALL_START)
		return start();
	sandbox_supervise(true);
	if (call == GP_CALL_STOP)
		stop();
	else if (call == GP_CALL_RECALL && arena)
		soft_recall();
	else
		result = prepare(argument);
	sandbox_supervise(false);
	return result;
}
