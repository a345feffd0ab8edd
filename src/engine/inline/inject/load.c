#include "engine/inline/inject/load.h"

#include "base/array.h"
#include "linux/proc.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define IDENTIFYING_BYTES 1024 /* they hold the build id */

/* embedded.S: the agent's ELF file, which is ours and so is trusted. */
extern const char gp_agent_file[];

static const Elf64_Ehdr *file_header(void)
{
	return (const Elf64_Ehdr *)gp_agent_file;
}

/* There is one segment of code and constants, then one of data. */
static const Elf64_Phdr *segment(uint32_t type, bool writable)
{
	const Elf64_Phdr *header = (const Elf64_Phdr *)(gp_agent_file + file_header()->e_phoff);

	while (header->p_type != type || !(header->p_flags & PF_W) == writable)
		header++;
	return header;
}

uint64_t gp_agent_code_bytes(void)
{
	return segment(PT_LOAD, true)->p_vaddr & -GP_PAGE_BYTES;
}

bool gp_agent_is_this_build(struct gp_tracee *tracee, uint64_t agent)
{
	char start[IDENTIFYING_BYTES];

	return gp_tracee_read(tracee, agent, start, sizeof(start)) &&
	       !memcmp(start, gp_agent_file, sizeof(start));
}

/* The agent imports nothing, so its only relocations add its address to a word of its data. */
static void relocate(char *image, uint64_t agent)
{
	const Elf64_Dyn *entry = (const Elf64_Dyn *)(image + segment(PT_DYNAMIC, true)->p_vaddr);
	const Elf64_Rela *relocations = NULL;
	size_t count = 0;

	for (; entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_RELA)
			relocations = (const Elf64_Rela *)(image + entry->d_un.d_ptr);
		else if (entry->d_tag == DT_RELASZ)
			count = entry->d_un.d_val / sizeof(*relocations);
	}
	for (size_t i = 0; relocations && i < count; i++)
		*(uint64_t *)(image + relocations[i].r_offset) = agent + relocations[i].r_addend;
}

static bool write_image(struct gp_tracee *tracee, uint64_t agent)
{
	const Elf64_Phdr *code = segment(PT_LOAD, false), *data = segment(PT_LOAD, true);
	size_t size = data->p_vaddr + data->p_filesz;
	g_autofree char *image = g_malloc0(size);

	g_assert(data->p_vaddr + data->p_memsz <= GP_RESIDENT_OFFSET);
	memcpy(image, gp_agent_file, code->p_filesz);
	memcpy(image + data->p_vaddr, gp_agent_file + data->p_offset, data->p_filesz);
	relocate(image, agent);
	return gp_tracee_write(tracee, agent, image, size);
}

static size_t used_bytes(const struct gp_filters *filters)
{
	return offsetof(struct gp_filters, steps) +
	       MIN(filters->n_steps, GP_FILTER_STEPS) * sizeof(filters->steps[0]);
}

bool gp_filters_from_agent(struct gp_tracee *tracee, uint64_t agent, struct gp_filters *filters)
{
	uint64_t address = GP_RESIDENT(agent, filters);

	return gp_tracee_read(tracee, address, filters, offsetof(struct gp_filters, steps)) &&
	       (!filters->n_steps || gp_tracee_read(tracee, address, filters, used_bytes(filters)));
}

static unsigned own_filters(void)
{
	static unsigned count_plus_one;
	struct gp_task_status own;

	if (!GP_PEEK(count_plus_one) && gp_proc_status(getpid(), &own))
		GP_POKE(count_plus_one, own.seccomp_filters + 1);
	return MAX(GP_PEEK(count_plus_one), 1) - 1;
}

struct gp_error *gp_filters_check_complete(const struct gp_filters *filters, pid_t tid)
{
	struct gp_task_status status;

	gp_proc_status(tid, &status);
	if (status.seccomp_mode == SECCOMP_MODE_STRICT)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "it is in seccomp's strict mode");
	if (status.seccomp_filters > (uint64_t)own_filters() + filters->n_filters)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "it has a seccomp filter that gateprof cannot read");
	return NULL;
}

