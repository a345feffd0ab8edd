/* The pure parts of the agent: the counter page against a mock, and seccomp filters. */
#include "unit.h"

#include "engine/inline/agent/counter_page.h"
#include "engine/inline/agent/filter.h"

#include <errno.h>
#include <glib.h>

/* The processor and the kernel, as far as a reader of the page can tell. */
static struct mock {
	struct perf_event_mmap_page page;
	uint64_t counters[4], ticks;
	unsigned reads;
	void (*meanwhile)(void); /* runs once, between the page's fields and the counter */
} mock;

static uint64_t mock_rdpmc(uint32_t index)
{
	void (*meanwhile)(void) = mock.meanwhile;

	assert_in_range(index, 0, G_N_ELEMENTS(mock.counters) - 1);
	mock.reads++;
	mock.meanwhile = NULL;
	if (meanwhile)
		meanwhile();
	return mock.counters[index];
}

static uint64_t mock_rdtsc(void)
{
	return mock.ticks;
}

static int set_up(void **state)
{
	mock = (struct mock){ .page = { .cap_user_rdpmc = 1, .index = 2, .pmc_width = 48 } };
	return 0;
}

static struct counter_reading read_page(void)
{
	struct counter_reading reading = { 0 };

	assert_true(counter_page_read(&mock.page, mock_rdpmc, mock_rdtsc, &reading));
	return reading;
}

static void test_the_count_is_the_offset_plus_the_indexed_counter(void **state)
{
	mock.page.offset = 1000;
	mock.counters[1] = 234;
	mock.counters[2] = 999;
	assert_int_equal(read_page().count, 1234);
}

/* The kernel starts a counter below zero, and the bits above its width are noise. */
static void test_a_counter_is_signed_at_its_width(void **state)
{
	static const unsigned widths[] = { 32, 40, 48, 64 };

	for (size_t i = 0; i < G_N_ELEMENTS(widths); i++) {
		uint64_t mask = UINT64_MAX >> (64 - widths[i]);

		mock.page.pmc_width = widths[i];
		mock.page.offset = 5000;
		mock.counters[1] = (uint64_t)-100 & mask;
		assert_int_equal(read_page().count, 4900);
		mock.counters[1] = 7 | ~mask;
		assert_int_equal(read_page().count, 5007);
	}
}

static void test_index_0_reads_no_counter_and_does_not_run(void **state)
{
	struct counter_reading reading;

	mock.page.index = 0;
	mock.page.offset = 77;
	mock.page.cap_user_time = 1;
	mock.page.time_mult = 1;
	mock.page.time_enabled = 500;
	mock.page.time_running = 200;
	mock.ticks = 40;
	reading = read_page();
	assert_int_equal(mock.reads, 0);
	assert_int_equal(reading.count, 77);
	assert_int_equal(reading.enabled_ns, 540);
	assert_int_equal(reading.running_ns, 200);
}

static void move_to_another_counter(void)
{
	mock.page.lock += 2;
	mock.page.index = 4;
	mock.page.offset = 1100;
	mock.counters[1] = 123456; /* someone else's by now */
	mock.counters[3] = 5;
}

static void test_a_read_that_the_kernel_interrupted_is_repeated(void **state)
{
	mock.page.offset = 1000;
	mock.counters[1] = 100;
	mock.meanwhile = move_to_another_counter;
	assert_int_equal(read_page().count, 1105);
	assert_int_equal(mock.reads, 2);
}

static void test_time_is_scaled_without_overflow(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	mock.page.cap_user_time = 1;
	mock.page.time_enabled = 3000;
	mock.page.time_running = 1000;
	for (int i = 0; i < 1000; i++) {
		struct counter_reading reading;
		uint64_t now_ns;

		mock.ticks = (uint64_t)g_rand_int(random) << 28 | g_rand_int(random);
		mock.page.time_mult = g_rand_int(random);
		mock.page.time_shift = g_rand_int_range(random, 10, 32);
		now_ns =
			(unsigned __int128)mock.ticks * mock.page.time_mult >> mock.page.time_shift;
		mock.page.time_offset = 250 - now_ns; /* the page was written 250 ns ago */
		reading = read_page();
		assert_int_equal(reading.enabled_ns, 3250);
		assert_int_equal(reading.running_ns, 1250);
	}
}

static void test_without_rdpmc_the_page_tells_nothing(void **state)
{
	struct counter_reading reading;

	mock.page.cap_user_rdpmc = 0;
	assert_false(counter_page_read(&mock.page, mock_rdpmc, mock_rdtsc, &reading));
	assert_int_equal(mock.reads, 0);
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
		cmocka_unit_test_setup(test_the_count_is_the_offset_plus_the_indexed_counter,
				       set_up),
		cmocka_unit_test_setup(test_a_counter_is_signed_at_its_width, set_up),
		cmocka_unit_test_setup(test_index_0_reads_no_counter_and_does_not_run, set_up),
		cmocka_unit_test_setup(test_a_read_that_the_kernel_interrupted_is_repeated, set_up),
		cmocka_unit_test_setup(test_time_is_scaled_without_overflow, set_up),
		cmocka_unit_test_setup(test_without_rdpmc_the_page_tells_nothing, set_up),
		cmocka_unit_test(test_a_filter_sees_the_number_and_the_arguments),
		cmocka_unit_test(test_a_filter_that_runs_off_its_end_forbids),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
