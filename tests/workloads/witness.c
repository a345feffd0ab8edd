/*
 * Calls leaf() and branch() from threads and children, checking their answers, until SIGUSR1 or for
 * `rounds` rounds. With linger=1 it then waits for SIGUSR1. Last, it says whether its code differs
 * from its file; with settle=1, it first gives probes that are on their way out the time to go.
 */
#include "workload.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/wait.h>

enum {
	CALLS = 50
};

extern const char __executable_start[], etext[];
static volatile sig_atomic_t released;

GATED long leaf(long value)
{
	return value * 7 + (value >> 3) + 1;
}

GATED long branch(long value)
{
	return leaf(value) + leaf(value + 1);
}

static void *work(void *unused)
{
	for (long i = 0; i < CALLS; i++)
		REQUIRE(branch(i * 8) == i * 114 + 9);
	return NULL;
}

static void one_round(void)
{
	pthread_t id;
	pid_t child;
	int status;

	work(NULL);
	REQUIRE(pthread_create(&id, NULL, work, NULL) == 0 && pthread_join(id, NULL) == 0);
	child = fork();
	if (child == 0)
		_exit(work(NULL) != NULL);
	REQUIRE(waitpid(child, &status, WUNTRACED) == child && status == 0);
	REQUIRE(dlclose(dlopen("libm.so.6", RTLD_NOW)) == 0);
}

static bool is_patched(void)
{
	static char file[1 << 16];
	size_t size = (size_t)(etext - __executable_start);
	int fd = open("/proc/self/exe", O_RDONLY);

	REQUIRE(size <= sizeof(file) && read(fd, file, size) == (ssize_t)size);
	close(fd);
	return memcmp(file, __executable_start, size) != 0;
}

static void release(int number)
{
	released = 1;
}

int main(int argc, char **argv)
{
	long rounds = parameter(argv, "rounds", -1);

	signal(SIGUSR1, release);
	printf("started as %d\n", getpid());
	fflush(stdout);
	do {
		one_round();
		usleep(500);
	} while (!released && --rounds);
	if (parameter(argv, "linger", 0))
		announce_and_wait("lingering");
	for (long tries = parameter(argv, "settle", 0) * 3000; tries && is_patched(); tries--)
		usleep(10000);
	printf("finished with its code %s\n", is_patched() ? "patched" : "intact");
	return 0;
}
