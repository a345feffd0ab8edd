#include "made_results.h"

#include <math.h>

static int compare_values(const void *left, const void *right)
{
	return (*(const uint64_t *)left > *(const uint64_t *)right) -
	       (*(const uint64_t *)left < *(const uint64_t *)right);
}

static uint64_t random_value(GRand *random, double octaves)
{
	return (uint64_t)exp2(g_rand_double_range(random, 0, octaves));
}

static void merged_percentiles_are_those_of_all_spans(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (unsigned round = 0; round < 20; round++) {
		g_autoptr(gp_result) sum = NULL;
		uint64_t times[400], faults[400], total = 0;
		struct gp_value_info info = { sizeof(info) };

		for (unsigned rank = 0; rank < 4; rank++) {
			g_autoptr(gp_result) result = made_result();

			for (unsigned i = rank * 100; i < rank * 100 + 100; i++) {
				times[i] = random_value(random, 10 + 8 * rank);
				faults[i] = random_value(random, 3 + 3 * rank);
				total += times[i];
				add_span(result, times[i], faults[i]);
			}
			assert_null(gp_result_merge(&sum, result));
		}
		qsort(times, 400, sizeof(*times), compare_values);
		qsort(faults, 400, sizeof(*faults), compare_values);
		assert_true(gp_row_value(gp_result_gate(sum, 0), GP_DURATION, &info));
		assert_int_equal(info.total, total);
		assert_int_equal(info.min, times[0]);
		assert_int_equal(info.max, times[399]);
		assert_true(fabs(info.p50 / (double)times[199] - 1) < 0.02);
		assert_true(fabs(info.p99 / (double)times[395] - 1) < 0.02);
		assert_true(gp_row_value(gp_result_gate(sum, 0), "page-faults", &info));
		assert_int_equal(info.p50, faults[199]);
		assert_int_equal(info.p90, faults[359]);
		assert_int_equal(info.p99, faults[395]);
	}
}

static void bins_hold_every_span_within_their_bounds(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);

	for (unsigned round = 0; round < 300; round++) {
		g_autoptr(gp_result) result = made_result();
		uint64_t base = random_value(random, 30) - 1;
		double octaves = g_rand_double_range(random, 0.1, 40);
		struct gp_value_info info = { sizeof(info) };
		struct gp_bin bins[30];
		size_t room = g_rand_int_range(random, 1, 31);
		size_t count;
		uint64_t spans = 0;

		for (unsigned i = 0; i < 60; i++)
			add_span(result, base + random_value(random, octaves) - 1, 0);
		count = gp_row_histogram(gp_result_gate(result, 0), GP_DURATION, bins, room);
		gp_row_value(gp_result_gate(result, 0), GP_DURATION, &info);
		assert_in_range(count, 1, room);
		assert_true(bins[0].low <= info.min && info.max < bins[count - 1].high);
		assert_true(bins[0].spans > 0);
		for (size_t i = 0; i < count; i++) {
			assert_true(bins[i].low < bins[i].high &&
				    (!i || bins[i].low == bins[i - 1].high));
			spans += bins[i].spans;
		}
		assert_int_equal(spans, 60);
	}
}

static void json_reads_back_to_the_same_json(void **state)
{
	g_autoptr(gp_result) result = made_result();
	g_autoptr(gp_result) again = NULL;
	g_autoptr(GArray) key = gp_labels_new();
	g_autofree char *first = NULL;
	g_autofree char *second = NULL;
	unsigned reads = gp_result_add_event(
		result, (struct gp_result_event){ "reads", "MiB", 6.103515625e-5, "socket", 3 });

	add_span(result, 1234567, 5);
	gp_row_count(result->whole, DURATION, &(struct gp_reading){ 9, 9 });
	gp_row_count(result->whole, FAULTS, &(struct gp_reading){ UINT64_MAX, UINT64_MAX - 1 });
	gp_row_miss(result->whole, CYCLES, GP_NOT_SUPPORTED, "no counters");
	gp_row_count(result->whole, reads, &(struct gp_reading){ 1000, 1000, 300, 100, 7 });
	gp_labels_add_number(key, "cpu", 1);
	count_span(gp_row_part_keyed(result->whole, key), FAULTS, 3);
	gp_result_gate_named(result, "</b>\"\033")->missing = "never loaded";
	gp_row_add_note(result->whole, "a note");
	assert_null(gp_result_add_metric(result, "each=page-faults/spans", NULL));
	first = formatted(result, GP_VIEW_JSON);
	assert_non_null(strstr(first, "18446744073709551614"));
	assert_null(read_text(first, &again));
	second = formatted(again, GP_VIEW_JSON);
	assert_string_equal(first, second);
}

