/*
 * attaching threads|processes count=N: prints the nanoseconds that each takes to start, call work()
 * and end. A process is a fork and an exec.
 *
 * attaching pauses: has 64 threads, of which 63 wait in epoll_wait(). At each SIGUSR1, the other
 * prints the longest that it has been held up since the last, in nanoseconds.
 */
#include "workload.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#define THREADS 64
#define NAP_NS 100000

GATED long work(long value)
{
	volatile long copy = value;

	return copy + 1;
}

static void *work_once(void *unused)
{
	work(0);
	return NULL;
}

/* It wakes now and then, so that it has counters to give back. */
static void *wait_for_events(void *unused)
{
	int fd = epoll_create1(0);
	struct epoll_event event;

	while (epoll_wait(fd, &event, 1, 50) == 0)
		work(0);
	_exit(1);
}

static void report_pauses(void)
{
	long long longest_ns = 0, last_ns;
	pthread_t thread;
	sigset_t told;

	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	sigprocmask(SIG_BLOCK, &told, NULL);
	for (int i = 1; i < THREADS; i++)
		REQUIRE(pthread_create(&thread, NULL, wait_for_events, NULL) == 0);
	for (;;) {
		int number;

		last_ns = clock_ns(CLOCK_MONOTONIC);
		number = sigtimedwait(&told, NULL, &(struct timespec){ .tv_nsec = NAP_NS });
		last_ns = clock_ns(CLOCK_MONOTONIC) - last_ns - NAP_NS;
		longest_ns = last_ns > longest_ns ? last_ns : longest_ns;
		if (number == SIGUSR1) {
			printf("%lld\n", longest_ns);
			fflush(stdout);
			longest_ns = 0;
		}
	}
}

int main(int argc, char **argv)
{
	long count = parameter(argv, "count", 1);
	long long start_ns = clock_ns(CLOCK_MONOTONIC);

	if (argc < 2)
		return (int)work(-1);
	if (strcmp(argv[1], "pauses") == 0)
		report_pauses();
	for (long i = 0; i < count; i++) {
		pthread_t thread;

		if (strcmp(argv[1], "threads") == 0)
			REQUIRE(!pthread_create(&thread, NULL, work_once, NULL) &&
				!pthread_join(thread, NULL));
		else if (fork() == 0)
			_exit(execl(argv[0], argv[0], NULL));
		else
			wait(NULL);
	}
	printf("%lld\n", (clock_ns(CLOCK_MONOTONIC) - start_ns) / count);
	return 0;
}
