/* The shapes that optimisers give C functions. See counts.h. */
#include "counts.h"

#include <setjmp.h>
#include <stdlib.h>

/* clang-format off */
#define FUNCTIONS(X) \
	X(kept, leaf) X(kept, walk) X(kept, choose) X(kept, forward) \
	X(kept, constant) X(kept, unlikely) X(kept, rare) X(kept, compare) \
	X(kept, jumps) X(kept, last) X(kept, depth) X(kept, apples) \
	X(kept, pears) X(kept, variable) X(free, tiny) X(free, once) \
	X(free, twice) X(free, looping) X(free, guarded) X(free, unrolled) \
	X(free, step) X(free, inner) X(free, outer) X(free, ending) \
	X(free, branchy) X(free, vectorised) X(free, spinning) X(free, large)
/* clang-format on */

#define COUNTER(kind, name) long calls_of_##name;
FUNCTIONS(COUNTER)

volatile long sink;
volatile int rounds = 40;
int numbers[64];
static jmp_buf escape;

KEPT long leaf(long n)
{
	calls_of_leaf++;
	return sink += n;
}

static KEPT void constant(int n, int unused, int times)
{
	calls_of_constant++;
	sink += (long)n * times;
}

KEPT void walk(int n)
{
	calls_of_walk++;
	for (int i = 0; i < n; i++)
		sink ^= i;
}

KEPT long choose(int n)
{
	calls_of_choose++;
	switch (n % 7) {
	case 0:
		return leaf(1);
	case 1:
		return sink * 3;
	case 2:
		walk(2);
		break;
	case 3:
		sink = 5;
		break;
	case 4:
		return leaf(sink) + 1;
	default:
		break;
	}
	return 0;
}

KEPT long forward(int n)
{
	calls_of_forward++;
	return choose(n + 1);
}

static KEPT __attribute__((cold)) void rare(int n)
{
	calls_of_rare++;
	sink -= n;
}

KEPT int unlikely(int n)
{
	calls_of_unlikely++;
	if (n % 10 == 0) {
		rare(n);
		rare(n + 1);
		return -1;
	}
	return n;
}

static KEPT int compare(const void *a, const void *b)
{
	calls_of_compare++;
	return *(const int *)a - *(const int *)b;
}

KEPT void jumps(int n)
{
	calls_of_jumps++;
	if (n < 0)
		longjmp(escape, 1);
}

/* Recursive calls belong to the outermost, so the caller counts. */
/* NOLINTNEXTLINE(misc-no-recursion) */
KEPT long depth(int n)
{
	return n < 2 ? sink : depth(n - 1) + depth(n - 2);
}

/* These two are identical, so the caller counts. */
static KEPT void apples(int n)
{
	for (int i = 0; i < n; i++)
		sink += 3L * i;
}

static KEPT void pears(int n)
{
	for (int i = 0; i < n; i++)
		sink += 3L * i;
}

KEPT void variable(int n, ...)
{
	calls_of_variable++;
	sink = n;
}

static inline int tiny(int n)
{
	calls_of_tiny++;
	return n * 3;
}

static void once(int n)
{
	calls_of_once++;
	leaf(n);
	walk(n & 3);
}

static inline void twice(int n)
{
	calls_of_twice++;
	sink += leaf(n);
}

static inline void looping(int n)
{
	calls_of_looping++;
	for (int i = 0; i < n; i++)
		leaf(i);
}

static inline int guarded(int n)
{
	calls_of_guarded++;
	if (n & 1)
		return 0;
	walk(1);
	return unlikely(n);
}

static inline void unrolled(int n)
{
	calls_of_unrolled++;
	leaf(n);
}

static inline int step(int *left)
{
	calls_of_step++;
	sink += *left;
	return --*left > 0;
}

static inline void inner(int n)
{
	calls_of_inner++;
	walk(n & 1);
}

static inline void outer(int n)
{
	calls_of_outer++;
	inner(n);
	sink = n;
	inner(n + 1);
}

static inline long ending(int n)
{
	calls_of_ending++;
	return leaf(n + 2);
}

static inline void branchy(int n)
{
	calls_of_branchy++;
	if (n % 3)
		leaf(1);
	else
		walk(1);
}

static inline int vectorised(int n)
{
	calls_of_vectorised++;
	return n * n + (n >> 3);
}

static inline void spinning(int n)
{
	calls_of_spinning++;
	do
		sink = n;
	while (--n > 0);
}

/* GCC inlines the test and leaves the rest as large.part.0. */
void large(int n)
{
	calls_of_large++;
	if (n % 4)
		return;
	for (int i = 0; i < 3; i++) {
		walk(leaf(i) & 1 ? 1 : 2);
		sink += choose(n + i) * forward(i) + unlikely(n + 1);
		sink -= choose(n * i) / (unlikely(n + 3) | 1) + leaf(3);
	}
}

KEPT long last(int n)
{
	calls_of_last++;
	if (n & 1)
		branchy(n);
	else
		branchy(n / 2);
	large(n + 1);
	return ending(n);
}

/* Nothing calls it, so a linker may drop it and keep its debug records. */
#define FOUR(code) code code code code
void unused(int n)
{
	FOUR(FOUR(FOUR(FOUR(twice(n);))))
}

int main(void)
{
	for (int i = 0; i < rounds; i++) {
		int left = i % 5 + 1;

		sink = forward(i) + tiny(i) + guarded(i) + last(i) + depth(i & 7);
		calls_of_depth++;
		constant(i, i + 1, 7);
		once(i);
		twice(i);
		looping(i % 4);
		twice(i + 1);
		for (int j = 0; j < 4; j++)
			unrolled(j);
		while (step(&left))
			continue;
		outer(i);
		spinning(i % 3 + 1);
		large(i);
		jumps(i);
		variable(i, 1.5, &left);
		i % 4 ? pears(i) : apples(i);
		++*(i % 4 ? &calls_of_pears : &calls_of_apples);
	}
	for (int i = 0; i < 64; i++)
		numbers[i] = vectorised(numbers[i] + 64 - i);
	qsort(numbers, 64, sizeof(*numbers), compare);
#define REPORT(kind, name) report(#kind, calls_of_##name, #name);
	FUNCTIONS(REPORT)
	return 0;
}
