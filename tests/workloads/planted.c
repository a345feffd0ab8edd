/*
 * handle() takes about 100 us. One call in `every` is made slower by a known cause:
 *
 *	planted CAUSE [SECOND-CAUSE] [calls=N] [every=N] [us=N] [redis=PORT]
 *
 * With a port, it first has thousands of exchanges with the Redis there.
 * It prints the share of the planted time that the first cause took, by its own clock.
 */
#include "workload.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/socket.h>

static long extra_us, rounds_per_us;
static volatile long sink;
pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER, queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t answered = PTHREAD_COND_INITIALIZER;
static sem_t asked, locked, asked_inner;
static int answer[2], inner_answer[2], log_fd, ready;

static inline __attribute__((always_inline)) void work(long us)
{
	unsigned long value = 1;

	for (long i = us * rounds_per_us; i > 0; i--)
		value = value * value + i;
	sink = (long)value;
}

#define WORKER(name, us)                                                                           \
	GATED void name(void)                                                                      \
	{                                                                                          \
		work(us);                                                                          \
	}
#define CALLER(name, body)                                                                         \
	GATED void name(void)                                                                      \
	{                                                                                          \
		body;                                                                              \
		BARRIER();                                                                         \
	}

WORKER(parse, 50)
WORKER(rehash, extra_us)
WORKER(compress, extra_us)
WORKER(hash_keys, extra_us / 8)
WORKER(move_keys, extra_us / 8)
WORKER(compact, extra_us)
WORKER(backup, extra_us)
CALLER(grow, rehash())
CALLER(deep, grow())
CALLER(
	rebuild, for (int i = 0; i < 4; i++) {
		hash_keys();
		move_keys();
	})
static void (*volatile plugin)(void) = compress;
CALLER(pointer, plugin())
CALLER(faults, take_faults(extra_us))
CALLER(doze, usleep(extra_us))

GATED void scan(long us)
{
	work(us);
}

GATED void flush_log(void)
{
	static char block[4096];

	REQUIRE(pwrite(log_fd, block, 4096, 0) > 0 && fsync(log_fd) == 0);
}

static void exchange(int fd, int sends)
{
	char byte = 0;

	REQUIRE((sends ? write(fd, &byte, 1) : read(fd, &byte, 1)) == 1);
}

CALLER(lock_table, sem_post(&asked); sem_wait(&locked))
CALLER(update, pthread_mutex_lock(&table_lock); pthread_mutex_unlock(&table_lock))
CALLER(hold_lock, pthread_mutex_lock(&table_lock); sem_post(&locked); compact();
       pthread_mutex_unlock(&table_lock))
CALLER(fetch, sem_post(&asked); exchange(answer[0], 0))
CALLER(reply, compact(); exchange(answer[1], 1))
CALLER(ask_store, sem_post(&asked_inner); exchange(inner_answer[0], 0))
CALLER(hold_and_ask, pthread_mutex_lock(&table_lock); sem_post(&locked); ask_store();
       pthread_mutex_unlock(&table_lock))
CALLER(give_way, sem_post(&asked); sched_yield())

GATED void await_answer(void)
{
	pthread_mutex_lock(&queue_lock);
	sem_post(&asked);
	for (ready = 0; !ready;)
		pthread_cond_wait(&answered, &queue_lock);
	pthread_mutex_unlock(&queue_lock);
}

GATED void signal_answer(void)
{
	compact();
	pthread_mutex_lock(&queue_lock);
	ready = 1;
	pthread_cond_signal(&answered);
	pthread_mutex_unlock(&queue_lock);
}

static const struct cause {
	const char *name;
	void (*in_call)(void), (*before_call)(void), (*in_helper)(void);
} causes[] = {
	{ "deep", deep },
	{ "pointer", pointer },
	{ "spread", rebuild },
	{ "loop", NULL },
	{ "faults", faults },
	{ "sleep", doze },
	{ "fsync", flush_log },
	{ "mutex", update, lock_table, hold_lock },
	{ "condition", await_answer, NULL, signal_answer },
	{ "pipe", fetch, NULL, reply },
	{ "socket", fetch, NULL, reply },
	{ "chain", update, lock_table, hold_and_ask },
	{ "hog", give_way, NULL, backup },
};