static void an_estimate_is_scaled_and_marked_in_every_view(void **state)
{
	static const char *const marks[] = {
		[GP_VIEW_TABLE] = "~4,000 (25.0%)",
		[GP_VIEW_JSON] = "\"coverage\": 0.25",
		[GP_VIEW_CSV] = "4000,,cycles,100,25.00,work",
		[GP_VIEW_OPENMETRICS] = "coverage_ratio{gate=\"work\",event=\"cycles\"} 0.25",
	};
	g_autoptr(gp_result) result = made_result();

	add_span(result, 1000, 1);
	gp_row_count(gp_result_gate_named(result, "work"), CYCLES,
		     &(struct gp_reading){ 1000, 1000, 400, 100 });
	for (unsigned view = 0; view < G_N_ELEMENTS(marks); view++) {
		g_autofree char *text = formatted(result, view);

		assert_non_null(strstr(text, marks[view]));
	}
}

static void a_missing_count_is_never_zero(void **state)
{
	g_autoptr(gp_result) result = made_result();
	g_autoptr(gp_result) other = made_result();
	g_autoptr(gp_result) sum = NULL;
	g_autofree char *metrics = NULL;
	g_autofree char *csv = NULL;
	struct gp_value_info info = { sizeof(info) };

	add_span(result, 1000, 1);
	metrics = formatted(result, GP_VIEW_OPENMETRICS);
	csv = formatted(result, GP_VIEW_CSV);
	assert_null(strstr(metrics, "cycles"));
	assert_non_null(strstr(csv, "\n<not supported>,,cycles,"));
	add_span(other, 1000, 1);
	count_span(gp_result_gate_named(other, "work"), CYCLES, 77);
	assert_null(gp_result_merge(&sum, other));
	assert_null(gp_result_merge(&sum, result));
	assert_false(gp_row_value(gp_result_gate(sum, 0), "cycles", &info));
	assert_true(isnan(info.total) && isnan(info.p50) && info.reason);
}

static void a_ratio_of_different_times_is_withheld(void **state)
{
	for (uint64_t running_ns = 50; running_ns <= 100; running_ns += 50) {
		g_autoptr(gp_result) result = made_result();
		struct gp_derived_info info = { sizeof(info) };
		unsigned instructions = gp_result_add_event(
			result, (struct gp_result_event){ "instructions", .group = -1 });

		gp_row_count(result->whole, CYCLES,
			     &(struct gp_reading){ 100, 100, 100, running_ns });
		gp_row_count(result->whole, instructions,
			     &(struct gp_reading){ 250, 250, 100, 100 });
		assert_true(gp_row_derived(result->whole, 0, &info));
		assert_string_equal(info.name, "IPC");
		assert_true(running_ns == 100 ? info.value == 2.5
					      : isnan(info.value) && info.reason);
	}
}

static void intervals_add_up_to_the_run(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(3);
	g_autoptr(GString) stream = g_string_new(NULL);
	g_autoptr(gp_result) run = made_result();
	g_autoptr(gp_result) before = NULL;
	g_autoptr(gp_result) sum = NULL;
	struct gp_value_info expected = { sizeof(expected) };
	struct gp_value_info got = { sizeof(got) };

	for (unsigned tick = 1; tick <= 10; tick++) {
		g_autoptr(gp_result) interval = NULL;
		g_autofree char *line = NULL;

		for (unsigned i = 0; i < tick; i++)
			add_span(run, random_value(random, 20), tick);
		interval = gp_result_interval(run, before);
		gp_row_value(gp_result_gate(interval, 0), "page-faults", &got);
		assert_true(got.total == tick * tick && got.min == tick && got.max == tick);
		line = formatted(interval, GP_VIEW_JSON);
		g_string_append(stream, line);
		gp_result_free(before);
		before = gp_result_interval(run, NULL);
	}
	g_string_append(stream, "{\"schema\":1,\"ti");
	assert_null(read_text(stream->str, &sum));
	assert_non_null(strstr(gp_row_note(sum->whole, 0), "cut short"));
	gp_row_value(gp_result_gate(run, 0), GP_DURATION, &expected);
	gp_row_value(gp_result_gate(sum, 0), GP_DURATION, &got);
	assert_true(got.total == expected.total && got.min == expected.min &&
		    got.p90 == expected.p90 && got.max == expected.max);
}

static void an_estimate_that_falls_is_held_for_prometheus(void **state)
{
	g_autoptr(gp_result) before = made_result();
	g_autoptr(gp_result) now = made_result();
	g_autoptr(gp_result) rising = NULL;

	gp_row_count(before->whole, CYCLES, &(struct gp_reading){ 1000, 1000, 100, 10 });
	gp_row_count(before->whole, FAULTS, &(struct gp_reading){ 5, 5 });
	gp_row_count(now->whole, CYCLES, &(struct gp_reading){ 1500, 1500, 200, 100 });
	gp_row_count(now->whole, FAULTS, &(struct gp_reading){ 7, 7 });
	rising = gp_result_rising(now, before);
	assert_true(gp_row_at(now->whole, CYCLES)->total == 3000);
	assert_true(gp_row_at(rising->whole, CYCLES)->total == 10000);
	assert_true(gp_row_at(rising->whole, FAULTS)->total == 7);
}

