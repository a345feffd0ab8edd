/*
 * Functions whose counts are known by construction. meson.build exports them, so that a stripped
 * gateprof can still be gated on them.
 */
#include "check.h"

#include <glib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define GATED __attribute__((noinline, used, visibility("default")))
/* Long enough for shared counters to take many turns. */
#define LONG_RUN_US 500000

void gateprof_check_loop(void);
void gateprof_check_faults(volatile char *pages, long page_size);
void gateprof_check_spin(void);
void gateprof_check_sleep(void);

/* One instruction, 499 turns of two with one branch each, and the return. */
__asm__(".pushsection .text\n"
	".globl gateprof_check_loop\n"
	".type gateprof_check_loop, %function\n"
	".p2align 4\n"
	"gateprof_check_loop:\n"
	".cfi_startproc\n"
#ifdef __aarch64__
	"	mov w0, #499\n"
	"1:	subs w0, w0, #1\n"
	"	b.ne 1b\n"
#else
	"	mov $499, %ecx\n"
	"1:	dec %ecx\n"
	"	jnz 1b\n"
#endif
	"	ret\n"
	".cfi_endproc\n"
	".size gateprof_check_loop, . - gateprof_check_loop\n"
	".p2align 4\n"
	".popsection\n");

GATED void gateprof_check_faults(volatile char *pages, long page_size)
{
	for (int i = 0; i < CHECK_FAULTS; i++)
		pages[i * page_size] = 1;
}

static int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

GATED void gateprof_check_spin(void)
{
	for (int64_t end_ns = now_ns() + CHECK_SPIN_NS; now_ns() < end_ns;)
		continue;
}

GATED void gateprof_check_sleep(void)
{
	g_usleep(500);
	__asm__ volatile(""); /* no tail call */
}

static void fault(void)
{
	/* Called through this, the compiler cannot make a copy for the arguments that it sees. */
	void (*volatile touch)(volatile char *, long) = gateprof_check_faults;
	long page_size = sysconf(_SC_PAGESIZE);
	size_t size = CHECK_FAULTS * (size_t)page_size;
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return;
	madvise(pages, size, MADV_NOHUGEPAGE);
	touch(pages, page_size);
	munmap(pages, size);
}

static void *loop_briefly(void *unused)
{
	for (int i = 0; i < CHECK_CALLS_IN_A_THREAD; i++)
		gateprof_check_loop();
	return NULL;
}

static void loop_in_a_thread(void)
{
	g_thread_join(g_thread_new("check", loop_briefly, NULL));
}

static void loop_for_long(void)
{
	for (int64_t end_us = g_get_monotonic_time() + LONG_RUN_US;
	     g_get_monotonic_time() < end_us;)
		gateprof_check_loop();
}

bool doctor_workload(const char *name)
{
	static const struct {
		const char *name;
		void (*step)(void);
		int steps;
	} workloads[] = {
		{ "loop", gateprof_check_loop, CHECK_CALLS },
		{ "threads", loop_in_a_thread, CHECK_THREADS },
		{ "long", loop_for_long, 1 },
		{ "faults", fault, CHECK_CALLS },
		{ "spin", gateprof_check_spin, CHECK_CALLS },
		{ "sleep", gateprof_check_sleep, CHECK_CALLS },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(workloads); i++) {
		if (!g_str_equal(name, workloads[i].name))
			continue;
		for (int step = 0; step < workloads[i].steps; step++)
			workloads[i].step();
		return true;
	}
	return false;
}
