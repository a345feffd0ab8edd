/* --budget against a modelled target, which makes its calls at an even pace. */
#include "run/budget.h"
#include "unit.h"

#define OWN_NS 20.0 /* of each call */
#define PROBES_NS 50.0
#define RUN_NS 20e9

struct target {
	double wall_ns, overhead_ns, calls, seen;
	double reckoned; /* the share of the probes' cost that the engine knows of */
	bool has_probes;
};

static struct gp_cost_reading run_for(struct target *target, double wall_ns)
{
	double calls = wall_ns / (OWN_NS + (target->has_probes ? PROBES_NS : 0));

	target->wall_ns += wall_ns;
	target->calls += calls;
	if (target->has_probes) {
		target->seen += calls;
		target->overhead_ns += calls * PROBES_NS * target->reckoned;
	}
	return (struct gp_cost_reading){ (uint64_t)target->wall_ns, (uint64_t)target->overhead_ns,
					 (uint64_t)target->wall_ns };
}

/* The probes change half-way through a switch. Returns the true coverage over the estimated one. */
static double run_with_budget(double reckoned, double switch_ns, struct gp_budget_coverage *found)
{
	struct target target = { .reckoned = reckoned, .has_probes = true };
	struct gp_budget *budget = gp_budget_new(0.1);

	while (target.wall_ns < RUN_NS) {
		bool in = gp_budget_step(budget,
					 run_for(&target, (double)gp_budget_wait_ms(budget) * 1e6));

		if (in == target.has_probes)
			continue;
		run_for(&target, switch_ns / 2);
		target.has_probes = in;
		gp_budget_switched(budget, run_for(&target, switch_ns / 2));
	}
	*found = gp_budget_coverage(budget, run_for(&target, 0));
	gp_budget_free(budget);
	return target.seen / target.calls / found->share;
}

static void slow_switching_does_not_bend_the_estimate(void **state)
{
	struct gp_budget_coverage found;

	for (int switch_ms = 0; switch_ms <= 40; switch_ms += 10)
		assert_float_equal(run_with_budget(1, switch_ms * 1e6, &found), 1, 0.02);
}

static void the_range_holds_a_misjudged_cost(void **state)
{
	struct gp_budget_coverage found;

	for (int percent = 60; percent <= 130; percent += 10) {
		double ratio = run_with_budget(percent / 100.0, 10e6, &found);

		assert_true(ratio >= found.least);
		assert_true(ratio <= found.most);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(slow_switching_does_not_bend_the_estimate),
		cmocka_unit_test(the_range_holds_a_misjudged_cost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
