/*
 * Has a thread blocked half-way through a large transfer of each kind, and prints "ready". After
 * SIGUSR1 it serves their other ends. Each call must then return the whole size, with every byte in
 * its place. With interrupts=1 it signals the threads instead, and each must return a part.
 */
#include "workload.h"

#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define SIZE (4 << 20)
#define SENT_FIRST 1000

#define PARTS 1000 /* of a vector, which ends with two empty ones */
#define PEEKED 3000

enum kind {
	WRITE,
	WRITEV,
	PWRITEV2,
	SEND,
	SENDMSG,
	SENDFILE,
	RECEIVE,
	RECEIVE_MESSAGE,
	RECEIVE_DESCRIPTORS, /* two come with the last byte */
	KINDS
};

static unsigned char pattern[SIZE];
static struct transfer {
	int ends[2]; /* it uses the second */
	long result;
	pthread_t thread;
	pid_t tid;
	unsigned char received[SIZE];
} transfers[KINDS], peek, resets[2]; /* a reader and a writer, whose peers reset */

union descriptors {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(2 * sizeof(int))];
};

GATED void work(void)
{
	REQUIRE(getpid() > 0);
}

static void cut_up(unsigned char *bytes, struct iovec parts[PARTS])
{
	for (long i = 0, start = 0, end; i < PARTS; i++, start = end) {
		end = i < PARTS - 3 ? start + 10 + i % 2 * 8000 : SIZE;
		parts[i] = (struct iovec){ bytes + start, end - start };
	}
}

static long send_file(int fd)
{
	int file = memfd_create("pattern", 0);
	off_t offset = 0;
	long sent;

	REQUIRE(write(file, pattern, SIZE) == SIZE);
	sent = sendfile(fd, file, &offset, SIZE);
	REQUIRE(offset == sent);
	return sent;
}

static long receive_descriptors(int fd, struct msghdr message)
{
	union descriptors control = { 0 };
	long size;

	message.msg_control = &control;
	message.msg_controllen = sizeof(control);
	size = recvmsg(fd, &message, MSG_WAITALL);
	REQUIRE(!message.msg_flags && message.msg_controllen == (size == SIZE) * sizeof(control));
	REQUIRE(size < SIZE || control.header.cmsg_len == CMSG_LEN(2 * sizeof(int)));
	return size;
}

static void send_descriptors(int fd, unsigned char *byte)
{
	union descriptors control = { { CMSG_LEN(2 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = {
		NULL, 0, &(struct iovec){ byte, 1 }, 1, &control, sizeof(control)
	};

	REQUIRE(sendmsg(fd, &message, 0) == 1);
}

static long transfer_all(enum kind kind, int fd, unsigned char *bytes)
{
	struct iovec parts[PARTS];
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = PARTS };

	cut_up(bytes, parts);
	switch (kind) {
	case WRITE:
		return write(fd, bytes, SIZE);
	case WRITEV:
		return writev(fd, parts, PARTS);
	case PWRITEV2:
		return pwritev2(fd, parts, PARTS, -1, 0);
	case SEND:
		return send(fd, bytes, SIZE, 0);
	case SENDMSG:
		return sendmsg(fd, &message, 0);
	case SENDFILE:
		return send_file(fd);
	case RECEIVE:
		return recv(fd, bytes, SIZE, MSG_WAITALL);
	case RECEIVE_MESSAGE:
		return recvmsg(fd, &message, MSG_WAITALL);
	default:
		return receive_descriptors(fd, message);
	}
}

static void *run(void *argument)
{
	struct transfer *transfer = argument;
	enum kind kind = transfer - transfers;
	int fd = transfer->ends[1];

	__atomic_store_n(&transfer->tid, gettid(), __ATOMIC_RELEASE);
	transfer->result = transfer_all(kind, fd, kind >= RECEIVE ? transfer->received : pattern);
	shutdown(fd, SHUT_RDWR);
	close(fd);
	return NULL;
}

static void *run_peek(void *unused)
{
	__atomic_store_n(&peek.tid, gettid(), __ATOMIC_RELEASE);
	peek.result = recv(peek.ends[1], peek.received, PEEKED, MSG_WAITALL | MSG_PEEK);
	return NULL;
}

static int waiting_bytes(int fd)
{
	int bytes = 0;

	REQUIRE(!ioctl(fd, FIONREAD, &bytes));
	return bytes;
}

/* Until the thread sleeps in a system call on its descriptor. */
static void await_sleep(const struct transfer *transfer)
{
	for (int fd = -1; fd != transfer->ends[1]; usleep(1000)) {
		char path[64];
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%d/syscall",
			 __atomic_load_n(&transfer->tid, __ATOMIC_ACQUIRE));
		file = fopen(path, "r");
		if (file && fscanf(file, "%*d %i", &fd) != 1)
			fd = -1;
		if (file)
			fclose(file);
	}
}

static void start(enum kind kind)
{
	struct transfer *transfer = &transfers[kind];

	REQUIRE(kind <= PWRITEV2 ? !pipe(transfer->ends)
				 : !socketpair(AF_UNIX, SOCK_STREAM, 0, transfer->ends));
	if (kind >= RECEIVE)
		REQUIRE(write(transfer->ends[0], pattern, SENT_FIRST) == SENT_FIRST);
	REQUIRE(!pthread_create(&transfer->thread, NULL, run, transfer));
	while (kind >= RECEIVE ? waiting_bytes(transfer->ends[1])
			       : !waiting_bytes(transfer->ends[0]))
		usleep(1000);
	await_sleep(transfer);
}

/* Its buffers are small, whatever the machine's settings. */
static void connect_by_tcp(int ends[2])
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), room = 65536;
	socklen_t size = sizeof(address);

	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	REQUIRE(!setsockopt(ends[0], SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)) &&
		!setsockopt(listener, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room)));
	REQUIRE(!bind(listener, (struct sockaddr *)&address, size) && !listen(listener, 1) &&
		!getsockname(listener, (struct sockaddr *)&address, &size) &&
		!connect(ends[0], (struct sockaddr *)&address, size));
	ends[1] = accept(listener, NULL, NULL);
}

