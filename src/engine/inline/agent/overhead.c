/* What the agent adds to the whole run, which is counted from outside. See ../whole.c. */
#include "meter.h"

#include <sys/resource.h>
#include <time.h>

#define LONGEST_HIT_NS 20000 /* past this it was interrupted, or waited */

static uint64_t ns_since(uint64_t ticks)
{
	return ticks_to_work(read_ticks() - ticks) >> GP_FRACTION_BITS;
}

static bool read_usage(struct gp_overhead *usage)
{
	struct timespec cpu = { 0 };
	struct rusage counts = { 0 };

	if (SYSCALL(getrusage, RUSAGE_THREAD, (long)&counts) ||
	    SYSCALL(clock_gettime, CLOCK_THREAD_CPUTIME_ID, (long)&cpu))
		return false;
	usage->cpu_ns = cpu.tv_sec * 1000000000ULL + cpu.tv_nsec;
	usage->faults = counts.ru_minflt + counts.ru_majflt;
	usage->switches = counts.ru_nvcsw + counts.ru_nivcsw;
	return true;
}

struct chore chore_begin(bool may_call)
{
	struct chore chore = { 0 };

	if (LOAD(clock_is_forbidden) || !control->enabled)
		return chore;
	chore.ticks = read_ticks();
	chore.has_usage = may_call && read_usage(&chore.usage);
	return chore;
}

void chore_end(const struct chore *chore)
{
	struct gp_overhead now;

	if (!chore->ticks || LOAD(clock_is_forbidden))
		return;
	if (chore->has_usage && read_usage(&now)) {
		FETCH_ADD(arena->overhead.cpu_ns, now.cpu_ns - chore->usage.cpu_ns);
		FETCH_ADD(arena->overhead.faults, now.faults - chore->usage.faults);
		FETCH_ADD(arena->overhead.switches, now.switches - chore->usage.switches);
	}
	FETCH_ADD(arena->overhead.wall_ns, ns_since(chore->ticks));
}

/* The way in and the way out, which were not timed, are together what a stretch holds. */
void overhead_add_hit(const struct thread *thread, uint64_t since_ticks)
{
	uint64_t hit_ns = ns_since(since_ticks) + (thread->events[0].cost >> GP_FRACTION_BITS);

	if (hit_ns > LONGEST_HIT_NS || !control->enabled)
		return;
	FETCH_ADD(arena->overhead.cpu_ns, hit_ns * TIMED_EVERY);
	FETCH_ADD(arena->overhead.wall_ns, hit_ns * TIMED_EVERY);
}
