/* Three coroutines, each on its own stack, call step() 10 times and yield in the middle of it. */
#include "workload.h"

#include <ucontext.h>

enum {
	COROUTINES = 3,
	STEPS = 10
};

static ucontext_t scheduler, contexts[COROUTINES];
static char stacks[COROUTINES][1 << 16];

GATED int step(int self, int value)
{
	swapcontext(&contexts[self], &scheduler);
	return value * 3 + self;
}

static void body(int self)
{
	int value = 1;

	for (int i = 0; i < STEPS; i++) {
		value = step(self, value);
		printf("coroutine %d has %d\n", self, value);
	}
}

int main(void)
{
	for (volatile int i = 0; i < COROUTINES; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack = (stack_t){ .ss_sp = stacks[i], .ss_size = sizeof(*stacks) };
		contexts[i].uc_link = &scheduler;
		makecontext(&contexts[i], (void (*)(void))body, 1, i);
	}
	/* Neither the order of a stack nor its reverse. */
	for (volatile int turn = 0; turn <= STEPS; turn++)
		for (volatile int i = 0; i < COROUTINES; i++)
			swapcontext(&scheduler, &contexts[(turn + i) % COROUTINES]);
	return 3;
}