/* A reset is reported only once. After that a read sees a clean end, and a write gets SIGPIPE. */
static void *run_until_reset(void *argument)
{
	struct transfer *transfer = argument;
	long size;

	__atomic_store_n(&transfer->tid, gettid(), __ATOMIC_RELEASE);
	do
		size = transfer_all(transfer == resets ? RECEIVE : WRITE, transfer->ends[1],
				    transfer->received);
	while (size > 0);
	REQUIRE(size < 0 && errno == ECONNRESET);
	return NULL;
}

static void start_reset(struct transfer *transfer)
{
	connect_by_tcp(transfer->ends);
	REQUIRE(write(transfer->ends[0], pattern, SENT_FIRST) == SENT_FIRST);
	REQUIRE(!pthread_create(&transfer->thread, NULL, run_until_reset, transfer));
	await_sleep(transfer);
}

static void finish_reset(struct transfer *transfer)
{
	struct linger at_once = { 1, 0 };

	REQUIRE(!setsockopt(transfer->ends[0], SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	close(transfer->ends[0]);
	pthread_join(transfer->thread, NULL);
}

/* Only TCP waits for all that is peeked at. */
static void start_peek(void)
{
	connect_by_tcp(peek.ends);
	REQUIRE(write(peek.ends[0], pattern, SENT_FIRST) == SENT_FIRST);
	REQUIRE(!pthread_create(&peek.thread, NULL, run_peek, NULL));
	await_sleep(&peek);
}

static void finish_peek(void)
{
	REQUIRE(write(peek.ends[0], pattern + SENT_FIRST, PEEKED) == PEEKED);
	pthread_join(peek.thread, NULL);
	REQUIRE(peek.result == PEEKED && !memcmp(peek.received, pattern, PEEKED));
}

/* Moves the bytes from `*done` up to `end` at the other end. */
static void serve(enum kind kind, long *done, long end)
{
	static unsigned char buffer[SIZE];
	int fd = transfers[kind].ends[0], passes = kind == RECEIVE_DESCRIPTORS && end == SIZE;

	while (*done < end - passes) {
		long size = kind >= RECEIVE ? write(fd, pattern + *done, end - passes - *done)
					    : read(fd, buffer, end - *done);

		REQUIRE(size > 0 && (kind >= RECEIVE || !memcmp(buffer, pattern + *done, size)));
		*done += size;
	}
	if (passes)
		send_descriptors(fd, pattern + *done);
	if (end < SIZE)
		await_sleep(&transfers[kind]);
}

static void on_signal(int number)
{
}

int main(int argc, char **argv)
{
	long done[KINDS] = { [RECEIVE... KINDS - 1] = SENT_FIRST };
	int interrupts = (int)parameter(argv, "interrupts", 0);
	sigset_t told;

	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	sigprocmask(SIG_BLOCK, &told, NULL);
	sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	for (long i = 0; i < SIZE; i++)
		pattern[i] = i % 251;
	for (int kind = 0; kind < KINDS; kind++)
		start(kind);
	start_peek();
	start_reset(&resets[0]);
	start_reset(&resets[1]);
	announce_and_wait("ready");
	for (int kind = 0; kind < KINDS; kind++)
		serve(kind, &done[kind], SIZE / 4);
	announce_and_wait("served a part");
	for (int kind = 0; kind < KINDS; kind++) {
		await_sleep(&transfers[kind]);
		if (interrupts)
			pthread_kill(transfers[kind].thread, SIGUSR2);
		else
			serve(kind, &done[kind], SIZE);
		pthread_join(transfers[kind].thread, NULL);
		REQUIRE(interrupts ? transfers[kind].result > 0 && transfers[kind].result < SIZE
				   : transfers[kind].result == SIZE);
		REQUIRE(kind < RECEIVE ||
			!memcmp(transfers[kind].received, pattern, transfers[kind].result));
	}
	finish_peek();
	finish_reset(&resets[0]);
	finish_reset(&resets[1]);
	work();
	announce_and_wait("done");
	return 0;
}
