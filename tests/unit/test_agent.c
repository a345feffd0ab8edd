/* The pure parts of the agent: the counter page against a mock, and seccomp filters. */
#include "unit.h"

#include "engine/inline/agent/counter_page.h"
#include "engine/inline/agent/filter.h"

#include <errno.h>
#include <glib.h>

static struct counter_view view_of(struct perf_event_mmap_page page, bool hybrid)
{
	struct counter_view view = { 0 };

	counter_view_add(&view, &page, 0, hybrid);
	return view;
}

/* The kernel starts a counter below zero, and the bits above its width are noise. */
static void test_a_counter_is_signed_at_its_width(void **state)
{
	static const unsigned widths[] = { 32, 40, 48, 64 };
	struct counter_view view =
		view_of((struct perf_event_mmap_page){ .index = 2, .offset = 5000 }, false);

	assert_int_equal(view.number, 1);
	for (size_t i = 0; i < G_N_ELEMENTS(widths); i++) {
		uint64_t mask = UINT64_MAX >> (64 - widths[i]);

		assert_int_equal(counter_view_count(&view, (uint64_t)-100 & mask, widths[i]), 4900);
		assert_int_equal(counter_view_count(&view, 7 | ~mask, widths[i]), 5007);
	}
}

static void test_the_parts_of_a_hybrid_cpu_add_up(void **state)
{
	const struct perf_event_mmap_page on = { .index = RDPMC_FIXED + 2, .offset = 1000 };
	struct counter_view view = view_of((struct perf_event_mmap_page){ .offset = 77 }, true);

	assert_int_equal(counter_view_count(&view, 999, 48), 77);
	counter_view_add(&view, &on, 1, true);
	assert_int_equal(view.number, RDPMC_FIXED + 1);
	assert_int_equal(counter_view_count(&view, 5, 48), 1082);
}

static void test_rdpmc_is_not_asked_for_a_counter_that_another_core_lacks(void **state)
{
	const struct perf_event_mmap_page eighth = { .index = 8 };

	assert_int_equal(view_of(eighth, false).number, 7);
	assert_int_equal(view_of(eighth, true).number, 0);
	assert_true(view_of(eighth, true).unreadable);
}

static void test_time_is_scaled_without_overflow(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct perf_event_mmap_page page = { .index = 1, .cap_user_time = 1, .time_running = 1000 };

	for (int i = 0; i < 1000; i++) {
		uint64_t ticks = (uint64_t)g_rand_int(random) << 28 | g_rand_int(random);
		struct counter_view view;

		page.time_mult = g_rand_int(random);
		page.time_shift = g_rand_int_range(random, 10, 32);
		/* The page was written 250 ns ago. */
		page.time_offset = 250 - (uint64_t)((unsigned __int128)ticks * page.time_mult >>
						    page.time_shift);
		view = view_of(page, false);
		assert_int_equal(counter_view_running_ns(&view, &page, ticks), 1250);
	}
}

static void test_only_a_counter_that_stayed_on_has_no_idle_time(void **state)
{
	const struct counter_view off = { .running_ns = 200 };
	const struct counter_view on = { .on = UINT64_MAX, .enabled_ns = 500, .running_ns = 200 };
	const struct counter_view later = { .on = UINT64_MAX,
					    .enabled_ns = 900,
					    .running_ns = 600 };
	const struct counter_view back = { .on = UINT64_MAX, .enabled_ns = 900, .running_ns = 450 };

	assert_int_equal(counter_idle_ns(&on, &later, 400, 400), 0);
	assert_int_equal(counter_idle_ns(&on, &back, 250, 400), 150);
	assert_int_equal(counter_idle_ns(&off, &off, 0, 400), 400);
	/* Even where the page cannot tell the time, and all of it seems to have been counted. */
	assert_int_equal(counter_idle_ns(&on, &off, 4000, 400), 1);
}

static void test_a_filter_sees_the_number_and_the_arguments(void **state)
{
	/* Call 9 is allowed unless bit 2 of its third argument is set; 10 is logged; the rest fail.
	 */
	static const struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_STMT(BPF_ST, 3),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 9, 0, 5),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 2),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_LDX | BPF_MEM, 3),
		BPF_STMT(BPF_LD | BPF_IMM, 10),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_LOG),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};
	const unsigned count = G_N_ELEMENTS(steps);

	assert_true(filter_allows(steps, count, &(struct seccomp_data){ 9, .args[2] = 3 }));
	assert_false(filter_allows(steps, count, &(struct seccomp_data){ 9, .args[2] = 7 }));
	assert_true(filter_allows(steps, count, &(struct seccomp_data){ .nr = 10 }));
	assert_false(filter_allows(steps, count, &(struct seccomp_data){ .nr = 11 }));
}

static void test_a_filter_that_runs_off_its_end_forbids(void **state)
{
	static const struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4000),
		BPF_STMT(BPF_JMP | BPF_JA, UINT32_MAX),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	assert_false(filter_allows(steps, G_N_ELEMENTS(steps), &(struct seccomp_data){ 0 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_counter_is_signed_at_its_width),
		cmocka_unit_test(test_the_parts_of_a_hybrid_cpu_add_up),
		cmocka_unit_test(test_rdpmc_is_not_asked_for_a_counter_that_another_core_lacks),
		cmocka_unit_test(test_time_is_scaled_without_overflow),
		cmocka_unit_test(test_only_a_counter_that_stayed_on_has_no_idle_time),
		cmocka_unit_test(test_a_filter_sees_the_number_and_the_arguments),
		cmocka_unit_test(test_a_filter_that_runs_off_its_end_forbids),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
