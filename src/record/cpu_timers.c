/*
 * A clock that follows a thread is a timer, which the kernel starts and cancels at each of the
 * thread's context switches. Both can reprogram the interrupt controller, which a hypervisor traps,
 * so a server that sleeps after each request pays more for that than for all its samples.
 *
 * A timer on each CPU costs nothing at a switch, but also interrupts other programs, whose samples
 * are then dropped. So those timers take over only while the target sleeps more often than all of
 * them together would fire.
 *
 * The threads' events stay open meanwhile, switched off, so that new threads still inherit them.
 * Both kinds run during a change, and the time of a sample says whether it counts.
 */
#include "record/cpu_timers.h"

#include "base/clock.h"

#define SHORTEST_STAY_NS 1000000000 /* on the CPUs */
/* A thread that wakes by the wall clock must not keep step with a CPU's timer. */
#define DETUNING 61

/* The tap has no descriptors if the kernel refuses. */
static struct gp_tap *open_on_cpus(struct gp_sampler *sampler, struct gp_taps *taps)
{
	struct gp_tap *tap = gp_taps_add(taps, sampler->tap->event);
	g_autoptr(gp_error) refusal = NULL;

	tap->owner = sampler;
	tap->every_task = true;
	tap->attr = sampler->tap->attr;
	tap->attr.exclude_idle = 1;
	tap->attr.sample_period += tap->attr.sample_period / DETUNING;
	refusal = gp_tap_open(taps, tap, NULL, false);
	if (refusal)
		gp_tap_close(tap);
	return tap;
}

static bool is_timer_of_threads(const struct gp_tap *tap)
{
	return tap && tap->event->kind == GP_EVENT_CLOCK && !tap->members && !tap->every_task &&
	       tap->descriptors->len;
}

void gp_sampler_choose_timers(struct gp_sampler *sampler, struct gp_taps *taps,
			      struct gp_sleep_rate rate)
{
	bool wants_cpus;
	double ticks_per_s;

	if (!is_timer_of_threads(sampler->tap))
		return;
	ticks_per_s = 1e9 / (double)sampler->tap->attr.sample_period * rate.n_cpus;
	wants_cpus = rate.sleeps_per_s > (sampler->on_cpus ? ticks_per_s / 2 : ticks_per_s);
	if (wants_cpus == sampler->on_cpus ||
	    (sampler->on_cpus && gp_now_ns() - sampler->moved_ns < SHORTEST_STAY_NS))
		return;
	if (!sampler->cpu_tap)
		sampler->cpu_tap = open_on_cpus(sampler, taps);
	if (!sampler->cpu_tap->descriptors->len)
		return;
	gp_tap_enable(wants_cpus ? sampler->cpu_tap : sampler->tap, true);
	sampler->on_cpus = wants_cpus;
	sampler->moved_ns = gp_now_ns();
	gp_tap_enable(wants_cpus ? sampler->tap : sampler->cpu_tap, false);
}

bool gp_sampler_owns_tick(const struct gp_sampler *sampler, const struct gp_tick *tick)
{
	bool were_cpus_in_charge = sampler->on_cpus == (tick->sample.time >= sampler->moved_ns);

	return !sampler->moved_ns || tick->tap->every_task == were_cpus_in_charge;
}
