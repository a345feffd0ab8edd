/*
 * Shares one CPU with another process, and calls work(), which does next to nothing.
 *
 *	spins   the other process spins, so this one is preempted again and again
 *	wakes   the two wake each other before each call
 */
#include "workload.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static volatile int calls;

GATED void work(void)
{
	calls++;
}

static void stay_on_this_cpu(void)
{
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	REQUIRE(!sched_setaffinity(0, sizeof(here), &here));
}

int main(int argc, char **argv)
{
	long long end_ns = parameter(argv, "cpu_ms", 0) * 1000000;
	int there[2], back[2];
	pid_t other;
	char byte = 0;

	stay_on_this_cpu();
	REQUIRE(!pipe(there) && !pipe(back));
	if (!(other = fork())) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (!strcmp(argv[1], "spins") ||
		       (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1))
			BARRIER();
		_exit(0);
	}
	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns)
		for (int i = 0; i < 5000; i++)
			work();
	for (long i = parameter(argv, "calls", 0); i > 0; i--) {
		REQUIRE(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
		work();
	}
	kill(other, SIGKILL);
	wait(NULL);
	return 0;
}
