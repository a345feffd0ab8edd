/* diff's verdicts, on a simulated machine that drifts between runs and preempts within them. */
#include "diff/diff.h"
#include "made_results.h"

#include <math.h>

#define TRIALS 100
#define SPANS 200

struct job {
	double slowdown;      /* of the work; 1 for none */
	double early_share;   /* of calls that return at once */
	double tail_ns;	      /* what one call in 50 takes more */
	unsigned faults;      /* in every call */
	unsigned fault_range; /* and up to this many more, by the call's input */
	unsigned runs;
};

static double gaussian(GRand *random)
{
	return sqrt(-2 * log(1 - g_rand_double(random))) * cos(2 * G_PI * g_rand_double(random));
}

static struct gp_result *simulate_run(GRand *random, const struct job *job, double speed)
{
	struct gp_result *result = made_result();
	/* For some of the run a neighbour takes a share of the core. */
	double crowded = g_rand_double_range(random, -0.8, 0.8);

	speed *= 1 + 0.01 * gaussian(random);
	for (unsigned i = 0; i < SPANS; i++) {
		double work_ns = i < job->early_share * SPANS ? 200 : 50000 * job->slowdown;
		double time_ns = (work_ns + (i % 50 ? 0 : job->tail_ns)) * speed *
				 (1 + 0.01 * gaussian(random));

		if (g_rand_double(random) < crowded)
			time_ns *= 1.3;
		if (g_rand_double(random) < 0.005)
			time_ns += g_rand_double_range(random, 0, 3e6);
		/* The first call also faults its code in. */
		add_span(result, (uint64_t)time_ns,
			 job->faults + i * 37 % (job->fault_range + 1) +
				 (i ? 0 : g_rand_int_range(random, 300, 304)));
	}
	return result;
}

/* Runs that are made together share a drift of 2%, which their spread does not show. */
static struct gp_result *simulate(GRand *random, const struct job *job)
{
	double speed = 1 + 0.02 * gaussian(random);
	struct gp_result *runs[10];

	for (unsigned i = 0; i < job->runs; i++)
		runs[i] = simulate_run(random, job, speed);
	return job->runs ? gp_result_mean(runs, job->runs) : simulate_run(random, job, speed);
}

static unsigned alarms(struct job old_job, struct job new_job, const char *limit)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(7);
	unsigned count = 0;

	for (unsigned i = 0; i < TRIALS; i++) {
		g_autoptr(gp_result) old = simulate(random, &old_job);
		g_autoptr(gp_result) new = simulate(random, &new_job);
		g_autoptr(gp_diff) diff = NULL;

		assert_null(gp_diff_results(old, new, NULL, &diff));
		assert_null(gp_diff_check(diff, limit));
		count += gp_diff_failure(diff, 0) != NULL;
	}
	return count;
}

static void a_build_does_not_differ_from_itself(void **state)
{
	for (unsigned runs = 0; runs <= 5; runs += 5) {
		struct job job = { 1, .faults = 5, .runs = runs };

		assert_in_range(alarms(job, job, "duration_time=0%,page-faults=0%"), 0,
				TRIALS / 20);
	}
}

static void a_fifth_slower_is_caught(void **state)
{
	for (unsigned runs = 0; runs <= 5; runs += 5)
		assert_in_range(alarms((struct job){ 1, .runs = runs },
				       (struct job){ 1.2, .runs = runs }, "duration_time=10%"),
				TRIALS * 19 / 20, TRIALS);
}

static void early_returns_do_not_hide_it(void **state)
{
	assert_in_range(
		alarms((struct job){ 1, 0.4 }, (struct job){ 1.2, 0.4 }, "duration_time=5%"),
		TRIALS * 19 / 20, TRIALS);
}

static void a_slower_tail_is_caught_by_the_mean_of_runs(void **state)
{
	assert_in_range(alarms((struct job){ 1, .runs = 7 },
			       (struct job){ 1, .tail_ns = 2.5e6, .runs = 7 }, "duration_time=10%"),
			TRIALS * 19 / 20, TRIALS);
}

static void a_real_rise_within_its_limit_passes(void **state)
{
	assert_int_equal(alarms((struct job){ 1, .faults = 100 }, (struct job){ 1, .faults = 104 },
				"page-faults=5%"),
			 0);
}

static void one_more_fault_a_call_is_always_caught(void **state)
{
	static const struct job jobs[] = { { 1 },
					   { 1, .faults = 500 },
					   { 1, .fault_range = 1000 } };

	for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
		struct job worse = jobs[i];

		worse.faults++;
		assert_int_equal(alarms(jobs[i], worse, "page-faults=0.1%"), TRIALS);
	}
}

static void sampled_symbols_differ_only_beyond_luck(void **state)
{
	struct gp_change change;

	gp_compare_sampled((struct gp_sampled){ 10, 10 }, (struct gp_sampled){ 25, 25 }, 200, 0,
			   &change);
	assert_int_equal(change.verdict, GP_VERDICT_SAME);
	gp_compare_sampled((struct gp_sampled){ 1000, 1000 }, (struct gp_sampled){ 2500, 2500 },
			   200, 0, &change);
	assert_int_equal(change.verdict, GP_VERDICT_MORE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_build_does_not_differ_from_itself),
		cmocka_unit_test(a_fifth_slower_is_caught),
		cmocka_unit_test(early_returns_do_not_hide_it),
		cmocka_unit_test(a_slower_tail_is_caught_by_the_mean_of_runs),
		cmocka_unit_test(a_real_rise_within_its_limit_passes),
		cmocka_unit_test(one_more_fault_a_call_is_always_caught),
		cmocka_unit_test(sampled_symbols_differ_only_beyond_luck),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
