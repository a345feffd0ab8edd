/* A soft event's total under --budget, for modelled runs in which counting is ten times slower. */
#include "engine/estimate.h"
#include "unit.h"

#include <math.h>

#define PER_NS 2 /* instructions, at full speed */
#define SLOWDOWN 10

static struct gp_tally_count count_part(uint64_t counted, uint64_t truth)
{
	uint64_t running_ns = SLOWDOWN * counted / PER_NS;

	return (struct gp_tally_count){ .total = counted,
					.running_ns = running_ns,
					.enabled_ns = running_ns + (truth - counted) / PER_NS };
}

static void add_spans(struct gp_histogram *sample, uint64_t spans, uint64_t each)
{
	gp_histogram_add(sample, (struct gp_bucket){ each, spans, spans * each }, each, each);
}

static void unequal_spans_are_scaled_by_their_number(void **state)
{
	g_autoptr(gp_histogram) sample = gp_histogram_new();
	struct gp_tally_count count = count_part(50 * 1034UL, 5000 * 1034UL);

	add_spans(sample, 50, 10);
	add_spans(sample, 50, 1024);
	count.per_span = sample;
	assert_int_equal(gp_estimate_slowed_total(&count, 10000, 0), 5000 * 1034UL);
}

static void equal_spans_leave_no_doubt(void **state)
{
	g_autoptr(gp_histogram) sample = gp_histogram_new();
	struct gp_tally_count count = count_part(100 * 64UL, 10000 * 64UL);

	add_spans(sample, 100, 64);
	count.per_span = sample;
	assert_int_equal(gp_estimate_slowed_total(&count, 10000, 0), 10000 * 64UL);
	assert_true(gp_estimate_slowed_error(&count, 10000, 0) < 1);
}

static void one_long_span_is_within_its_uncertainty(void **state)
{
	const uint64_t truth = 200000000;
	struct gp_tally_count count = count_part(truth / 1000, truth);
	double estimate = (double)gp_estimate_slowed_total(&count, 1, 0);

	assert_true(fabs(estimate - (double)truth) <= gp_estimate_slowed_error(&count, 1, 0));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unequal_spans_are_scaled_by_their_number),
		cmocka_unit_test(equal_spans_leave_no_doubt),
		cmocka_unit_test(one_long_span_is_within_its_uncertainty),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
