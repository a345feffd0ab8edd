/*
 * How a program makes events happen on the modelled PMU (tests/guest/pmu/), where nothing counts by
 * itself. Each request is a `ud2` with its number in rax; anywhere else it is an illegal
 * instruction.
 */
#pragma once

#define MODEL_RETIRE 0x726574697265UL /* "retire" */
#define MODEL_PLANT 0x706c616e74UL    /* "plant" */
#define MODEL_LOAD 0x6c6f6164UL	      /* "load" */
#define MODEL_RDPMC_COST 10	      /* what each rdpmc retires */

/* Where a load finds its data. */
enum model_source {
	MODEL_L1,
	MODEL_L2,
	MODEL_L3,
	MODEL_DRAM,
};

#ifndef __KERNEL__
#include <linux/perf_event.h>

#define MODEL_REQUEST static inline __attribute__((always_inline)) void

/* `count` of every event. Of top-down's slots, all are retiring. */
MODEL_REQUEST retire(long count)
{
	__asm__ volatile("ud2" : : "a"(MODEL_RETIRE), "D"(count));
}

/*
 * `count` of one event alone. `type` is PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE or PERF_TYPE_RAW,
 * and an event counts it under either of its names. A top-down metric also adds to `slots`.
 */
MODEL_REQUEST plant(long type, unsigned long config, long count)
{
	__asm__ volatile("ud2" : : "a"(MODEL_PLANT), "D"(count), "S"(config), "d"(type));
}

/*
 * Like retire(), but each is a load, as PEBS and IBS report it. Unless it is 0, `ip` is the address
 * that IBS gives for the instruction: the thread has run on since then.
 */
MODEL_REQUEST retire_loads(long count, const volatile void *address, long latency,
			   enum model_source source, const void *ip)
{
	register const void *r8 __asm__("r8") = ip;

	__asm__ volatile("ud2"
			 :
			 : "a"(MODEL_LOAD), "D"(count), "S"(address), "d"(latency),
			   "c"((long)source), "r"(r8));
}
#endif
