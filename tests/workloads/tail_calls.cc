// Gated functions that leave by a tail call through a pointer or the PLT, to code that throws,
// looks at the stack, or asks who called it. Build with -rdynamic.
#include "workload.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdexcept>

extern "C" GATED long relay(long (*function)(long), long value)
{
	return function(value);
}

extern "C" GATED void *look_up(const char *name)
{
	return dlsym(RTLD_NEXT, name);
}

static GATED long fail_if_odd(long value)
{
	if (value % 2)
		throw std::runtime_error("odd");
	return value;
}

static GATED long depth(long unused)
{
	void *frames[64];
	long count = backtrace(frames, 64);

	BARRIER();
	return count;
}

static GATED long names_its_caller(long unused)
{
	Dl_info caller;

	REQUIRE(dladdr(__builtin_return_address(0), &caller));
	printf("called from %s+%td\n", caller.dli_sname,
	       (char *)__builtin_return_address(0) - (char *)caller.dli_saddr);
	return 0;
}

static GATED long same(long value)
{
	return value;
}

/* Each of these calls returns to an address of its own, which other threads are passing through. */
static void *relay_from_many_places(void *unused)
{
	volatile long sum = 0;

	for (int round = 0; round < 1000; round++) {
#pragma GCC unroll 50
		for (long i = 0; i < 50; i++)
			sum = sum + relay(same, i);
	}
	REQUIRE(sum == 1000L * 49 * 25);
	return unused;
}

static void relay_in_threads(void)
{
	pthread_t threads[4];

	for (auto &thread : threads)
		REQUIRE(pthread_create(&thread, NULL, relay_from_many_places, NULL) == 0);
	for (auto thread : threads)
		pthread_join(thread, NULL);
}

/* As a JIT's code would: push %rax; call *%rdx; pop %rcx; ret. */
static void relay_from_generated_code(long calls)
{
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code, "\x50\xff\xd2\x59\xc3", 6);
	for (long i = 0; i < calls; i++)
		REQUIRE(((long (*)(long (*)(long), long, decltype(relay)))code)(same, i, relay) ==
			i);
}

int main(int argc, char **argv)
{
	long sum = 0;

	if (parameter(argv, "threads", 0))
		relay_in_threads();
	if (parameter(argv, "generated", 0))
		relay_from_generated_code(parameter(argv, "generated", 0));
	relay(names_its_caller, 0);
	for (long i = 0; i < 10; i++) {
		try {
			sum += relay(fail_if_odd, i);
		} catch (const std::runtime_error &) {
			sum += 100;
		}
	}
	printf("%ld %ld %d\n", sum, relay(depth, 0), look_up("puts") != nullptr);
	return 0;
}
