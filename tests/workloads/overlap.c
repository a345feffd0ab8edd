/* `threads` threads are inside hold() at once for `ms` milliseconds, `calls` times over. */
#include "workload.h"

#include <pthread.h>

static pthread_barrier_t barrier;
static long calls, ms;

GATED void hold(void)
{
	pthread_barrier_wait(&barrier);
	usleep((useconds_t)ms * 1000);
	pthread_barrier_wait(&barrier);
	BARRIER();
}

static void *work(void *unused)
{
	for (long i = 0; i < calls; i++) {
		usleep((useconds_t)ms * 1000);
		pthread_barrier_wait(&barrier);
		hold();
	}
	return NULL;
}

int main(int argc, char **argv)
{
	long threads = parameter(argv, "threads", 1);
	pthread_t ids[16];

	calls = parameter(argv, "calls", 5);
	ms = parameter(argv, "ms", 20);
	REQUIRE(threads <= 16);
	pthread_barrier_init(&barrier, NULL, (unsigned)threads);
	for (long i = 0; i < threads; i++)
		REQUIRE(pthread_create(&ids[i], NULL, work, NULL) == 0);
	for (long i = 0; i < threads; i++)
		pthread_join(ids[i], NULL);
	return 0;
}
