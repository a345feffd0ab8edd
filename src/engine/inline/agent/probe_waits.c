/*
 * Waits for a CPU that began in a probe.
 *
 * A stretch holds a part of each of its two probes. A thread can be preempted there as anywhere,
 * and then waits on the probes' account. For a function of a few nanoseconds, that is nearly all of
 * its waiting. Nothing tells where in a stretch the thread was, so each wait is split between the
 * probes and the target in proportion to their times in such a stretch.
 */
#include "stretch.h"

#include <sys/resource.h>

/* A stretch that took less CPU time than this may owe most of it to the switch itself. */
#define DEAREST_SWITCH WORK(30000)
#define SHARE_BITS 16

/* With SHARE_BITS of fraction. `cpu_work` is the stretch's time on a CPU, or 0 if that is unknown.
 */
static uint64_t probes_share(const struct thread *thread, uint64_t cpu_work)
{
	const struct stretch *stretch = &thread->stretch;
	const struct check *sample = &stretch->kind->check;
	int64_t own =
		cpu_work < DEAREST_SWITCH && sample->has_mean ? sample->mean : (int64_t)cpu_work;
	int64_t cost = stretch->unfenced ? thread->costs.stretch : (int64_t)stretch->cost;

	return cost > 0 ? (cost << SHARE_BITS) / (cost + (own > 0 ? own : 0)) : 0;
}

uint64_t probes_part_of_wait(const struct thread *thread, uint64_t work, uint64_t wait_ns)
{
	return wait_ns * probes_share(thread, work - WORK(wait_ns)) >> SHARE_BITS;
}

static void read_preemptions(void *argument)
{
	struct rusage usage = { 0 };

	learn_of_filters();
	if (!SYSCALL(getrusage, RUSAGE_THREAD, (long)&usage))
		*(uint64_t *)argument = usage.ru_nivcsw;
}

void allow_for_unseen_wait(struct thread *thread, uint64_t work)
{
	uint64_t share = probes_share(thread, 0);
	uint64_t preemptions = thread->preemptions + 1;

	if (!thread->stretch.kind->check.has_mean || share < (1 << SHARE_BITS) / 16)
		return;
	on_agent_stack(thread->task, read_preemptions, &preemptions);
	if (preemptions != thread->preemptions)
		thread->time.error += (work >> SHARE_BITS) * share;
	thread->preemptions = preemptions;
}
