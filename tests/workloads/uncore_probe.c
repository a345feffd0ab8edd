/*
 * uncore_probe type=N: asks the kernel, without gateprof, for event 100 of that PMU. Prints its
 * count per microsecond, and what comes of grouping it with cycles.
 */
#include "workload.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

static int open_event(long type, long config, int leader)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .type = type, .config = config };

	attr.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING;
	return (int)syscall(SYS_perf_event_open, &attr, -1, 0, leader, 0);
}

int main(int argc, char **argv)
{
	long type = parameter(argv, "type", -1);
	int alone = open_event(type, 100, -1);
	int cycles = open_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, -1);
	struct {
		unsigned long long count, running_ns;
	} reading;

	REQUIRE(alone >= 0 && cycles >= 0);
	usleep(100000);
	REQUIRE(read(alone, &reading, sizeof(reading)) == sizeof(reading));
	printf("%.0f ", 1e3 * (double)reading.count / (double)reading.running_ns);
	puts(open_event(type, 100, cycles) < 0 ? strerrorname_np(errno) : "accepted");
	return 0;
}
