/*
 * Calls work() without pause, while a timer's handler forks 300 times. Each child returns from the
 * handler, calls work() a few times more, and ends. Prints how many children ended in another way.
 * With raw=1 it forks by syscall().
 */
#include "workload.h"

#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#define FORKS 300

static volatile int calls, forks, failures, is_child, is_raw;

GATED void work(void)
{
	BARRIER();
	calls++;
}

static void start_timer(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 100 }, NULL);
}

static void on_alarm(int number)
{
	pid_t child = is_raw ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
	int status;

	is_child = !child;
	if (is_child)
		return;
	failures += waitpid(child, &status, 0) != child || status;
	if (++forks < FORKS)
		start_timer();
}

int main(int argc, char **argv)
{
	is_raw = (int)parameter(argv, "raw", 0);
	signal(SIGALRM, on_alarm);
	work();
	start_timer();
	while (forks < FORKS && !is_child)
		work();
	for (int i = 0; i < 3; i++)
		work();
	if (!is_child)
		printf("%d failures\n", failures);
	return 0;
}
