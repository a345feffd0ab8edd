/*
 * Two threads wake each other thousands of times a second. A third, which starts meanwhile, works
 * only after a long calm. Prints the CPU time of the pair, and the third's id and CPU time, in ns.
 */
#include "workload.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>

#define ROUNDS 4000

static sem_t turns[2], calm;
static long long pair_ns, late_ns;
static long late_tid;

static void take_turns(int self, int rounds)
{
	for (int i = 0; i < rounds; i++) {
		sem_wait(&turns[self]);
		burn_cpu(30000);
		sem_post(&turns[!self]);
	}
}

static void *partner(void *unused)
{
	take_turns(1, ROUNDS);
	pair_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	return unused;
}

static void *late(void *unused)
{
	sem_wait(&calm);
	burn_cpu(150000000);
	late_tid = syscall(SYS_gettid);
	late_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	return unused;
}

int main(void)
{
	pthread_t threads[2];

	sem_init(&turns[0], 0, 1);
	sem_init(&turns[1], 0, 0);
	sem_init(&calm, 0, 0);
	REQUIRE(pthread_create(&threads[0], NULL, partner, NULL) == 0);
	take_turns(0, ROUNDS / 2);
	REQUIRE(pthread_create(&threads[1], NULL, late, NULL) == 0);
	take_turns(0, ROUNDS / 2);
	pthread_join(threads[0], NULL);
	usleep(1300000);
	sem_post(&calm);
	pthread_join(threads[1], NULL);
	printf("%lld %ld %lld\n", pair_ns + clock_ns(CLOCK_THREAD_CPUTIME_ID), late_tid, late_ns);
	return 0;
}
