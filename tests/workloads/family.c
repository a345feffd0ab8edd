/*
 * family HOW [LIBRARY]: calls touch() 3 times, has a relative call it 5 times, and calls it 3
 * times more. Each call takes 20 page faults.
 */
#include "workload.h"

#include <dlfcn.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

GATED void touch(void)
{
	take_faults(20);
}

static void call(void (*function)(void), int times)
{
	while (times--) {
		take_faults(30);
		function();
	}
}

static void *relative(void *unused)
{
	call(touch, 5);
	return NULL;
}

static void reap(pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void by_thread(char **again)
{
	pthread_t id;

	REQUIRE(pthread_create(&id, NULL, relative, NULL) == 0);
	pthread_join(id, NULL);
}

static void by_fork(char **again)
{
	pid_t child = fork();

	if (child == 0)
		_exit(relative(NULL) != NULL);
	reap(child);
}

static void by_raw_fork(char **again)
{
	pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (child == 0)
		_exit(relative(NULL) != NULL);
	reap(child);
}

static void by_switching_off(char **again)
{
	REQUIRE(prctl(PR_TASK_PERF_EVENTS_DISABLE) == 0);
	relative(NULL);
}

static void by_grandchild(char **again)
{
	pid_t child = fork();

	if (child == 0) {
		by_fork(again);
		_exit(0);
	}
	reap(child);
}

static void by_vfork(char **again)
{
	pid_t child = vfork();

	if (child == 0)
		_exit(relative(NULL) != NULL);
	reap(child);
}

static void by_fork_exec(char **again)
{
	pid_t child = fork();

	if (child == 0)
		_exit(execv(again[0], again));
	reap(child);
}

static void by_spawn(char **again)
{
	pid_t child;

	REQUIRE(posix_spawn(&child, again[0], NULL, NULL, again, environ) == 0);
	reap(child);
}

static void by_exec(char **again)
{
	call(touch, 3);
	execv(again[0], again);
	_exit(1);
}

/* The 5 calls go to the library's plugin_touch(), which is unloaded after the first 2. */
static void by_dlopen(char **again)
{
	for (int times = 2; times <= 3; times++) {
		void *library = dlopen(again[2], RTLD_NOW);

		REQUIRE(library);
		call((void (*)(void))dlsym(library, "plugin_touch"), times);
		dlclose(library);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*start)(char **again);
	} ways[] = {
		{ "thread", by_thread },	 { "fork", by_fork },
		{ "vfork", by_vfork },		 { "fork-exec", by_fork_exec },
		{ "spawn", by_spawn },		 { "exec", by_exec },
		{ "grandchild", by_grandchild }, { "dlopen", by_dlopen },
		{ "raw-fork", by_raw_fork },	 { "counters-off", by_switching_off },
	};
	char *again[] = { argv[0], "relative", argv[2], NULL };

	if (strcmp(argv[1], "relative") == 0)
		return relative(NULL) != NULL;
	call(touch, 3);
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
		if (strcmp(argv[1], ways[i].name) == 0)
			ways[i].start(again);
	call(touch, 3);
	return 0;
}
