/*
 * For the modelled PMU: each call of work() is `events` of every event, with 300 between calls.
 * With `alternate`, each call is on the other of two CPUs.
 * With `threads`, so many threads make the calls, one thread after another. Words after `then`
 * are a command to exec.
 */
#include "retire.h"
#include "workload.h"

#include <pthread.h>
#include <sched.h>

static long calls, events, turns, hop, alternate, faults, nap_us, made;

static inline __attribute__((always_inline)) void spin(long count)
{
	for (long i = 0; i < count; i++)
		BARRIER();
}

/* The trap is in a function of its own, so that no probe has to move it. */
GATED void some(long count)
{
	retire(count);
}

static void move_to(long cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	REQUIRE(sched_setaffinity(0, sizeof(set), &set) == 0);
}

/*
 * With `hop`, it moves to the other of two CPUs halfway. With `nap_us`, most of its CPU time comes
 * before a sleep, and its events after. One call in ten takes `faults`.
 */
GATED void work(void)
{
	spin(turns);
	if (nap_us) {
		spin(50 * turns);
		usleep(nap_us);
	}
	some(events / 2);
	if (faults && ++made % 10 == 0)
		take_faults(faults);
	if (hop)
		move_to(!sched_getcpu());
	some(events - events / 2);
	spin(turns);
}

GATED void outer(void)
{
	some(50);
	work();
	BARRIER();
}

static void *loop(void *function)
{
	for (long i = 0; i < calls; i++) {
		((void (*)(void))function)();
		some(300);
		if (alternate)
			move_to(!sched_getcpu());
		spin(turns);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	void *function = parameter(argv, "nested", 0) ? outer : work;
	long threads = parameter(argv, "threads", 0);

	calls = parameter(argv, "calls", 200);
	events = parameter(argv, "events", 1000);
	turns = parameter(argv, "turns", 5000);
	faults = parameter(argv, "faults", 0);
	alternate = parameter(argv, "alternate", 0);
	hop = parameter(argv, "hop", 0);
	nap_us = parameter(argv, "nap_us", 0);
	if (parameter(argv, "wait", 0))
		announce_and_wait("ready");
	if (!threads)
		loop(function);
	for (; threads > 0; threads--) {
		pthread_t thread;

		REQUIRE(pthread_create(&thread, NULL, loop, function) == 0);
		pthread_join(thread, NULL);
	}
	if (parameter(argv, "killed", 0))
		raise(SIGKILL);
	for (int i = 1; i < argc; i++)
		if (strcmp(argv[i], "then") == 0)
			return execv(argv[i + 1], argv + i + 1);
	return 0;
}
