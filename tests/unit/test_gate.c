/* The decisions that every engine shares. */
#include "engine/engine.h"
#include "gate/frame.h"
#include "gate/rules.h"
#include "spec/options.h"
#include "unit.h"

/* Runs spans of these durations, one after another, and returns a bit for each that is taken. */
static unsigned taken_of(struct gp_selection selection, const uint64_t *durations_ns,
			 unsigned count)
{
	struct gp_selection_state state = { 0 };
	unsigned taken = 0;

	for (unsigned i = 0; i < count; i++)
		if (gp_select_opening(&selection, &state) &&
		    gp_select_closing(&selection, &state, durations_ns[i]))
			taken |= 1U << i;
	return taken;
}

#define TAKEN(...) taken_of((struct gp_selection){ __VA_ARGS__ }, durations_ns, 8)

static void options_choose_spans_alone_and_together(void **state)
{
	static const uint64_t durations_ns[] = { 0, 50, 10, 11, 50, 9, 50, 50 };

	assert_int_equal(TAKEN(0), 0xff);
	assert_int_equal(TAKEN(.skip = 3), 0xf8);
	assert_int_equal(TAKEN(.skip = 8), 0);
	assert_int_equal(TAKEN(.every = 1), 0xff);
	assert_int_equal(TAKEN(.every = 3), 1 << 0 | 1 << 3 | 1 << 6);
	assert_int_equal(TAKEN(.skip = 1, .every = 3), 1 << 1 | 1 << 4 | 1 << 7);
	assert_int_equal(TAKEN(.calls = 2), 0x03);
	assert_int_equal(TAKEN(.slower_than_ns = 10), 1 << 1 | 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7);
	/* A span that was too quick uses up none of --calls, but it does count for --every. */
	assert_int_equal(TAKEN(.slower_than_ns = 10, .calls = 2), 1 << 1 | 1 << 3);
	assert_int_equal(TAKEN(.slower_than_ns = 10, .every = 2), 1 << 4 | 1 << 6);
}

static void calls_holds_when_spans_are_open_together(void **unused)
{
	struct gp_selection selection = { .calls = 1 };
	struct gp_selection_state state = { 0 };

	assert_true(gp_select_opening(&selection, &state));
	assert_true(gp_select_opening(&selection, &state));
	assert_false(gp_selection_is_spent(&selection, state.taken));
	assert_true(gp_select_closing(&selection, &state, 1));
	assert_false(gp_select_closing(&selection, &state, 1));
	assert_true(gp_selection_is_spent(&selection, state.taken));
	assert_false(gp_select_opening(&selection, &state));
}

/* Field by field, so that a new one is tested without being named here. */
static void a_selection_admits_to_every_rejection_at_the_close(void **unused)
{
	for (size_t field = 0; field < sizeof(struct gp_selection) / sizeof(uint64_t); field++) {
		struct gp_selection selection = { 0 };
		struct gp_selection_state state = { 0 };
		bool rejects = false;

		assert_false(gp_selection_is_given(&selection));
		((uint64_t *)&selection)[field] = 5;
		assert_true(gp_selection_is_given(&selection));
		for (uint64_t duration_ns = 0; duration_ns < 10; duration_ns++)
			rejects |= !gp_select_closing(&selection, &state, duration_ns);
		assert_int_equal(gp_selection_may_reject_at_close(&selection), rejects);
	}
}

static void an_unclosed_span_keeps_its_samples_unless_it_needs_a_result(void **state)
{
	struct gp_rules plain = { .selection.skip = 1, .at_open.count = 1 };
	struct gp_rules slow = { .selection.slower_than_ns = 10 };
	struct gp_rules by_result = { .at_close.count = 1 };

	assert_false(gp_rules_may_reject_at_close(&plain));
	assert_true(gp_rules_keep_samples(&plain, GP_SPAN_OPEN, 0));
	assert_true(gp_rules_keep_samples(&slow, GP_SPAN_UNCLOSED, 11));
	assert_false(gp_rules_keep_samples(&slow, GP_SPAN_UNCLOSED, 10));
	assert_false(gp_rules_keep_samples(&slow, GP_SPAN_REJECTED, 11));
	assert_true(gp_rules_keep_samples(&by_result, GP_SPAN_CLOSED, 1));
	assert_false(gp_rules_keep_samples(&by_result, GP_SPAN_UNCLOSED, 1));
}

