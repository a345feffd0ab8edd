/*
 * Has a thread blocked half-way through a large transfer of each kind, and prints "ready". After
 * SIGUSR1 it serves their other ends. Each call must then return the whole size, with every byte in
 * its place. With interrupts=1 it signals the threads instead, and each must return a part.
 */
#include "workload.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define SIZE (4 << 20)
#define SENT_FIRST 1000

enum kind {
	WRITE,
	WRITEV,
	SEND,
	SENDMSG,
	RECEIVE,
	KINDS
};

static unsigned char pattern[SIZE], received[SIZE];
static struct transfer {
	int ends[2]; /* it uses the second */
	long result;
	pthread_t thread;
} transfers[KINDS];

GATED void work(void)
{
	REQUIRE(getpid() > 0);
}

static void *run(void *argument)
{
	struct transfer *transfer = argument;
	struct iovec parts[] = { { pattern, 10 },
				 { pattern + 10, SIZE / 2 },
				 { pattern + 10 + SIZE / 2, SIZE / 2 - 10 } };
	int fd = transfer->ends[1];
	long kind = transfer - transfers;

	if (kind == WRITE)
		transfer->result = write(fd, pattern, SIZE);
	else if (kind == WRITEV)
		transfer->result = writev(fd, parts, 3);
	else if (kind == SEND)
		transfer->result = send(fd, pattern, SIZE, 0);
	else if (kind == SENDMSG)
		transfer->result =
			sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 3 }, 0);
	else
		transfer->result = recv(fd, received, SIZE, MSG_WAITALL);
	shutdown(fd, SHUT_RDWR);
	close(fd);
	return NULL;
}

static int waiting_bytes(int fd)
{
	int bytes = 0;

	REQUIRE(!ioctl(fd, FIONREAD, &bytes));
	return bytes;
}

static void start(enum kind kind)
{
	struct transfer *transfer = &transfers[kind];

	REQUIRE(kind <= WRITEV ? !pipe(transfer->ends)
			       : !socketpair(AF_UNIX, SOCK_STREAM, 0, transfer->ends));
	if (kind == RECEIVE)
		REQUIRE(write(transfer->ends[0], pattern, SENT_FIRST) == SENT_FIRST);
	REQUIRE(!pthread_create(&transfer->thread, NULL, run, transfer));
	while (kind == RECEIVE ? waiting_bytes(transfer->ends[1])
			       : !waiting_bytes(transfer->ends[0]))
		usleep(1000);
}

/* Moves the bytes from `*done` up to `end` at the other end. */
static void serve(enum kind kind, long *done, long end)
{
	static unsigned char buffer[SIZE];
	int fd = transfers[kind].ends[0];

	while (*done < end) {
		long size = kind == RECEIVE ? write(fd, pattern + *done, end - *done)
					    : read(fd, buffer, end - *done);

		REQUIRE(size > 0 && (kind == RECEIVE || !memcmp(buffer, pattern + *done, size)));
		*done += size;
	}
}

static void on_signal(int number)
{
}

int main(int argc, char **argv)
{
	long done[KINDS] = { [RECEIVE] = SENT_FIRST };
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
	announce_and_wait("ready");
	for (int kind = 0; kind < KINDS; kind++)
		serve(kind, &done[kind], SIZE / 4);
	announce_and_wait("served a part");
	for (int kind = 0; kind < KINDS; kind++) {
		if (interrupts)
			pthread_kill(transfers[kind].thread, SIGUSR2);
		else
			serve(kind, &done[kind], SIZE);
		pthread_join(transfers[kind].thread, NULL);
		REQUIRE(interrupts ? transfers[kind].result > 0 && transfers[kind].result < SIZE
				   : transfers[kind].result == SIZE);
	}
	REQUIRE(interrupts || !memcmp(received, pattern, SIZE));
	work();
	announce_and_wait("done");
	return 0;
}
