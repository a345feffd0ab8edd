/* Programs whose profile is known. The first argument chooses one. */
#include "workload.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define US 1000LL
#define MS 1000000LL

static long calls, time_us, threads;

GATED void helper(long long time_ns)
{
	burn_cpu(time_ns);
}

GATED void inside(void)
{
	helper(time_us * US);
	BARRIER();
}

GATED void outside(void)
{
	helper(time_us * US);
	BARRIER();
}

static void *alternate(void *unused)
{
	for (long i = 0; i < calls; i++) {
		inside();
		outside();
	}
	return NULL;
}

static void in_threads(void *(*body)(void *))
{
	pthread_t started[64];

	for (long i = 0; i < threads; i++)
		REQUIRE(pthread_create(&started[i], NULL, body, &started[i]) == 0);
	for (long i = 0; i < threads; i++)
		pthread_join(started[i], NULL);
}

static void paths(char **argv)
{
	if (threads)
		in_threads(alternate);
	else
		alternate(NULL);
}

GATED void fast_path(void)
{
	burn_cpu(time_us * US);
}

GATED void slow_path(long long time_ns)
{
	burn_cpu(time_ns);
}

GATED void nap(long long time_ns)
{
	struct timespec time = { time_ns / (1000 * MS), time_ns % (1000 * MS) };

	nanosleep(&time, NULL);
	BARRIER();
}

/* One call in 50 is slow, and fails. */
GATED int request(long number, long long slow_ns, long long sleep_ns)
{
	if (number % 50 != 49) {
		fast_path();
		return 0;
	}
	slow_path(slow_ns);
	if (sleep_ns)
		nap(sleep_ns);
	return -1;
}

static void requests(char **argv)
{
	for (long i = 0; i < calls; i++)
		request(i, parameter(argv, "slow_us", 0) * US, parameter(argv, "sleep_us", 0) * US);
}

GATED void touch(long pages)
{
	take_faults(pages);
}

GATED void excluded(long pages)
{
	take_faults(pages);
}

GATED void parent(void)
{
	touch(5);
	excluded(7);
	BARRIER();
}

/* Each round takes 5 + 7 faults under parent(), and 3 more in touch() outside it. */
static void *fault_rounds(void *unused)
{
	for (long i = 0; i < calls; i++) {
		parent();
		touch(3);
	}
	return NULL;
}

static void faults(char **argv)
{
	if (threads)
		in_threads(fault_rounds);
	else
		fault_rounds(NULL);
}

static void pages(char **argv)
{
	for (long i = 0; i < calls; i++)
		touch(parameter(argv, "pages", 1000));
}

static void reads(char **argv)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	for (long i = 0; i < calls; i++) {
		REQUIRE(read(fd, buffer, sizeof(buffer)) > 0);
		helper(time_us * US);
	}
}

GATED void writes_inside(void)
{
	syscall(SYS_write, 77, "", 3);
	syscall(SYS_write, 78, "", 4);
	prctl(PR_SET_NAME, "renamed");
	BARRIER();
}

static void writes(char **argv)
{
	for (long i = 0; i < calls; i++) {
		writes_inside();
		syscall(SYS_write, 99, "", 5);
	}
}

#ifdef MODELLED
#include "retire.h"

GATED void retire_apart(long count)
{
	retire(count);
}
#endif

GATED void hold_register(long turns)
{
#ifdef __x86_64__
	register long held __asm__("r12") = 0x1234abcd;
#else
	register long held __asm__("x19") = 0x1234abcd;
#endif
	for (long i = 0; i < turns; i++) {
		__asm__ volatile("" : "+r"(held));
#ifdef MODELLED
		if (i % 10000 == 0)
			retire_apart(30000);
#endif
	}
}

static void registers(char **argv)
{
	hold_register(parameter(argv, "turns", 1000000));
}

