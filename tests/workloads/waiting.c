/*
 * A process to attach to. It prints its second thread's id and "ready", and waits for SIGUSR1. Then
 * touch(), which takes 5 page faults, is called 1 time by the main thread, 10 times by the second,
 * 100 times by a thread that the second starts, 200 times by a child that was there all along, and
 * 400 times by a new child that runs this program again. It builds with any libc.
 */
#include "workload.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static sem_t started, go;

GATED void touch(void)
{
	take_faults(5);
	BARRIER();
}

static void *touch_often(void *count)
{
	for (long i = 0; i < (long)count; i++)
		touch();
	return NULL;
}

static void *second(void *unused)
{
	pthread_t third;

	printf("%ld\n", syscall(SYS_gettid));
	sem_post(&started);
	REQUIRE(sem_wait(&go) == 0);
	touch_often((void *)10);
	REQUIRE(!pthread_create(&third, NULL, touch_often, (void *)100) &&
		!pthread_join(third, NULL));
	return NULL;
}

/* The header of the kernel's is missing where musl is built with its own alone. */
struct step {
	unsigned short code;
	unsigned char if_true, if_false;
	unsigned value;
};

static void kill_for(unsigned number)
{
	enum {
		LOAD = 0x20,
		IF_EQUAL = 0x15,
		RETURN = 0x06,
		FILTER_MODE = 2
	};
	struct step steps[] = { { LOAD },
				{ IF_EQUAL, 0, 1, number },
				{ RETURN, .value = 0x80000000 },
				{ RETURN, .value = 0x7fff0000 } };
	struct {
		unsigned short count;
		struct step *steps;
	} filter = { 4, steps };

	REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
		!prctl(PR_SET_SECCOMP, FILTER_MODE, &filter));
}

static void reap(pid_t child)
{
	int status;

	REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int ends[2];
	pid_t child;
	sigset_t told;
	char unused;

	if (parameter(argv, "again", 0))
		return touch_often((void *)400) != NULL;
	if (parameter(argv, "kill_for", 0))
		kill_for(parameter(argv, "kill_for", 0));
	if (parameter(argv, "lock", 0))
		REQUIRE(mlockall(MCL_CURRENT) == 0);
	REQUIRE(!pipe(ends) && !sem_init(&started, 0, 0) && !sem_init(&go, 0, 0));
	if (!(child = fork())) {
		close(ends[1]);
		_exit(read(ends[0], &unused, 1) != 0 || touch_often((void *)200));
	}
	sigemptyset(&told);
	sigaddset(&told, SIGUSR1);
	sigprocmask(SIG_BLOCK, &told, NULL);
	REQUIRE(!pthread_create(&thread, NULL, second, NULL) && !sem_wait(&started));
	announce_and_wait("ready");
	touch();
	sem_post(&go);
	pthread_join(thread, NULL);
	close(ends[1]);
	reap(child);
	if (!(child = fork()))
		_exit(execl(argv[0], argv[0], "again=1", NULL));
	reap(child);
	return 0;
}