static void an_interval_is_marked_for_its_own_uncertainty(void **state)
{
	g_autoptr(gp_result) before = made_result();
	g_autoptr(gp_result) now = made_result();
	g_autoptr(gp_result) interval = NULL;
	const struct gp_value *value;

	gp_row_count(before->whole, DURATION,
		     &(struct gp_reading){ 9000, 8900, .uncertainty = 10 });
	gp_row_count(now->whole, DURATION, &(struct gp_reading){ 10000, 9000, .uncertainty = 100 });
	interval = gp_result_interval(now, before);
	value = gp_row_at(interval->whole, DURATION);
	assert_int_equal(gp_row_at(now->whole, DURATION)->standing, GP_MEASURED);
	assert_true(value->total == 100 && value->uncertainty == 90);
	assert_int_equal(value->standing, GP_ESTIMATED);
}

static void an_interval_has_its_own_coverage(void **state)
{
	g_autoptr(gp_result) before = made_result();
	g_autoptr(gp_result) now = made_result();
	g_autoptr(gp_result) interval = NULL;
	struct gp_value_info info = { sizeof(info) };

	gp_row_count(before->whole, CYCLES, &(struct gp_reading){ 1000, 1000, 100, 100 });
	gp_row_count(now->whole, CYCLES, &(struct gp_reading){ 1500, 1500, 200, 125 });
	interval = gp_result_interval(now, before);
	gp_row_value(interval->whole, "cycles", &info);
	assert_true(info.standing == GP_ESTIMATED && info.coverage == 0.25 && info.total == 2000);
}

static void the_mean_of_runs_has_its_standard_error(void **state)
{
	struct gp_result *runs[] = { made_result(), made_result(), made_result(), made_result() };
	static const uint64_t faults[] = { 7, 7, 7, 13 };
	g_autoptr(gp_result) mean = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(runs); i++)
		add_span(runs[i], 1000, faults[i]);
	mean = gp_result_mean(runs, G_N_ELEMENTS(runs));
	assert_true(gp_result_gate(mean, 0)->spans == 1);
	assert_true(gp_row_at(gp_result_gate(mean, 0), FAULTS)->total == 8.5);
	assert_true(gp_row_at(gp_result_gate(mean, 0), FAULTS)->spread == 1.5);
}

static void ranks_on_one_host_do_not_count_its_socket_twice(void **state)
{
	static const char *const hosts[] = { "a", "b", "a" };
	g_autoptr(gp_result) sum = NULL;

	for (int rank = 0; rank < 3; rank++) {
		g_autoptr(gp_result) result = made_result();
		unsigned energy = gp_result_add_event(
			result, (struct gp_result_event){ "energy", "J", 1, "socket", -1 });

		result->host = g_intern_string(hosts[rank]);
		result->rank = rank;
		gp_row_count(result->whole, energy, &(struct gp_reading){ 5, 5 });
		assert_null(gp_result_merge(&sum, result));
		assert_int_equal(gp_value_known(gp_row_named(sum->whole, "energy")), rank < 2);
	}
}

static void every_truncation_is_refused(void **state)
{
	g_autoptr(gp_result) result = made_result();
	g_autofree char *text = NULL;

	add_span(result, 1000, 1);
	text = g_strchomp(formatted(result, GP_VIEW_JSON));
	for (size_t length = strlen(text); length-- > 0;) {
		g_autoptr(gp_result) part = NULL;
		g_autoptr(gp_error) error = NULL;

		text[length] = '\0';
		error = read_text(text, &part);
		assert_non_null(error);
		assert_non_null(strstr(gp_error_message(error), length ? "cut short" : "empty"));
	}
}

static void quantities_keep_three_figures(void **state)
{
	static const struct {
		double value;
		const char *unit, *text;
	} cases[] = {
		{ 0, "ns", "0" },
		{ 999, "ns", "999ns" },
		{ 999.6, "ns", "1.00us" },
		{ 9996, "ns", "10.0us" },
		{ 999600, "ns", "1.00ms" },
		{ 7.2e12, "ns", "7200s" },
		{ 1234567, "", "1,234,567" },
		{ -123456, "", "-123,456" },
		{ 0.00123, "", "0.00123" },
		{ 3.2, "MiB", "3.20 MiB" },
		{ NAN, "", "-" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *text = gp_format_quantity(cases[i].value, cases[i].unit);

		assert_string_equal(text, cases[i].text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(merged_percentiles_are_those_of_all_spans),
		cmocka_unit_test(bins_hold_every_span_within_their_bounds),
		cmocka_unit_test(json_reads_back_to_the_same_json),
		cmocka_unit_test(an_estimate_is_scaled_and_marked_in_every_view),
		cmocka_unit_test(a_missing_count_is_never_zero),
		cmocka_unit_test(a_ratio_of_different_times_is_withheld),
		cmocka_unit_test(intervals_add_up_to_the_run),
		cmocka_unit_test(an_interval_has_its_own_coverage),
		cmocka_unit_test(an_interval_is_marked_for_its_own_uncertainty),
		cmocka_unit_test(an_estimate_that_falls_is_held_for_prometheus),
		cmocka_unit_test(the_mean_of_runs_has_its_standard_error),
		cmocka_unit_test(ranks_on_one_host_do_not_count_its_socket_twice),
		cmocka_unit_test(every_truncation_is_refused),
		cmocka_unit_test(quantities_keep_three_figures),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
