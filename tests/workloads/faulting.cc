// Turns faults into exceptions, and cancels a thread anywhere. Build with -fnon-call-exceptions.
#include "workload.h"

#include <pthread.h>

static volatile long spins;

GATED int load(const int *from)
{
	return *from + 1;
}

GATED void spin(long count)
{
	while (count--)
		spins = spins + 1;
}

struct Guard {
	~Guard()
	{
		puts("cleaned up");
	}
};

static void *cancelled(void *)
{
	void (*volatile call)(long) = spin;
	Guard guard;

	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
	call(1L << 50);
	return NULL;
}

int main()
{
	struct sigaction action = {};
	pthread_t thread;
	int one = 1;

	action.sa_handler = [](int number) { throw number; };
	action.sa_flags = SA_NODEFER;
	sigaction(SIGSEGV, &action, NULL);
	for (int call = 0; call < 4; call++) {
		try {
			printf("%d\n", load(call % 2 ? NULL : &one));
		} catch (int) {
			puts("caught");
		}
	}
	REQUIRE(pthread_create(&thread, NULL, cancelled, NULL) == 0);
	while (!spins)
		usleep(100);
	pthread_cancel(thread);
	pthread_join(thread, NULL);
	return 3;
}
