/*
 * Families of processes that call work(), by the first argument:
 *
 *	daemon   calls it once and goes into the background. There it waits for the file "go",
 *	         calls it 1,000 times, and writes "done".
 *	prefork  forks three workers, one of which forks another. On SIGUSR1 each calls it
 *	         100 times, and the master 7 times.
 *	busy     on SIGUSR1, `threads` threads call it `calls` times each, with `steps` steps
 *	         of other work between two calls. It prints the CPU time that this took.
 */
#include "workload.h"

#include <pthread.h>
#include <sys/wait.h>

static long calls, steps, inside;

GATED void spin(void)
{
	for (long i = 0; i < inside; i++)
		BARRIER();
}

GATED void work(void)
{
	if (inside)
		spin();
	BARRIER();
}

#ifdef __x86_64__
/* One byte, with another function right behind it: there is no room for a patch. */
__asm__(".text\n"
	".globl before_tiny, tiny, after_tiny\n"
	".type before_tiny, @function\nbefore_tiny: .nops 200\nret\n.size before_tiny, 201\n"
	".type tiny, @function\ntiny: ret\n.size tiny, 1\n"
	".type after_tiny, @function\nafter_tiny: .nops 200\nret\n.size after_tiny, 201\n");
void tiny(void);
#else
#define tiny()
#endif

static void work_times(long times)
{
	for (long i = 0; i < times; i++) {
		work();
		tiny();
		for (long j = 0; j < steps; j++)
			BARRIER();
	}
}

static void be_a_daemon(void)
{
	work();
	REQUIRE(daemon(1, 1) == 0);
	for (int waits = 0; access("go", F_OK) != 0 && waits < 6000; waits++)
		usleep(10000);
	work_times(1000);
	puts("done");
}

static void start_worker(const int go[2], int ready, int generations)
{
	char byte;

	if (fork())
		return;
	if (generations > 1)
		start_worker(go, ready, generations - 1);
	close(go[1]);
	close(ready);
	REQUIRE(read(go[0], &byte, 1) == 0);
	work_times(100);
	wait(NULL);
	exit(0);
}

static void prefork(void)
{
	int go[2], ready[2];
	char byte;

	REQUIRE(pipe(go) == 0 && pipe(ready) == 0);
	for (int i = 0; i < 3; i++)
		start_worker(go, ready[1], i ? 1 : 2);
	close(ready[1]);
	REQUIRE(read(ready[0], &byte, 1) == 0);
	announce_and_wait("ready");
	close(go[1]);
	work_times(7);
	while (wait(NULL) > 0)
		continue;
}

static void *be_busy(void *unused)
{
	work_times(calls);
	return NULL;
}

static void run_threads(long count)
{
	long long start_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	pthread_t threads[8];

	for (long i = 0; i < count; i++)
		REQUIRE(pthread_create(&threads[i], NULL, be_busy, NULL) == 0);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%lld\n", clock_ns(CLOCK_PROCESS_CPUTIME_ID) - start_ns);
}

int main(int argc, char **argv)
{
	calls = parameter(argv, "calls", 1000);
	steps = parameter(argv, "steps", 0);
	inside = parameter(argv, "inside", 0);
	if (strcmp(argv[1], "daemon") == 0) {
		be_a_daemon();
	} else if (strcmp(argv[1], "prefork") == 0) {
		prefork();
	} else {
		if (parameter(argv, "waits", 1))
			announce_and_wait("ready");
		run_threads(parameter(argv, "threads", 1));
	}
	return 0;
}
