/*
 * Functions that call and tail-call each other through a table, in a fixed pseudo-random order and
 * all on one stack. With `jumps`, some calls are left by longjmp(). It prints how often each of the
 * first four was called with no other call of the same function under way.
 */
#include "workload.h"

#include <setjmp.h>

enum {
	CALLS,
	PASSES,
	JUMPS_ON,
	JUMPS_TOO,
	NOTHING,
	FUNCTIONS
};

typedef void function(int depth, unsigned under_way);
static function *volatile table[FUNCTIONS];
static volatile long outermost[FUNCTIONS];
static jmp_buf *landing;
static unsigned seed = 1;
static long jumps;

static inline __attribute__((always_inline)) unsigned pick(unsigned choices)
{
	seed = seed * 1103515245 + 12345;
	return (seed >> 16) % choices;
}

static inline __attribute__((always_inline)) unsigned enter(unsigned which, unsigned under_way)
{
	outermost[which] += !(under_way >> which & 1);
	return under_way | 1U << which;
}

GATED void catch_jump(int depth, unsigned under_way)
{
	jmp_buf here, *outer = landing;

	landing = &here;
	if (!setjmp(here))
		table[pick(FUNCTIONS)](depth, under_way);
	landing = outer;
}

GATED void step(int depth, unsigned under_way)
{
	for (unsigned n = depth > 0 ? pick(3) + 1 : 0; n; n--) {
		unsigned choice = pick(12);

		if (jumps && !choice)
			longjmp(*landing, 1);
		(choice < 5 ? catch_jump : table[pick(FUNCTIONS)])(depth - 1, under_way);
	}
}

GATED void calls(int depth, unsigned under_way)
{
	step(depth, enter(CALLS, under_way));
	BARRIER();
}

GATED void passes(int depth, unsigned under_way)
{
	step(depth, enter(PASSES, under_way));
}

GATED void jumps_on(int depth, unsigned under_way)
{
	under_way = enter(JUMPS_ON, under_way);
	if (depth > 0)
		table[pick(FUNCTIONS)](depth - 1, under_way);
}

GATED void jumps_too(int depth, unsigned under_way)
{
	under_way = enter(JUMPS_TOO, under_way);
	if (depth > 0)
		table[pick(FUNCTIONS)](depth - 1, under_way);
}

GATED void nothing(int depth, unsigned under_way)
{
	enter(NOTHING, under_way);
}

int main(int argc, char **argv)
{
	table[CALLS] = calls;
	table[PASSES] = passes;
	table[JUMPS_ON] = jumps_on;
	table[JUMPS_TOO] = jumps_too;
	table[NOTHING] = nothing;
	jumps = parameter(argv, "jumps", 0);
	for (int i = 0; i < 1000; i++)
		catch_jump(5, 0);
	for (int i = 0; i < NOTHING; i++)
		printf("%ld\n", outermost[i]);
}
