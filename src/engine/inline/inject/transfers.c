/*
 * A blocking write waits until all of it is written, and many programs rely on that. A stop ends
 * the wait, and if some bytes have gone already, the call returns their number. It cannot be made
 * again from its start, so the thread is sent to make another call for the rest:
 *
 *	stack:	| struct frame | red zone | frames
 *
 * The rest of a vector takes two calls: one for what is left of the part that was cut, and one for
 * the following parts, from the program's own array. So the frame is small enough for any stack.
 *
 * The transfer code adds the results up, so the thread needs no tracer to finish. A signal handler
 * that is due ends the first call before it starts, as it would have ended the program's.
 *
 * TCP reports a broken connection once, to the first call that has moved no byte. If that is ours,
 * the error is the result. Otherwise the program would next read a clean end, or get SIGPIPE.
 */
#include "engine/inline/inject/transfers.h"

#include "engine/inline/inject/dispatching.h"
#include "engine/inline/inject/transfer_frame.h"
#include "linux/maps.h"
#include "linux/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#define RED_ZONE 128
#define LONGEST_TRANSFER 0x7ffff000 /* of one system call */
#define MOST_CONTROL_BYTES 4096

/* embedded.S */
extern const char gp_transfer_code[], gp_transfer_code_returns[], gp_transfer_code_end[];

struct frame {
	uint64_t flags, rip, done;
	uint64_t rsi, rdx, r10, number; /* of the program's call */
	uint64_t first_bytes;		/* the second call follows on this result; 0 if none does */
	uint64_t second_rsi, second_rdx;
	/* For recvmsg(): more control data than this holds descriptors, which end the call. */
	uint64_t plain_control;
	int64_t fatal_result; /* this or less, but for ENOBUFS, is returned in place of the sum */
	uint64_t control_room;
	struct iovec part;
	struct msghdr first, second;
};

_Static_assert(offsetof(struct frame, rip) == FRAME_RIP &&
		       offsetof(struct frame, done) == FRAME_DONE &&
		       offsetof(struct frame, rsi) == FRAME_RSI &&
		       offsetof(struct frame, rdx) == FRAME_RDX &&
		       offsetof(struct frame, r10) == FRAME_R10 &&
		       offsetof(struct frame, number) == FRAME_NUMBER &&
		       offsetof(struct frame, first_bytes) == FRAME_FIRST_BYTES &&
		       offsetof(struct frame, second_rsi) == FRAME_SECOND_RSI &&
		       offsetof(struct frame, second_rdx) == FRAME_SECOND_RDX &&
		       offsetof(struct frame, plain_control) == FRAME_PLAIN_CONTROL &&
		       offsetof(struct frame, fatal_result) == FRAME_FATAL_RESULT &&
		       sizeof(struct frame) == FRAME_BYTES &&
		       offsetof(struct msghdr, msg_controllen) == MESSAGE_CONTROL_BYTES &&
		       offsetof(struct msghdr, msg_flags) == MESSAGE_FLAGS,
	       "transfer_frame.h");

/* NOLINTBEGIN(performance-no-int-to-ptr): these are addresses in another process */

size_t gp_transfer_code_bytes(void)
{
	return gp_transfer_code_end - gp_transfer_code;
}

uint64_t gp_transfer_code_at(uint64_t vdso)
{
	return gp_return_code_at(vdso) - gp_transfer_code_bytes();
}

uint64_t gp_transfer_return_at(uint64_t code, uint64_t pc, uint64_t sp)
{
	if (pc - code >= gp_transfer_code_bytes())
		return 0;
	return pc == code + (gp_transfer_code_returns - gp_transfer_code) ? sp : sp + FRAME_RIP;
}

static bool receives(const struct user_regs_struct *call)
{
	return call->orig_rax == SYS_recvfrom || call->orig_rax == SYS_recvmsg;
}

static int flags_of(const struct user_regs_struct *call)
{
	return (int)(call->orig_rax == SYS_sendmsg || call->orig_rax == SYS_recvmsg ? call->rdx
										    : call->r10);
}