/* Threads mostly have the same filters, and each is kept once. */
static bool add_filter(struct gp_filters *filters, const struct sock_filter *steps, unsigned count,
		       unsigned known)
{
	for (unsigned i = 0; i < known; i++)
		if (filters->list[i].count == count &&
		    !memcmp(&filters->steps[filters->list[i].first], steps, count * sizeof(*steps)))
			return true;
	if (filters->n_filters == GP_FILTERS || filters->n_steps + count > GP_FILTER_STEPS)
		return false;
	filters->list[filters->n_filters].first = filters->n_steps;
	filters->list[filters->n_filters++].count = count;
	memcpy(&filters->steps[filters->n_steps], steps, count * sizeof(*steps));
	filters->n_steps += count;
	return true;
}

/* Only CAP_SYS_ADMIN may read a filter. Without that, the caller has seen that there is none. */
struct gp_error *gp_filters_from_kernel(struct gp_tracee *tracee, struct gp_filters *filters)
{
	g_autofree struct sock_filter *steps = g_new(struct sock_filter, BPF_MAXINSNS);

	filters->n_filters = filters->n_steps = 0;
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(tracee)) {
		unsigned known = filters->n_filters;
		long count;

		for (long i = 0; (count = syscall(SYS_ptrace, PTRACE_SECCOMP_GET_FILTER,
						  thread->tid, i, steps)) > 0;
		     i++)
			if (!add_filter(filters, steps, count, known))
				return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
						    "it has too many seccomp filters");
	}
	return NULL;
}

struct gp_error *gp_filters_check_loading(const struct gp_filters *filters)
{
#define CALL(name, ...)                                                                            \
	{                                                                                          \
#name, SYS_##name,                                                                 \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}
	static const struct {
		const char *name;
		long number, arguments[6];
	} needed[] = {
		CALL(mmap, 0, GP_AGENT_BYTES, PROT_READ | PROT_EXEC, RESERVATION, -1),
		CALL(mmap, GP_PAGE_BYTES, GP_PAGE_BYTES, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_FIXED, 3),
		CALL(mprotect, GP_PAGE_BYTES, GP_PAGE_BYTES, PROT_READ | PROT_WRITE),
		CALL(madvise, GP_PAGE_BYTES, GP_PAGE_BYTES, MADV_WIPEONFORK),
		CALL(munmap, GP_PAGE_BYTES, GP_PAGE_BYTES),
		CALL(close, 3),
		CALL(rt_sigprocmask, SIG_SETMASK, GP_PAGE_BYTES, 0, sizeof(uint64_t)),
		CALL(gettid, 0),
	};
#undef CALL

	for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
		if (!gp_filters_allow(filters, needed[i].number, needed[i].arguments, 0))
			return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
					    "its seccomp filter forbids %s", needed[i].name);
	return NULL;
}

