#include "record/deadline.h"
#include "unit.h"

#define SUBSCRIBERS 40

/* The plain list that the heap is held against. It knows deadlines only by division. */
struct subscriber {
	bool present, fired;
	uint64_t joined, period, fired_at;
};

static void check_tick(struct gp_deadlines *heap, struct subscriber *list, uint64_t then,
		       uint64_t now)
{
	struct subscriber *due;
	uint64_t elapsed;

	gp_deadlines_tick(heap, now - then);
	while ((due = gp_deadlines_next_due(heap, &elapsed))) {
		assert_false(due->fired);
		assert_int_equal(elapsed, now - due->fired_at);
		due->fired = true;
		due->fired_at = now;
	}
	for (struct subscriber *s = list; s < list + SUBSCRIBERS; s++) {
		bool passed_a_deadline = s->present && (now - s->joined) / s->period >
							       (then - s->joined) / s->period;

		assert_int_equal(s->fired, passed_a_deadline);
		s->fired = false;
	}
}

static void run_model(uint32_t seed, uint64_t start)
{
	g_autoptr(gp_deadlines) heap = gp_deadlines_new();
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct subscriber list[SUBSCRIBERS] = { 0 };
	uint64_t now = start, tick = 1;

	gp_deadlines_tick(heap, start);
	for (int step = 0; step < 2000; step++) {
		struct subscriber *s = &list[g_rand_int_range(random, 0, SUBSCRIBERS)];
		int action = g_rand_int_range(random, 0, 20);

		if (action == 0) {
			gp_deadlines_remove(heap, s);
			s->present = false;
		} else if (action <= 2 && !s->present) {
			uint64_t period = g_rand_int_range(random, 1, 3000);

			*s = (struct subscriber){ true, false, now, period, now };
			gp_deadlines_add(heap, s, period);
		} else if (action == 3) {
			tick = g_rand_int_range(random, 1, 200);
		}
		check_tick(heap, list, now, now + tick);
		now += tick;
	}
}

static void everyone_fires_on_the_first_tick_past_each_deadline(void **state)
{
	for (uint32_t seed = 1; seed <= 50; seed++)
		run_model(seed, 0);
}

static void the_clock_may_wrap(void **state)
{
	run_model(7, UINT64_MAX - 50000);
}

static void periods_that_are_no_multiples_do_not_drift(void **state)
{
	g_autoptr(gp_deadlines) heap = gp_deadlines_new();
	const uint64_t periods[] = { 7, 10, 64 }, ticks = 100000;
	uint64_t fired[3] = { 0 }, elapsed, *due;

	for (int i = 0; i < 3; i++)
		gp_deadlines_add(heap, &fired[i], periods[i]);
	for (uint64_t tick = 0; tick < ticks; tick++) {
		gp_deadlines_tick(heap, 7);
		while ((due = gp_deadlines_next_due(heap, &elapsed)))
			++*due;
	}
	for (int i = 0; i < 3; i++)
		assert_int_equal(fired[i], 7 * ticks / periods[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(everyone_fires_on_the_first_tick_past_each_deadline),
		cmocka_unit_test(the_clock_may_wrap),
		cmocka_unit_test(periods_that_are_no_multiples_do_not_drift),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
