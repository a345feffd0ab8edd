/*
 * Under walk(), calls of many kinds in an order that `seed` decides. Built with -DWITNESS
 * -finstrument-functions -rdynamic, it prints the depth and the name of each.
 */
/* NOLINTBEGIN(misc-no-recursion) */
#include "workload.h"

#include <dlfcn.h>

#define FUNCTION extern "C" GATED void
#define UNSEEN __attribute__((no_instrument_function))

static unsigned long state;
static volatile long sink;

FUNCTION choose(long levels);

static inline UNSEEN __attribute__((always_inline)) unsigned long next_number()
{
	state = state * 6364136223846793005UL + 1442695040888963407UL;
	return state >> 33;
}

FUNCTION leaf(long levels)
{
	sink = levels;
}

FUNCTION twice(long levels)
{
	choose(levels);
	choose(levels);
	BARRIER();
}

FUNCTION tail(long levels)
{
	leaf(levels);
	twice(levels);
}

FUNCTION thrower(long levels)
{
	choose(levels);
	throw 1;
}

FUNCTION passer(long levels)
{
	thrower(levels);
	BARRIER();
}

FUNCTION catcher(long levels)
{
	try {
		passer(levels);
	} catch (int) {
		leaf(levels);
	}
	choose(levels);
	BARRIER();
}

FUNCTION choose(long levels)
{
	static void (*const volatile kinds[])(long) = { twice, tail, twice, tail, catcher, leaf };

	kinds[levels > 0 ? next_number() % 6 : 5](levels - 1);
	BARRIER();
}

FUNCTION walk(long levels)
{
	for (int i = 0; i < 8; i++)
		choose(levels);
	BARRIER();
}

#ifdef WITNESS
static int depth;

extern "C" UNSEEN void __cyg_profile_func_enter(void *function, void *) /* NOLINT */
{
	Dl_info info;

	if (depth > 0 || function == (void *)walk) {
		REQUIRE(dladdr(function, &info));
		printf("%d %s\n", depth++, info.dli_sname);
	}
}

extern "C" UNSEEN void __cyg_profile_func_exit(void *, void *) /* NOLINT */
{
	depth -= depth > 0;
}
#endif

int main(int, char **argv)
{
	state = parameter(argv, "seed", 1);
	walk(parameter(argv, "levels", 6));
	return 0;
}
/* NOLINTEND(misc-no-recursion) */
