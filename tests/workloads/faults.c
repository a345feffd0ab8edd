/* Each thread calls touch() `calls` times: `inside` page faults within it, `outside` between. */
#include "workload.h"

#include <pthread.h>

static long calls, inside, outside;

GATED void touch(long pages)
{
	take_faults(pages);
}

static void *work(void *unused)
{
	for (long i = 0; i < calls; i++) {
		take_faults(outside);
		touch(inside);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	long threads = parameter(argv, "threads", 0);
	pthread_t ids[256];

	calls = parameter(argv, "calls", 1);
	inside = parameter(argv, "inside", 500);
	outside = parameter(argv, "outside", 0);
	REQUIRE(threads <= 256);
	/* Binds the library calls and maps their code, which would otherwise fault in the gate. */
	take_faults(1);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	if (threads == 0)
		work(NULL);
	for (long i = 0; i < threads; i++)
		REQUIRE(pthread_create(&ids[i], NULL, work, NULL) == 0);
	for (long i = 0; i < threads; i++)
		pthread_join(ids[i], NULL);
	return (int)parameter(argv, "status", 0);
}
