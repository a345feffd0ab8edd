/* Starts `threads` threads that are all asleep in one read() before any of them wakes. */
#include "workload.h"

#include <pthread.h>

enum {
	MOST_THREADS = 1000,
	MARK = 77 /* the size of that read, which no other has */
};

static int ends[2];
static pthread_barrier_t started;

static void *sleep_in_read(void *unused)
{
	char bytes[MARK];

	pthread_barrier_wait(&started);
	REQUIRE(read(ends[0], bytes, sizeof(bytes)) == 0);
	return unused;
}

int main(int argc, char **argv)
{
	static pthread_t threads[MOST_THREADS];
	long count = parameter(argv, "threads", 200);

	REQUIRE(count <= MOST_THREADS && pipe(ends) == 0);
	pthread_barrier_init(&started, NULL, count + 1);
	for (long i = 0; i < count; i++)
		REQUIRE(pthread_create(&threads[i], NULL, sleep_in_read, NULL) == 0);
	pthread_barrier_wait(&started);
	usleep(500000);
	close(ends[1]);
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
