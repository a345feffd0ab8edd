/*
 * The kernel stops and starts each of a thread's events at every switch, and writes the agent's
 * switch records. For a server that waits for each request, that costs more than all the probes.
 * Two threads on one CPU wake each other here, first bare and then with such events on one of them.
 */
#include "engine/inline/switch_cost.h"

#include "base/array.h"
#include "base/clock.h"
#include "pmu/event.h"

#include <math.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROUNDS 5
#define SWITCHES 24
#define RING_BYTES 8192
#define PATIENCE_NS 20000000 /* on a busy machine, each switch can take a whole time slice */

struct trial {
	const struct gp_plan *plan;
	const struct gp_control_file *control;
	int there, back; /* eventfds */
	bool is_over;
	GArray *fds, *rings;
	double cost_ns;
};

static void *answer(void *argument)
{
	struct trial *trial = argument;
	eventfd_t value;

	while (!eventfd_read(trial->there, &value) && !GP_PEEK(trial->is_over))
		eventfd_write(trial->back, 1);
	return NULL;
}

static double thread_cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* This thread's CPU time for one switch out and in, in the least disturbed round. */
static double time_switch(const struct trial *trial)
{
	uint64_t deadline = gp_now_ns() + PATIENCE_NS;
	double least_ns = INFINITY;

	for (unsigned round = 0; round < ROUNDS && (round < 2 || gp_now_ns() < deadline); round++) {
		double start_ns = thread_cpu_ns();
		eventfd_t value;

		for (unsigned i = 0; i < SWITCHES; i++) {
			eventfd_write(trial->there, 1);
			eventfd_read(trial->back, &value);
		}
		least_ns = MIN(least_ns, (thread_cpu_ns() - start_ns) / SWITCHES);
	}
	return least_ns;
}

static void open_event(struct trial *trial, struct perf_event_attr attr, bool has_ring)
{
	int fd;
	void *ring;

	attr.disabled = attr.inherit = attr.enable_on_exec = 0;
	fd = gp_perf_open(&attr, 0, -1, -1, 0);
	if (fd < 0)
		return;
	g_array_append_val(trial->fds, fd);
	ring = has_ring ? mmap(NULL, RING_BYTES, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
	if (ring != MAP_FAILED)
		g_array_append_val(trial->rings, ring);
}

/* Each event once for the whole run, and once more where the agent opens its own. */
static void open_events(struct trial *trial)
{
	for (unsigned i = 1; i < trial->plan->events->len; i++) {
		const struct gp_event *event = trial->plan->events->pdata[i];
		const struct gp_meter *meter = &trial->control->meters[i];

		if (meter->kind == GP_METER_NONE || meter->kind == GP_METER_SOFT)
			continue;
		open_event(trial, gp_event_part(event, 0)->attr, false);
		if (meter->kind == GP_METER_RING)
			open_event(trial, meter->attr, true);
		else if (meter->kind == GP_METER_COUNTER)
			open_event(trial, gp_event_part(event, 0)->attr, false);
	}
	open_event(trial, (struct perf_event_attr)GP_SWITCH_RECORDS, true);
}

/* A new thread inherits its maker's CPUs. */
static void *ask(void *argument)
{
	struct trial *trial = argument;
	GThread *other;
	cpu_set_t here;
	double bare_ns;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	if (sched_setaffinity(0, sizeof(here), &here) ||
	    !(other = g_thread_try_new("gp-switches", answer, trial, NULL)))
		return NULL;
	bare_ns = time_switch(trial);
	open_events(trial);
	trial->cost_ns = time_switch(trial) - bare_ns;
	GP_POKE(trial->is_over, true);
	eventfd_write(trial->there, 1);
	g_thread_join(other);
	return NULL;
}

double gp_measure_switch_cost_ns(const struct gp_plan *plan, const struct gp_control_file *control)
{
	g_autoptr(GArray) fds = GP_ARRAY_OF(int);
	g_autoptr(GArray) rings = GP_ARRAY_OF(void *);
	struct trial trial = {
		plan, control, eventfd(0, EFD_CLOEXEC), eventfd(0, EFD_CLOEXEC), false, fds, rings
	};
	GThread *thread = trial.there >= 0 && trial.back >= 0
				  ? g_thread_try_new("gp-switches", ask, &trial, NULL)
				  : NULL;

	if (thread)
		g_thread_join(thread);
	GP_EACH(void *, ring, rings)
		munmap(*ring, RING_BYTES);
	GP_EACH(int, fd, fds)
		close(*fd);
	close(trial.there);
	close(trial.back);
	return MAX(trial.cost_ns, 0);
}
