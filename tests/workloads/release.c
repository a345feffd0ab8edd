/*
 * release PID...: lets go of processes that wait for SIGUSR1, and waits for their end. As the
 * command of an attached gateprof, it starts only once the probes are in place.
 */
#include "workload.h"

#include <poll.h>
#include <sys/pidfd.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		pid_t pid = (pid_t)strtol(argv[i], NULL, 10);
		struct pollfd end = { .fd = pidfd_open(pid, 0), .events = POLLIN };

		REQUIRE(end.fd >= 0 && kill(pid, SIGUSR1) == 0);
		REQUIRE(poll(&end, 1, -1) == 1);
	}
	return 0;
}
