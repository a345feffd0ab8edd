/* Functions of the shapes that compilers make. Each is called CALLS times. */
#include "workload.h"

enum {
	CALLS = 60
};

static volatile long sink;
static volatile int calls = CALLS;

GATED long plain(long n)
{
	take_faults(3);
	return n + 1;
}

long also_plain(long n) __attribute__((alias("plain")));

GATED long target(long n)
{
	take_faults(2);
	return n;
}

static long (*volatile pointer)(long) = target;

/* No frame, a jump table, and tail calls of both kinds. */
GATED long dispatch(long n)
{
	switch (n % 6) {
	case 0:
		return sink * 3;
	case 1:
		return pointer(n);
	case 2:
		return sink = n;
	case 3:
		return target(n);
	case 4:
		return sink ^ n;
	default:
		return sink - 7;
	}
}

GATED long threaded(long n)
{
	static void *const labels[] = { &&zero, &&one, &&two };

	goto *labels[n % 3];
zero:
	return sink + 1;
one:
	return sink * 5;
two:
	return sink = 9;
}

/* At -Os, Clang makes this one conditional jump. */
GATED long maybe_tail(long n)
{
	return n & 1 ? target(n) : 0;
}

GATED void spin(volatile long *left)
{
	do
		--*left;
	while (*left > 0);
}

__attribute__((cold)) GATED void rarely(void)
{
	take_faults(1);
}

GATED long half_cold(long n)
{
	if (n & 1) {
		rarely();
		return sink + n;
	}
	return n;
}

/* GCC makes a clone without the constant parameter. */
__attribute__((noinline)) static long specialised(long constant, long n)
{
	sink = constant * n;
	return sink;
}

static long one_way(long n)
{
	take_faults(1);
	return n;
}

static long other_way(long n)
{
	take_faults(1);
	return -n;
}

__attribute__((used)) static long (*choose(void))(long)
{
	return calls ? one_way : other_way;
}

long chosen(long n) __attribute__((ifunc("choose")));

GATED long typed(signed char small, double ignored, unsigned int large, const char *text)
{
	return small + (long)ignored + large + *text;
}

/* shapes_twin.c, where it is linked in, has a function of the same name. */
GATED static void twin(void)
{
	take_faults(1);
}

__attribute__((weak)) void call_other_twin(void);

int main(void)
{
	plain(0);
	for (long n = 0; n < calls; n++) {
		long left = 5;

		sink += dispatch(n) + threaded(n) + maybe_tail(n) + half_cold(n);
		sink += specialised(7, n) + chosen(n) + typed(-3, 1.5, 4000000000U, "text");
		if (n)
			plain(n);
		spin(&left);
		twin();
		if (call_other_twin)
			call_other_twin();
	}
	puts("done");
	return 0;
}
