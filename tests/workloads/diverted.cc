// Gated functions that leave by a tail call through a pointer or the PLT, to code that throws,
// looks at the stack, or asks who called it.
#include "workload.h"

#include <dlfcn.h>
#include <execinfo.h>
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

int main()
{
	long sum = 0;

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
