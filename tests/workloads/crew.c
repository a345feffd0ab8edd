/* Three threads that exist before "ready". Then the Nth calls touch() N * 10 times. */
#include "workload.h"

#include <pthread.h>

static pthread_barrier_t barrier;

GATED void touch(void)
{
	take_faults(20);
}

static void *member(void *number)
{
	printf("thread %ld is %d\n", (long)number, gettid());
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	for (long i = 0; i < (long)number * 10; i++) {
		take_faults(30);
		touch();
	}
	return NULL;
}

int main(void)
{
	pthread_t ids[3];
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	pthread_barrier_init(&barrier, NULL, 4);
	for (long i = 0; i < 3; i++)
		REQUIRE(pthread_create(&ids[i], NULL, member, (void *)(i + 1)) == 0);
	pthread_barrier_wait(&barrier);
	announce_and_wait("ready");
	pthread_barrier_wait(&barrier);
	for (long i = 0; i < 3; i++)
		pthread_join(ids[i], NULL);
	return 0;
}