static bool waits_for_all(const struct user_regs_struct *call)
{
	if ((long)call->rax <= 0 || call->cs != GP_USER_CODE_SEGMENT)
		return false;
	switch (call->orig_rax) {
	case SYS_write:
		return call->rax < call->rdx;
	case SYS_sendfile:
		return call->rax < call->r10;
	case SYS_writev:
		return true;
	case SYS_pwritev2:
		return (long)call->r10 == -1 && !(call->r9 & RWF_NOWAIT);
	case SYS_sendto:
	case SYS_sendmsg:
		return !(flags_of(call) & (MSG_DONTWAIT | MSG_FASTOPEN | MSG_OOB));
	case SYS_recvfrom:
	case SYS_recvmsg:
		return flags_of(call) & MSG_WAITALL &&
		       !(flags_of(call) & (MSG_DONTWAIT | MSG_OOB | MSG_ERRQUEUE));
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

enum carrier {
	CARRIER_NONE, /* a file, which takes less only when it is full */
	CARRIER_PIPE, /* or a terminal */
	CARRIER_TCP,
	CARRIER_LOCAL_STREAM,
	CARRIER_OTHER_SOCKET, /* what it receives may be a datagram, which is as long as it is */
};

static enum carrier carrier_of(pid_t tid, int fd)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, fd);
	char protocol[32] = "";
	struct statx file;

	/* The flag keeps it from asking a server, which may be the stopped process itself. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file))
		return CARRIER_NONE;
	if (!S_ISSOCK(file.stx_mode))
		return S_ISFIFO(file.stx_mode) || S_ISCHR(file.stx_mode) ? CARRIER_PIPE
									 : CARRIER_NONE;
	getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1);
	if (strstr(protocol, "TCP"))
		return CARRIER_TCP;
	return strstr(protocol, "STREAM") ? CARRIER_LOCAL_STREAM : CARRIER_OTHER_SOCKET;
}

static bool would_have_waited(const struct user_regs_struct *call, enum carrier carrier)
{
	if (receives(call))
		return carrier == CARRIER_TCP || carrier == CARRIER_LOCAL_STREAM;
	return carrier != CARRIER_NONE &&
	       (carrier != CARRIER_PIPE || call->orig_rax != SYS_sendfile);
}

/* Whether each peek starts at the same byte, which it does unless the socket has SO_PEEK_OFF. */
static bool can_peek_again(pid_t tid, int fd)
{
	int process = (int)syscall(SYS_pidfd_open, gp_proc_process_of(tid), 0);
	int socket = (int)syscall(SYS_pidfd_getfd, process, fd, 0), offset = -1;

	getsockopt(socket, SOL_SOCKET, SO_PEEK_OFF, &offset, &(socklen_t){ sizeof(offset) });
	close(socket);
	close(process);
	return socket >= 0 && offset < 0;
}

static bool holds_descriptors(struct gp_tracee *tracee, struct msghdr message)
{
	struct cmsghdr control[MOST_CONTROL_BYTES / sizeof(struct cmsghdr)];

	if (message.msg_controllen > sizeof(control) ||
	    !gp_tracee_read(tracee, (uintptr_t)message.msg_control, control,
			    message.msg_controllen))
		return true;
	message.msg_control = control;
	for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item;
	     item = CMSG_NXTHDR(&message, item))
		if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SCM_RIGHTS)
			return true;
	return false;
}

/*
 * The call has written the size of its control data over that of the buffer, so that is known only
 * from before the stop. False if it has received descriptors, which would have ended it anyway.
 */
static bool learn_of_control(struct gp_tracee *tracee, const struct gp_held_thread *thread,
			     enum carrier carrier, struct frame *frame)
{
	struct msghdr message;

	if (!gp_tracee_read(tracee, thread->registers.rsi, &message, sizeof(message)) ||
	    holds_descriptors(tracee, message))
		return false;
	frame->plain_control = carrier == CARRIER_TCP ? UINT64_MAX : message.msg_controllen;
	frame->control_room = MAX(frame->control_room, message.msg_controllen);
	if (thread->control_buffer.iov_base == message.msg_control)
		frame->control_room = MAX(frame->control_room, thread->control_buffer.iov_len);
	return true;
}

/* Fills in the frame's two calls as writev() takes them. False if nothing is left. */
static bool split_rest(struct gp_tracee *tracee, uint64_t address, size_t count,
		       struct frame *frame)
{
	g_autofree struct iovec *parts = count <= IOV_MAX ? g_new(struct iovec, count) : NULL;
	uint64_t done = frame->done;
	size_t cut = 0;

	if (!parts || !gp_tracee_read(tracee, address, parts, count * sizeof(*parts)))
		return false;
	while (count && !parts[count - 1].iov_len)
		count--;
	while (cut < count && parts[cut].iov_len <= done)
		done -= parts[cut++].iov_len;
	if (cut == count)
		return false;
	frame->part =
		(struct iovec){ (char *)parts[cut].iov_base + done, parts[cut].iov_len - done };
	frame->second_rsi = address + (cut + 1) * sizeof(*parts);
	frame->second_rdx = count - (cut + 1);
	frame->first_bytes = frame->second_rdx ? frame->part.iov_len : 0;
	return true;
}

