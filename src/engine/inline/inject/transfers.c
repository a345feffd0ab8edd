/*
 * A blocking write waits until all of it is written, and many programs rely on that. A stop ends
 * the wait, and if some bytes have gone already, the call returns their number. It cannot be made
 * again from its start, so the thread is sent to make a second call for the rest:
 *
 *	stack:	| struct frame | red zone | frames
 *
 * The transfer code adds the two results up, so the thread needs no tracer to finish. A signal
 * handler that is due ends the second call before it starts, as it would have ended the first.
 */
#include "engine/inline/inject/transfers.h"

#include "linux/maps.h"
#include "linux/proc.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#define RED_ZONE 128
#define SYSCALL_BYTES 2
#define MOST_PARTS 64		    /* that are left of a vectored write */
#define LONGEST_TRANSFER 0x7ffff000 /* of one system call */

/* embedded.S */
extern const char gp_transfer_code[], gp_transfer_code_end[];

struct frame {
	uint64_t rip, done, rsi, rdx;
	struct msghdr message;
	struct iovec parts[MOST_PARTS];
};

_Static_assert(sizeof(struct frame) == 1112, "TRANSFER_FRAME_BYTES of embedded.S");

size_t gp_transfer_code_bytes(void)
{
	return gp_transfer_code_end - gp_transfer_code;
}

uint64_t gp_transfer_code_at(uint64_t vdso)
{
	return gp_return_code_at(vdso) - gp_transfer_code_bytes();
}

static bool waits_for_all(const struct user_regs_struct *call)
{
	if ((long)call->rax <= 0 || call->cs != GP_USER_CODE_SEGMENT)
		return false;
	switch (call->orig_rax) {
	case SYS_write:
		return call->rax < call->rdx;
	case SYS_writev:
		return true;
	case SYS_sendto:
		return call->rax < call->rdx && !(call->r10 & (MSG_DONTWAIT | MSG_FASTOPEN));
	case SYS_sendmsg:
		return !(call->rdx & (MSG_DONTWAIT | MSG_FASTOPEN));
	case SYS_recvfrom:
		return call->rax < call->rdx && (int)call->r10 == MSG_WAITALL;
	default:
		return false;
	}
}

static bool is_blocking(pid_t tid, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fdinfo/%d", tid, fd);
	g_autofree char *text = NULL;
	const char *flags =
		g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, "flags:") : NULL;

	return flags && !(strtol(flags + strlen("flags:"), NULL, 8) & O_NONBLOCK);
}

/* A file takes less only when it is full, and a datagram is as long as it is. */
static bool is_stream(pid_t tid, int fd, bool receives)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, fd);
	char protocol[32] = "";
	struct statx file;

	/* The flag keeps it from asking a server, which may be the stopped process itself. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file))
		return false;
	if (!receives || !S_ISSOCK(file.stx_mode))
		return S_ISFIFO(file.stx_mode) || S_ISSOCK(file.stx_mode) || S_ISCHR(file.stx_mode);
	return getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1) > 0 &&
	       (strstr(protocol, "TCP") || strstr(protocol, "STREAM"));
}

/* Copies the parts that follow the first `done` bytes. Returns how many, or 0 for none or too many.
 */
static size_t copy_rest(struct gp_tracee *tracee, uint64_t address, size_t count, uint64_t done,
			struct iovec rest[MOST_PARTS])
{
	g_autofree struct iovec *parts = count <= IOV_MAX ? g_new(struct iovec, count) : NULL;
	size_t first = 0;

	if (!parts || !gp_tracee_read(tracee, address, parts, count * sizeof(*parts)))
		return 0;
	while (first < count && parts[first].iov_len <= done)
		done -= parts[first++].iov_len;
	if (first == count || count - first > MOST_PARTS)
		return 0;
	memcpy(rest, parts + first, (count - first) * sizeof(*parts));
	rest[0].iov_base = (char *)rest[0].iov_base + done;
	rest[0].iov_len -= done;
	return count - first;
}

/* Changes the arguments to those for the rest, with `frame` at `address`. False if there is none.
 */
static bool aim_at_rest(struct gp_tracee *tracee, struct user_regs_struct *call,
			struct frame *frame, uint64_t address)
{
	struct msghdr *message = &frame->message;
	uint64_t parts = address + offsetof(struct frame, parts);

	if (call->orig_rax == SYS_writev) {
		call->rdx = copy_rest(tracee, call->rsi, call->rdx, call->rax, frame->parts);
		call->rsi = parts;
		return call->rdx;
	}
	if (call->orig_rax != SYS_sendmsg) {
		call->rsi += call->rax;
		call->rdx -= call->rax;
		return true;
	}
	if (!gp_tracee_read(tracee, call->rsi, message, sizeof(*message)))
		return false;
	/* Its control data has gone with the first byte. */
	*message = (struct msghdr){
		.msg_iov = (struct iovec *)parts, /* NOLINT(performance-no-int-to-ptr) */
		.msg_iovlen = copy_rest(tracee, (uintptr_t)message->msg_iov, message->msg_iovlen,
					call->rax, frame->parts),
	};
	call->rsi = address + offsetof(struct frame, message);
	return message->msg_iovlen;
}

static uint64_t find_vdso(pid_t tid)
{
	g_autoptr(GArray) maps = gp_proc_maps(tid);

	return maps ? gp_vdso_in(maps) : 0;
}

/* The stack is written as the thread itself would, so that a guard page says no. */
static bool push_frame(pid_t tid, const struct frame *frame, uint64_t address)
{
	struct iovec ours = { (void *)frame, sizeof(*frame) };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec theirs = { (void *)address, sizeof(*frame) };

	return process_vm_writev(tid, &ours, 1, &theirs, 1, 0) == sizeof(*frame);
}

void gp_transfer_continue(struct gp_tracee *tracee, struct gp_held_thread *thread)
{
	struct user_regs_struct call = thread->registers;
	struct frame frame = { call.rip, 0, call.rsi, call.rdx };
	uint64_t address = call.rsp - RED_ZONE - sizeof(frame), vdso, code;

	if (!waits_for_all(&call) || !is_blocking(thread->tid, (int)call.rdi) ||
	    !is_stream(thread->tid, (int)call.rdi, call.orig_rax == SYS_recvfrom) ||
	    !(vdso = find_vdso(thread->tid)))
		return;
	code = gp_transfer_code_at(vdso);
	/* An earlier stop has sent it there, and its frame serves again. */
	if (call.rip == code + SYSCALL_BYTES) {
		address = call.rsp;
		if (!gp_tracee_read(tracee, address, &frame, sizeof(frame)))
			return;
	}
	frame.done += call.rax;
	if (frame.done >= LONGEST_TRANSFER || !aim_at_rest(tracee, &call, &frame, address) ||
	    !gp_tracee_write(tracee, code, gp_transfer_code, gp_transfer_code_bytes()) ||
	    !push_frame(thread->tid, &frame, address))
		return;
	call.rip = code + SYSCALL_BYTES;
	call.rsp = address;
	call.rax = -ERESTARTNOHAND;
	thread->registers = call;
	gp_thread_commit(thread);
}
