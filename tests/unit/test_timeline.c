#include "engine/uncore/timeline.h"
#include "unit.h"

#include <math.h>

static GArray *stretches(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct gp_stretch));
}

static double add_span(GArray *cover, unsigned limit, uint64_t start_ns, uint64_t end_ns)
{
	g_autoptr(GArray) fresh = stretches();
	double sum = 0;

	gp_cover_add(cover, limit, start_ns, end_ns, fresh);
	for (unsigned i = 0; i < fresh->len; i++) {
		struct gp_stretch stretch = g_array_index(fresh, struct gp_stretch, i);

		sum += (double)(stretch.end_ns - stretch.start_ns) * stretch.bare;
	}
	return sum;
}

static void shared_time_is_counted_once(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(5);

	for (int round = 0; round < 200; round++) {
		g_autoptr(GArray) cover = stretches();
		bool covered[1100] = { 0 };

		for (int i = 0; i < 60; i++) {
			int start = g_rand_int_range(random, 0, 1000);
			int end = start + g_rand_int_range(random, 0, i % 10 ? 15 : 100);
			int fresh = 0;

			for (int at = start; at < end; at++) {
				fresh += !covered[at];
				covered[at] = true;
			}
			assert_int_equal(add_span(cover, 1000, start, end), fresh);
		}
	}
}

static void a_long_span_over_forgotten_ones_adds_only_the_gaps(void **state)
{
	g_autoptr(GArray) cover = stretches();
	double total = 0;

	for (uint64_t i = 0; i < 100000; i++) {
		total += add_span(cover, 64, 10 * i + 1, 10 * i + 4);
		assert_in_range(cover->len, 1, 64);
	}
	assert_int_equal(total, 300000);
	assert_int_equal(llround(total + add_span(cover, 64, 0, 1000000)), 1000000);
}

static void a_steady_rate_survives_thinning(void **state)
{
	g_autoptr(GArray) timeline = g_array_new(FALSE, FALSE, sizeof(struct gp_timeline_point));
	uint64_t skew_ns;

	for (uint64_t ms = 0; ms < 100000; ms++)
		gp_timeline_append(
			timeline, (struct gp_timeline_point){ ms * 1000000, { 7.0 * (double)ms } });
	assert_in_range(timeline->len, 1, GP_TIMELINE_POINTS);
	assert_int_equal(llround(gp_timeline_at(timeline, 3000000, &skew_ns).value), 21);
	assert_int_equal(skew_ns, 3000000);
	assert_int_equal(llround(4 * gp_timeline_at(timeline, 99000250000, &skew_ns).value),
			 2772007);
	assert_int_equal(skew_ns, 250000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shared_time_is_counted_once),
		cmocka_unit_test(a_long_span_over_forgotten_ones_adds_only_the_gaps),
		cmocka_unit_test(a_steady_rate_survives_thinning),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
