#include "run/cpu_time.h"

#include "base/array.h"
#include "linux/proc.h"
#include "plan/target.h"

struct gp_cpu_clock {
	const struct gp_plan *plan;
	pid_t child;
	int event; /* the plan's event that tells the same; or -1 */
	uint64_t start_ns, latest_ns;
	bool stopped;
};

/* A reaped child's time moves to its parent, so the sum over a family does not drop. */
static uint64_t read_proc(const struct gp_cpu_clock *clock)
{
	const struct gp_target *target = &clock->plan->target;
	g_autoptr(GArray) pids = g_array_copy(target->pids);
	uint64_t sum_ns = 0;

	if (target->machine)
		return target->cgroup ? 0 : gp_proc_busy_ns(target->cpus);
	if (gp_target_is_command(target))
		g_array_append_val(pids, clock->child);
	gp_proc_update_processes(pids, target->inherit);
	/* As a zombie it was left out, and it still has its times. */
	if (gp_target_is_command(target) && !pids->len)
		g_array_append_val(pids, clock->child);
	GP_EACH(pid_t, pid, pids)
		sum_ns += gp_proc_cpu_ns(*pid, target->inherit);
	GP_EACH(pid_t, tid, target->tids)
		sum_ns += gp_proc_thread_cpu_ns(*tid);
	return sum_ns;
}

/* On a whole machine, the clock events count idle time too. */
static int clock_event(const struct gp_plan *plan)
{
	for (unsigned i = 1; i < plan->events->len; i++) {
		const struct gp_event *event = plan->events->pdata[i];

		if (event->kind == GP_EVENT_CLOCK && !event->missing && !plan->samples &&
		    plan->contexts == GP_ALL_CONTEXTS &&
		    (!plan->target.machine || plan->target.cgroup))
			return (int)i;
	}
	return -1;
}

struct gp_cpu_clock *gp_cpu_clock_new(const struct gp_plan *plan, pid_t child)
{
	struct gp_cpu_clock *clock = g_new0(struct gp_cpu_clock, 1);

	*clock = (struct gp_cpu_clock){ plan, child, clock_event(plan) };
	/* Without probes there is no overhead to hold against it. */
	clock->stopped = clock->event >= 0 || !gp_plan_needs_probes(plan);
	clock->start_ns = clock->latest_ns = clock->stopped || child ? 0 : read_proc(clock);
	return clock;
}

void gp_cpu_clock_free(struct gp_cpu_clock *clock)
{
	g_free(clock);
}

/* An attached process that has ended takes its time with it, and the last reading then stands. */
static void advance(struct gp_cpu_clock *clock)
{
	uint64_t now_ns = clock->stopped ? 0 : read_proc(clock);

	clock->latest_ns = MAX(clock->latest_ns, now_ns);
}

void gp_cpu_clock_stop(struct gp_cpu_clock *clock)
{
	advance(clock);
	clock->stopped = true;
}

uint64_t gp_cpu_clock_read(struct gp_cpu_clock *clock, const struct gp_tally *tally)
{
	const struct gp_tally_row *whole = gp_tally_find(tally, GP_WHOLE, NULL);

	if (clock->event >= 0)
		return whole ? whole->counts[clock->event].raw : 0;
	advance(clock);
	return clock->latest_ns - clock->start_ns;
}
