/* What the agent adds to the whole run, which is counted from outside. See ../whole.c. */
#include "stretch.h"

#include <sys/resource.h>
#include <time.h>

/* In timed hits. Unfenced stretches come faster, and are known only roughly anyway. */
#define RECALIBRATE_EVERY(thread) ((thread)->stretch.next_kind->timing == UNFENCED ? 256 : 32)
#define LONGEST_HIT_NS 20000	/* past this it was interrupted, or waited */
#define LONGEST_CHORE_NS 200000 /* likewise */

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
	} else if (ns_since(chore->ticks) < LONGEST_CHORE_NS) {
		FETCH_ADD(arena->overhead.cpu_ns, ns_since(chore->ticks));
	}
}

/* What a probe costs beside its actions, from the costs of empty probes. */
static int64_t cost_beside_actions(const struct thread *thread, bool ended)
{
	const struct costs *costs = &thread->costs;
	enum timing next = thread->stretch.next_kind->timing;
	int64_t reading = costs->reading; /* with its fence */
	int64_t cost = costs->stretch + costs->empty_probe - 2 * reading;
	bool fenced_in = ended && !thread->stretch.unfenced;

	if (ended)
		cost += fenced_in ? reading : reading / 4;
	if (thread->measuring && next == UNFENCED)
		cost += ended ? 0 : reading / 4;
	else if (thread->measuring && !(next == ONE_READING && fenced_in && thread->stretch.warm))
		cost += reading;
	return cost;
}

__attribute__((noinline)) void overhead_add_hit(struct thread *thread, int64_t actions, bool ended)
{
	int64_t cost = actions + cost_beside_actions(thread, ended);
	const struct counters *counters = thread->meters.counters;

	/* They are read as a stretch ends, and as one starts. */
	if (counters)
		cost += (int64_t)ticks_to_work(counters->costs->reading_ticks *
					       (ended + (thread->measuring > 0)));
	thread->stretch.unusual = true;
	if (cost > 0 && cost < (int64_t)WORK(LONGEST_HIT_NS) && control->enabled)
		FETCH_ADD(arena->overhead.cpu_ns, cost * TIMED_EVERY >> GP_FRACTION_BITS);
	/* The first few come sooner, so that a short run learns the spread too. */
	if (thread->timed_hits++ < 4 || thread->timed_hits % RECALIBRATE_EVERY(thread) == 0) {
		uint64_t ticks = read_ticks();

		recalibrate(thread);
		if (ns_since(ticks) < LONGEST_CHORE_NS)
			FETCH_ADD(arena->overhead.cpu_ns, ns_since(ticks));
	}
}
