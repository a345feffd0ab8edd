/*
 * Forks `children` processes that call work() every millisecond, calls it once itself, and waits
 * for SIGUSR1. Then it prints how many calls there were. With serial=1 each child makes one call
 * and ends before the next is forked, and nothing waits for a signal.
 */
#include "workload.h"

#include <sys/wait.h>

static volatile struct {
	long calls, started;
	int done;
} * shared;

GATED void work(void)
{
	__atomic_fetch_add(&shared->calls, 1, __ATOMIC_RELAXED);
}

static void be_child(long serial)
{
	__atomic_fetch_add(&shared->started, 1, __ATOMIC_RELAXED);
	do {
		work();
	} while (!serial && !usleep(1000) && !shared->done);
	_exit(0);
}

int main(int argc, char **argv)
{
	long serial = parameter(argv, "serial", 0);

	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (long i = parameter(argv, "children", 0); i > 0; i--) {
		if (fork() == 0)
			be_child(serial);
		if (serial)
			wait(NULL);
	}
	if (!serial) {
		while (shared->started < parameter(argv, "children", 0))
			usleep(1000);
		work();
		printf("%d ", getpid());
		announce_and_wait("ready");
	}
	shared->done = 1;
	while (wait(NULL) > 0)
		continue;
	printf("%ld calls\n", shared->calls);
	return 0;
}
