/*
 * Two fibres that switch by setcontext(), where no span can follow. Each calls yields() five
 * times, which switches through a pointer. At the exit, another thread is inside computes().
 */
#include "workload.h"

#include <pthread.h>
#include <ucontext.h>

static ucontext_t contexts[2];
static volatile int current, is_computing;

static void switch_fibres(void)
{
	volatile int is_back = 0;

	getcontext(&contexts[current]);
	if (is_back)
		return;
	is_back = 1;
	current = !current;
	setcontext(&contexts[current]);
}

static void (*volatile hook)(void) = switch_fibres;

GATED void yields(void)
{
	hook();
}

GATED void step(int goes_on)
{
	is_computing = goes_on;
}

GATED void computes(int goes_on)
{
	do
		step(goes_on);
	while (is_computing);
}

static void *compute(void *unused)
{
	for (int i = 0; i < 3; i++)
		computes(0);
	computes(1);
	return NULL;
}

static void run_fibre(void)
{
	for (int i = 0; i < 5; i++)
		yields();
}

int main(void)
{
	static char stack[1 << 16];
	pthread_t thread;

	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&contexts[1], run_fibre, 0);
	run_fibre();
	REQUIRE(!pthread_create(&thread, NULL, compute, NULL));
	while (!is_computing)
		usleep(100);
}
