/*
 * What counting by a ring adds to each occurrence. The kernel writes a record where it would only
 * have added one, in the target's time, so that time is taken off each span's clocks.
 */
#include "engine/inline/surcharge.h"

#include "base/clock.h"
#include "engine/inline/protocol.h"
#include "pmu/event.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROUNDS 9
#define FAULTS 12

static int by_value(const void *left, const void *right)
{
	int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;

	return (a > b) - (a < b);
}

static int64_t median(int64_t *values, size_t count)
{
	qsort(values, count, sizeof(*values), by_value);
	return values[count / 2];
}

/* Reads map the zero page: the cheapest fault, so the steadiest. */
static int64_t fault_ns(char *pages)
{
	int64_t times[FAULTS];

	madvise(pages, FAULTS * GP_PAGE_BYTES, MADV_DONTNEED);
	for (size_t i = 0; i < FAULTS; i++) {
		uint64_t start = gp_now_ns();

		(void)((volatile char *)pages)[i * GP_PAGE_BYTES];
		times[i] = (int64_t)(gp_now_ns() - start);
	}
	return median(times, FAULTS);
}

static uint64_t compare_faults(int fd, char *pages)
{
	int64_t differences[ROUNDS], middle;

	for (size_t round = 0; round < ROUNDS; round++) {
		ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
		differences[round] = fault_ns(pages);
		ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
		differences[round] -= fault_ns(pages);
	}
	middle = median(differences, ROUNDS);
	return MAX(middle, 0);
}

uint64_t gp_inline_surcharge_ns(void)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_PAGE_FAULTS,
					.sample_period = 1,
					.exclude_kernel = 1,
					.exclude_hv = 1 };
	int fd = gp_perf_open(&attr, 0, -1, -1, 0);
	void *ring = mmap(NULL, 2 * GP_PAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
	char *pages =
		mmap(NULL, FAULTS * GP_PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t surcharge_ns = 0;

	if (ring != MAP_FAILED && pages != MAP_FAILED)
		surcharge_ns = compare_faults(fd, pages);
	if (pages != MAP_FAILED)
		munmap(pages, FAULTS * GP_PAGE_BYTES);
	if (ring != MAP_FAILED)
		munmap(ring, 2 * GP_PAGE_BYTES);
	if (fd >= 0)
		close(fd);
	return surcharge_ns;
}
