/* Functions of which optimisers and linkers leave less than the source has. */
#include <string.h>

#define KEPT __attribute__((noinline))

volatile long sink;
static unsigned char text[256];
volatile char fresh[16384];

/* No caller looks at the result, and 5 of 20 calls would give -1. */
static KEPT int ignored(int i)
{
	sink += i;
	return i % 4 ? 0 : -1;
}

static KEPT int heeded(int i)
{
	sink -= i;
	return i % 4 ? 0 : -1;
}

static KEPT void first_unused(int unused, int i)
{
	sink ^= i;
}

KEPT void last_unused(int i, int unused)
{
	sink |= i;
}

KEPT void cell(int i)
{
	sink = i;
}

KEPT void sweep(void)
{
#pragma omp parallel for num_threads(2)
	for (int i = 0; i < 8; i++)
		cell(i);
}

KEPT void apples(int n)
{
	for (int i = 0; i < n; i++)
		sink += 3L * i;
}

KEPT void pears(int n)
{
	for (int i = 0; i < n; i++)
		sink += 3L * i;
}

void also_cell(int i) __attribute__((alias("cell")));

KEPT void move(void)
{
	memmove(text + 1, text, 100 + (sink & 1));
	sink = text[0];
}

static inline __attribute__((always_inline)) void bump(int n)
{
	cell(n); /* in bump */
	sink ^= 2;
}

/* Nothing calls it, and it is long enough for its records to reach the real code from address 0. */
#define FOUR(code) code code code code
void dropped(int n)
{
	FOUR(FOUR(FOUR(FOUR(bump(n);)))) /* in dropped */
}

int main(void)
{
	fresh[8192] = 1; /* first store */
	for (volatile int i = 0; i < 20; i++) {
		ignored(i);
		sink = heeded(i);
		first_unused(i + 100, i);
		last_unused(i, i + 100);
		if (i % 4)
			pears(i);
		else
			apples(i);
		sweep();
		move();
		bump(i); /* calls bump */
	}
	return 0;
}
