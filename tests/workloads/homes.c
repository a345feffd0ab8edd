/*
 * Globals and thread-local variables of a program and of its library, which this is with -DLIBRARY.
 * Call number N runs on a thread of its own, and gives each a value that follows from N.
 */
#include "workload.h"

#include <pthread.h>

void in_library(long n);
void set_library(long n);

extern __thread int exported_tls;

#ifdef LIBRARY
__thread int exported_tls = 7;
static __thread long hidden_tls[3];
static volatile long private_total;
volatile struct {
	int calls;
} library_state;

void set_library(long n)
{
	exported_tls = (int)(20 + n);
	hidden_tls[n / 10 + 2] = 30 + n;
	private_total = 60 + n;
	library_state.calls = (int)(40 + n);
}

GATED void in_library(long n)
{
	__asm__ volatile("" : : "r"(hidden_tls) : "memory");
}
#else
__thread char padding[5] = "abc";
__thread struct {
	short id;
} session __attribute__((aligned(64)));
volatile long program_total;

GATED void in_program(long n)
{
	BARRIER();
}

static void *run(void *number)
{
	long n = *(long *)number;

	exported_tls = 0;
	session.id = (short)(10 + n);
	program_total = 50 + n;
	set_library(n);
	in_program(n);
	in_library(n);
	return NULL;
}

int main(void)
{
	for (long n = 0; n < 4; n++) {
		pthread_t thread;

		REQUIRE(pthread_create(&thread, NULL, run, &n) == 0);
		pthread_join(thread, NULL);
	}
	return 0;
}
#endif
