/* Parts of functions that take known numbers of faults. Tests find lines by their comments. */
#include "workload.h"

#include <gateprof/marker.h>
#define _SDT_HAS_SEMAPHORES 1 /* NOLINT: the header asks for this name */
#include <sys/sdt.h>

unsigned short shop_open_semaphore __attribute__((section(".probes")));
unsigned short shop_close_semaphore __attribute__((section(".probes")));

static volatile long sink;
long stock = 77;

GATED void touch(long pages)
{
	take_faults(pages);
}

static inline __attribute__((always_inline)) void folded(long pages)
{
	touch(pages); /* in folded */
	sink += pages;
}

static inline long vanishes(long n)
{
	return n;
}

GATED void steps(long n)
{
	touch(1);
	touch(2); /* first */
	if (n & 1)
		touch(3);
	else
		folded(3);
	touch(5); /* last */
	touch(7); /* after */
	/* no code */
	sink++;
}

GATED void loops(long n)
{
	for (long i = 0; i < n; i++) { /* loop */
		touch(1);	       /* body */
		folded(3);	       /* call of folded */
	}			       /* loop ends */
	sink = vanishes(sink);
}

static inline __attribute__((always_inline)) long weigh(long n)
{
	touch(2);
	return sink * n + (n >> 3);
}

/* Copies back to back, whose instructions the scheduler shuffles. */
GATED long thrice(long n)
{
	return weigh(weigh(weigh(n) + 5) * 3);
}

/* Another line's call runs in the middle of this one. */
GATED void mixed(long n)
{
	/* clang-format off */
	touch(sink & 0); /* scattered */ touch(
		(touch(1), 1));
	/* clang-format on */
	sink += n;
}

GATED void marked(long n)
{
	touch(1);
	GP_BEGIN("100% \"busy\"");
	GP_BEGIN("part");
	touch(4);
	if (n & 1) {
		GP_END("part");
		touch(1);
	} else {
		GP_END("part");
	}
	GP_END("100% \"busy\"");
}

GATED void probed(long n)
{
	if (!shop_open_semaphore)
		return;
	if (n & 1)
		STAP_PROBE3(shop, open, (int)-n, 42, stock);
	else
		STAP_PROBE3(shop, open, (int)-n, 43, stock);
	touch(6);
	STAP_PROBE(shop, close);
}

int main(int argc, char **argv)
{
	long calls = parameter(argv, "calls", 20);

	touch(1);
	sink = 0;
	for (long n = 0; n < calls; n++) {
		steps(n);
		loops(4);
		mixed(n);
		thrice(n);
		marked(n);
		probed(n);
	}
	return 0;
}