#define FRAME UINT64_C(0x7f0000001000)

static void frames_tell_recursion_from_a_new_call(void **state)
{
	struct gp_signal_stack none = { 0 };

	assert_int_equal(gp_judge_reentry(none, FRAME, FRAME - 16, false), GP_REENTRY_RECURSION);
	assert_int_equal(gp_judge_reentry(none, FRAME, FRAME, true), GP_REENTRY_SAME_CALL);
	assert_int_equal(gp_judge_reentry(none, FRAME, FRAME, false), GP_REENTRY_NEW_CALL);
	assert_int_equal(gp_judge_reentry(none, FRAME, FRAME + 16, true), GP_REENTRY_NEW_CALL);
	assert_true(gp_frame_is_unwound(none, FRAME, FRAME + 8));
	assert_false(gp_frame_is_unwound(none, FRAME, FRAME));
	assert_false(gp_frame_is_unwound(none, FRAME, FRAME + 2 * GP_STACK_REACH));
}

static void a_signal_stack_is_deepest_wherever_it_lies(void **state)
{
	for (int side = -1; side <= 1; side += 2) {
		struct gp_signal_stack stack = { FRAME + side * 4 * GP_STACK_REACH, 8192 };
		uint64_t handler = stack.start + 4096;

		assert_int_equal(gp_judge_reentry(stack, FRAME, handler, false),
				 GP_REENTRY_RECURSION);
		assert_int_equal(gp_judge_reentry(stack, handler, FRAME, false),
				 GP_REENTRY_NEW_CALL);
		assert_true(gp_frame_is_unwound(stack, handler, FRAME));
		assert_false(gp_frame_is_unwound(stack, FRAME, handler));
	}
}

static struct gp_error *accept_all(struct gp_plan *plan)
{
	return NULL;
}

static void an_engine_refuses_each_option_that_it_does_not_list(void **state)
{
	static const char *const options[][2] = {
		{ "skip", "1" },	  { "every", "2" },	  { "calls", "1" },
		{ "slower-than", "1ms" }, { "if", "arg0 == 1" },  { "show", "ret" },
		{ "not-in", "getenv" },	  { "scope", "process" }, { "context", "task" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
		g_autoptr(gp_spec) spec = gp_spec_new(GP_FOR_STAT);
		g_autoptr(gp_plan) plan = NULL;
		g_autoptr(gp_error) refusal = NULL;
		struct gp_engine_ops engine = { "test", GP_FEATURE_SINGLE_SPANS,
						.check = accept_all };
		const struct gp_option_row *row;

		spec->command = g_strsplit("/bin/true", " ", -1);
		assert_null(gp_spec_set(spec, "event", "duration_time"));
		assert_null(gp_spec_set(spec, "in", "setlocale"));
		assert_null(gp_spec_set(spec, options[i][0], options[i][1]));
		assert_null(gp_option_find(GP_FOR_STAT, options[i][0], &row));
		assert_null(gp_plan_new(spec, &plan));
		refusal = gp_engine_check(&engine, plan);
		assert_non_null(refusal);
		engine.features |= row->needs;
		assert_null(gp_engine_check(&engine, plan));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(options_choose_spans_alone_and_together),
		cmocka_unit_test(calls_holds_when_spans_are_open_together),
		cmocka_unit_test(a_selection_admits_to_every_rejection_at_the_close),
		cmocka_unit_test(an_unclosed_span_keeps_its_samples_unless_it_needs_a_result),
		cmocka_unit_test(frames_tell_recursion_from_a_new_call),
		cmocka_unit_test(a_signal_stack_is_deepest_wherever_it_lies),
		cmocka_unit_test(an_engine_refuses_each_option_that_it_does_not_list),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