static const struct cause *cause_named(const char *name)
{
	for (size_t i = 0; name && i < sizeof(causes) / sizeof(*causes); i++)
		if (strcmp(name, causes[i].name) == 0)
			return &causes[i];
	return NULL;
}

GATED void handle(long kind, const struct cause *cause)
{
	parse();
	scan(cause && !cause->in_call ? extra_us : 50);
	if (cause && cause->in_call)
		cause->in_call();
	BARRIER();
}

static void *helper(void *cause)
{
	pthread_setname_np(pthread_self(), "helper");
	while (sem_wait(&asked) == 0)
		((const struct cause *)cause)->in_helper();
	return NULL;
}

static void *store(void *unused)
{
	pthread_setname_np(pthread_self(), "store");
	while (sem_wait(&asked_inner) == 0) {
		compact();
		exchange(inner_answer[1], 1);
	}
	return unused;
}

static void connect_on_loopback(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);

	answer[0] = socket(AF_INET, SOCK_STREAM, 0);
	REQUIRE(listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 &&
		getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
		listen(listener, 1) == 0 &&
		connect(answer[0], (struct sockaddr *)&address, size) == 0);
	answer[1] = accept(listener, NULL, NULL);
}

static void ping_redis(long port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char reply[16];

	REQUIRE(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
	for (int i = 0; i < 3000; i++)
		REQUIRE(write(fd, "PING\r\n", 6) == 6 && read(fd, reply, sizeof(reply)) > 0);
	close(fd);
}

static void prepare(const struct cause *cause)
{
	pthread_t thread;
	cpu_set_t one;

	if (!cause)
		return;
	if (strcmp(cause->name, "socket") == 0)
		connect_on_loopback();
	if (strcmp(cause->name, "fsync") == 0)
		log_fd = open("planted.log", O_WRONLY | O_CREAT, 0600);
	if (strcmp(cause->name, "hog") == 0) {
		CPU_ZERO(&one);
		CPU_SET(sched_getcpu(), &one);
		REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
	}
	if (cause->in_helper)
		pthread_create(&thread, NULL, helper, (void *)cause);
	if (strcmp(cause->name, "chain") == 0)
		pthread_create(&thread, NULL, store, NULL);
}

int main(int argc, char **argv)
{
	const struct cause *planted[] = { cause_named(argv[1]),
					  argc > 2 ? cause_named(argv[2]) : NULL };
	long calls = parameter(argv, "calls", 3000), every = parameter(argv, "every", 50);
	long long start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), sums_ns[2] = { 0 };

	rounds_per_us = 1000;
	scan(2000);
	rounds_per_us = 2000000000LL / (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns);
	rounds_per_us = parameter(argv, "rounds", rounds_per_us);
	extra_us = parameter(argv, "us", 5000);
	REQUIRE(pipe(answer) == 0 && pipe(inner_answer) == 0);
	/* Before there are other threads, which the signal would kill. */
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	if (parameter(argv, "redis", 0))
		ping_redis(parameter(argv, "redis", 0));
	prepare(planted[0]);
	prepare(planted[1]);
	long long loop_ns = clock_ns(CLOCK_MONOTONIC);

	for (long i = 1; i <= calls; i++) {
		int which = planted[1] && i / every % 3 == 0;
		const struct cause *cause = i % every ? NULL : planted[which];

		if (cause && cause->before_call)
			cause->before_call();
		start_ns = clock_ns(CLOCK_MONOTONIC);
		handle(cause ? 7 : i % 5, cause);
		sums_ns[which] += cause ? clock_ns(CLOCK_MONOTONIC) - start_ns : 0;
	}
	(void)fprintf(stderr, "a call: %.2f\n",
		      (double)(clock_ns(CLOCK_MONOTONIC) - loop_ns) / (double)calls / 1000);
	printf("%.3f\n", (double)sums_ns[0] / (double)(sums_ns[0] + sums_ns[1] + 1));
	return 0;
}
