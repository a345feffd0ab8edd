/*
 * Calls tiny(), of about 2 ns, or with steps=N chain(), from each of `threads` threads. Prints the
 * nanoseconds of CPU time that a call took in the best tenth of the run, in the slowest thread.
 */
#include "peak_memory.h"

#include <pthread.h>

enum {
	PARTS = 10,
	MOST_THREADS = 256
};

static long calls, steps, readings;
static pthread_barrier_t together;

GATED unsigned long tiny(unsigned long value)
{
	for (int i = 0; i < 2; i++) {
		value = value * 6364136223846793005UL + 1;
		__asm__ volatile("" : "+r"(value));
	}
	return value;
}

GATED unsigned long chain(unsigned long value)
{
	for (long i = steps; i > 0; i--) {
		value = value * 6364136223846793005UL + 1;
		__asm__ volatile("" : "+r"(value));
	}
	return value;
}

/* With clock=N, each call stands between two readings of the clock. */
enum {
	BARE_READINGS = 1,
	FENCED_READINGS /* a fence on each side, as an exact reading needs */
};

static inline void read_clock(void)
{
#ifdef __x86_64__
	__asm__ volatile("rdtsc" ::: "rax", "rdx");
#endif
}

static inline void read_fenced_clock(void)
{
#ifdef __x86_64__
	__asm__ volatile("lfence; rdtsc; lfence" ::: "rax", "rdx");
#endif
}

static void *run(void *result)
{
	unsigned long (*function)(unsigned long) = steps ? chain : tiny;
	long each = calls / PARTS;
	unsigned long value = 1;
	double *best = result;

	for (int part = 0; part < PARTS; part++) {
		long long start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		double call_ns;

		for (long i = 0; i < each && !readings; i++)
			value = function(value);
		for (long i = 0; i < each && readings == FENCED_READINGS; i++) {
			read_fenced_clock();
			value = function(value);
			read_fenced_clock();
		}
		for (long i = 0; i < each && readings == BARE_READINGS; i++) {
			read_clock();
			value = function(value);
			read_clock();
		}
		call_ns = (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - start) / (double)each;
		*best = !part || call_ns < *best ? call_ns : *best;
	}
	pthread_barrier_wait(&together);
	return NULL;
}

#ifdef XRAY
/* Turns on the flight recorder of clang's XRay, a peer in the benchmarks. */
int xray_select(const char *mode) __asm__("__xray_log_select_mode");
int xray_start(const char *mode, const char *options) __asm__("__xray_log_init_mode");
int xray_patch(void) __asm__("__xray_patch");

static void start_xray(void)
{
	enum {
		SELECTED = 0,
		STARTED = 2,
		PATCHED = 1
	};

	REQUIRE(xray_select("xray-fdr") == SELECTED);
	REQUIRE(xray_start("xray-fdr", "func_duration_threshold_us=0") == STARTED);
	REQUIRE(xray_patch() == PATCHED);
}
#endif

int main(int argc, char **argv)
{
	long count = parameter(argv, "threads", 1);
	static pthread_t threads[MOST_THREADS];
	static double best[MOST_THREADS];
	double worst = 0;

	calls = parameter(argv, "calls", 1000000);
	steps = parameter(argv, "steps", 0);
	readings = parameter(argv, "clock", 0);
	REQUIRE(count <= MOST_THREADS);
#ifdef XRAY
	start_xray();
#endif
	pthread_barrier_init(&together, NULL, count);
	for (long i = 0; i < count; i++)
		REQUIRE(pthread_create(&threads[i], NULL, run, &best[i]) == 0);
	for (long i = 0; i < count; i++) {
		pthread_join(threads[i], NULL);
		worst = best[i] > worst ? best[i] : worst;
	}
	printf("%.2f ns a call, %ld KiB\n", worst, peak_kib());
	return 0;
}