static bool send_descriptors(int socket, const int fds[GP_FILES])
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(GP_FILES * sizeof(int))];
	} rights = { .header = { CMSG_LEN(GP_FILES * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_control = &rights, .msg_controllen = sizeof(rights) };

	memcpy(CMSG_DATA(&rights.header), fds, GP_FILES * sizeof(int));
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/* This reaches any user and any namespace: the target makes a socket pair, and we take one end. */
static bool pass_by_socket(struct gp_tracee *tracee, const struct gp_channel *channel,
			   const struct gp_filters *filters, struct gp_start *start)
{
	const long pair[6] = { AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0,
			       (long)gp_tracee_scratch(tracee) };
	const long receive[6] = { 3, GP_PAGE_BYTES, MSG_DONTWAIT | MSG_CMSG_CLOEXEC };
	int process = (int)syscall(SYS_pidfd_open, start->pid, 0), ends[2], ours = -1;
	bool sent = false;

	if (process < 0)
		return false;
	if (gp_filters_allow(filters, SYS_recvmsg, receive, 0) &&
	    !gp_tracee_syscall(tracee, SYS_socketpair, pair) &&
	    gp_tracee_read(tracee, gp_tracee_scratch(tracee), ends, sizeof(ends))) {
		ours = (int)syscall(SYS_pidfd_getfd, process, ends[1], 0);
		sent = ours >= 0 && send_descriptors(ours, channel->fds);
		for (unsigned i = 0; i < 2 && !sent; i++)
			gp_tracee_syscall(tracee, SYS_close, (const long[6]){ ends[i] });
	}
	if (ours >= 0)
		close(ours);
	close(process);
	start->socket = sent ? ends[0] : -1;
	start->peer = sent ? ends[1] : -1;
	return sent;
}

/* For a container that bars pidfd_getfd(). It takes the same user and the same /proc. */
static bool pass_by_path(struct gp_tracee *tracee, const struct gp_channel *channel,
			 struct gp_start *start)
{
	start->socket = start->peer = -1;
	for (unsigned file = 0; file < GP_FILES; file++) {
		g_autofree char *as_seen = NULL;
		struct stat ours, theirs;

		g_snprintf(start->paths[file], sizeof(start->paths[file]), "/proc/%d/fd/%d",
			   getpid(), channel->fds[file]);
		as_seen = g_strdup_printf("/proc/%d/root%s", gp_tracee_tid(tracee),
					  start->paths[file]);
		if (fstat(channel->fds[file], &ours) || stat(as_seen, &theirs) ||
		    ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino)
			return false;
	}
	return true;
}

long gp_agent_call(struct gp_tracee *tracee, uint64_t agent, enum gp_agent_call call,
		   uint64_t first, uint64_t second)
{
	return gp_tracee_call(tracee, agent + file_header()->e_entry,
			      (const long[6]){ call, (long)first, (long)second });
}

static long start_agent(struct gp_tracee *tracee, const struct gp_channel *channel,
			const struct gp_filters *filters, struct gp_start *start, uint64_t agent)
{
	const long call[6] = { GP_CALL_START, (long)(agent + gp_agent_code_bytes()),
			       (long)(GP_AGENT_BYTES - gp_agent_code_bytes()) };

	if (!write_image(tracee, agent) ||
	    (filters->n_filters &&
	     !gp_tracee_write(tracee, GP_RESIDENT(agent, filters), filters, used_bytes(filters))))
		return -EIO;
	if (!pass_by_socket(tracee, channel, filters, start) &&
	    !pass_by_path(tracee, channel, start))
		return -EBADF;
	if (!gp_tracee_write(tracee, GP_RESIDENT(agent, start), start, sizeof(*start)))
		return -EIO;
	if (start->at_exec)
		return gp_tracee_launch(tracee, agent + file_header()->e_entry, call) ? 0 : -ESRCH;
	return gp_tracee_call(tracee, agent + file_header()->e_entry, call);
}

struct gp_error *gp_agent_load(struct gp_tracee *tracee, const struct gp_channel *channel,
			       const struct gp_filters *filters, struct gp_start start,
			       uint64_t *agent)
{
	long size = (long)gp_reservation_bytes(channel->control->arena_bytes);
	long result = gp_tracee_syscall(
		tracee, SYS_mmap,
		(const long[6]){ 0, size, PROT_READ | PROT_EXEC, RESERVATION, -1 });

	if (result < 0)
		return gp_error_errno((int)-result, NULL, "the agent cannot be mapped into it");
	*agent = result;
	start.arena_bytes = channel->control->arena_bytes;
	result = start_agent(tracee, channel, filters, &start, *agent);
	if (!result)
		return NULL;
	gp_tracee_syscall(tracee, SYS_munmap, (const long[6]){ (long)*agent, size });
	if (result == -EBADF)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "it cannot take descriptors for the agent's shared memory");
	return gp_error_errno((int)-result, NULL, "the agent cannot start in it");
}