/* Each turn waits for the last, so a busy sibling of the CPU hardly changes the pace. */
static void timed(char **argv)
{
	long long start_ns = clock_ns(CLOCK_MONOTONIC);
	unsigned long value = 1;

	for (long turns = parameter(argv, "turns", 1000000); turns > 0; turns--) {
		value *= value;
		__asm__ volatile("" : "+r"(value));
	}
	printf("%lld\n", clock_ns(CLOCK_MONOTONIC) - start_ns);
}

GATED void large_frame(void)
{
	char room[100000];

	inside();
	__asm__ volatile("" : : "r"(room) : "memory");
}

static void deep(char **argv)
{
	large_frame();
	BARRIER();
}

static int compare_slowly(const void *a, const void *b)
{
	helper(time_us * US);
	return *(const int *)a - *(const int *)b;
}

GATED void sort(void)
{
	int numbers[] = { 5, 3, 8, 1, 9, 2, 7, 4 };

	qsort(numbers, sizeof(numbers) / sizeof(*numbers), sizeof(*numbers), compare_slowly);
	BARRIER();
}

static void library(char **argv)
{
	for (long i = 0; i < calls; i++)
		sort();
}

static void *named_thread(void *name)
{
	prctl(PR_SET_NAME, name);
	touch(calls);
	return NULL;
}

static void named(char **argv)
{
	pthread_t first, second;

	REQUIRE(pthread_create(&first, NULL, named_thread, "first") == 0);
	REQUIRE(pthread_create(&second, NULL, named_thread, "second") == 0);
	pthread_join(first, NULL);
	pthread_join(second, NULL);
}

/* Three bursts of faults, each when it is told to. */
static void steps(char **argv)
{
	const char *const words[] = { "one", "two", "three" };

	for (int i = 0; i < 3; i++) {
		announce_and_wait(words[i]);
		touch(calls);
	}
}

GATED void wait_for_worker(void)
{
	pthread_t worker;

	REQUIRE(pthread_create(&worker, NULL, named_thread, "worker") == 0);
	pthread_join(worker, NULL);
}

static void delegate(char **argv)
{
	wait_for_worker();
	touch(calls);
}

static void *outlive(void *first)
{
	pthread_join((pthread_t)first, NULL);
	announce_and_wait("ready");
	touch(calls);
	exit(0);
}

/* The first thread ends, and another does the work. */
static void orphan(char **argv)
{
	pthread_t worker;

	REQUIRE(pthread_create(&worker, NULL, outlive, (void *)pthread_self()) == 0);
	pthread_exit(NULL);
}

GATED void hot_loop(void)
{
	for (long i = 0; i < calls; i++)
		hold_register(100);
	BARRIER();
}

static void hot(char **argv)
{
	hot_loop();
}

GATED void send_packet(int fd, const struct sockaddr_in *to)
{
	REQUIRE(sendto(fd, "x", 1, 0, (const struct sockaddr *)to, sizeof(*to)) == 1);
}

/* To a socket of its own, over loopback. */
static void packets(char **argv)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof(address);

	REQUIRE(bind(fd, (struct sockaddr *)&address, size) == 0);
	REQUIRE(getsockname(fd, (struct sockaddr *)&address, &size) == 0);
	for (long i = 0; i < calls; i++)
		send_packet(fd, &address);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(char **argv);
	} programs[] = {
		{ "paths", paths },	    { "requests", requests }, { "faults", faults },
		{ "pages", pages },	    { "reads", reads },	      { "writes", writes },
		{ "registers", registers }, { "deep", deep },	      { "library", library },
		{ "named", named },	    { "steps", steps },	      { "delegate", delegate },
		{ "orphan", orphan },	    { "hot", hot },	      { "timed", timed },
		{ "packets", packets },
	};

	calls = parameter(argv, "calls", 20);
	time_us = parameter(argv, "us", 2000);
	threads = parameter(argv, "threads", 0);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	for (size_t i = 0; argc > 1 && i < sizeof(programs) / sizeof(*programs); i++)
		if (strcmp(argv[1], programs[i].name) == 0)
			programs[i].run(argv);
	puts("done");
	return (int)parameter(argv, "status", 0);
}