static bool aim_at_rest_of_message(struct gp_tracee *tracee, struct user_regs_struct *call,
				   struct frame *frame)
{
	struct msghdr message;

	if (!gp_tracee_read(tracee, frame->rsi, &message, sizeof(message)) ||
	    !split_rest(tracee, (uintptr_t)message.msg_iov, message.msg_iovlen, frame))
		return false;
	/* sendmsg() has no room here: its control data has gone with the first byte. */
	frame->first = frame->second = (struct msghdr){
		.msg_iov = (struct iovec *)(call->rsp + offsetof(struct frame, part)),
		.msg_iovlen = 1,
		.msg_control = frame->control_room ? message.msg_control : NULL,
		.msg_controllen = frame->control_room,
	};
	frame->second.msg_iov = (struct iovec *)frame->second_rsi;
	frame->second.msg_iovlen = frame->second_rdx;
	call->rsi = call->rsp + offsetof(struct frame, first);
	frame->second_rsi = call->rsp + offsetof(struct frame, second);
	frame->second_rdx = frame->rdx;
	return true;
}

/* Sets the arguments for the rest, with `frame` at the call's stack pointer. False if none is left.
 */
static bool aim_at_rest(struct gp_tracee *tracee, struct user_regs_struct *call,
			struct frame *frame)
{
	switch (call->orig_rax) {
	case SYS_writev:
	case SYS_pwritev2:
		call->rsi = call->rsp + offsetof(struct frame, part);
		call->rdx = 1;
		return split_rest(tracee, frame->rsi, frame->rdx, frame);
	case SYS_sendmsg:
	case SYS_recvmsg:
		return aim_at_rest_of_message(tracee, call, frame);
	case SYS_sendfile: /* it has moved its own offset on */
		call->r10 = frame->r10 - frame->done;
		return frame->done < frame->r10;
	default:
		call->rsi = frame->rsi + frame->done;
		call->rdx = frame->rdx - frame->done;
		return frame->done < frame->rdx;
	}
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
	struct iovec theirs = { (void *)address, sizeof(*frame) };

	return process_vm_writev(tid, &ours, 1, &theirs, 1, 0) == sizeof(*frame);
}

static void send_for_rest(struct gp_tracee *tracee, struct gp_held_thread *thread,
			  enum carrier carrier)
{
	struct user_regs_struct call = thread->registers;
	struct frame frame = {
		call.eflags, call.rip, 0, call.rsi, call.rdx, call.r10, call.orig_rax
	};
	uint64_t vdso = find_vdso(thread->tid), code = gp_transfer_code_at(vdso);

	/* An earlier stop may have sent it there, and then its frame serves again. */
	if (call.rip != code + GP_SYSCALL_BYTES)
		call.rsp -= RED_ZONE + sizeof(frame);
	else if (!gp_tracee_read(tracee, call.rsp, &frame, sizeof(frame)))
		return;
	frame.done += call.rax;
	frame.fatal_result = carrier == CARRIER_TCP ? -ENETDOWN : INT64_MIN;
	if (!vdso || frame.done >= LONGEST_TRANSFER ||
	    (call.orig_rax == SYS_recvmsg && !learn_of_control(tracee, thread, carrier, &frame)) ||
	    !aim_at_rest(tracee, &call, &frame) ||
	    !gp_tracee_write(tracee, code, gp_transfer_code, gp_transfer_code_bytes()) ||
	    !push_frame(thread->tid, &frame, call.rsp))
		return;
	call.rip = code + GP_SYSCALL_BYTES;
	call.rax = -ERESTARTNOHAND;
	thread->registers = call;
	gp_thread_commit(thread);
}

/* NOLINTEND(performance-no-int-to-ptr) */

void gp_transfer_continue(struct gp_tracee *tracee, struct gp_held_thread *thread)
{
	struct user_regs_struct *call = &thread->registers;
	enum carrier carrier;

	/* Syscall User Dispatch would turn a call from the vDSO into SIGSYS. */
	if (!waits_for_all(call) || !is_blocking(thread->tid, (int)call->rdi) ||
	    gp_thread_dispatches_calls(thread))
		return;
	carrier = carrier_of(thread->tid, (int)call->rdi);
	if (!would_have_waited(call, carrier))
		return;
	if (!receives(call) || !(flags_of(call) & MSG_PEEK)) {
		send_for_rest(tracee, thread, carrier);
	} else if (carrier == CARRIER_TCP && can_peek_again(thread->tid, (int)call->rdi)) {
		call->rax = -ERESTARTNOINTR;
		gp_thread_commit(thread);
	}
}
