#include "record/spool.h"
#include "unit.h"

#define SPOOLS 3
#define ITEMS 5000

struct reader {
	uint64_t next;
	struct gp_spool *passes_to; /* or NULL */
};

static void take(void *context, void *item, size_t size)
{
	struct reader *reader = context;
	const uint64_t *words = item;

	assert_int_equal(size, 8 * (1 + reader->next % 7));
	assert_int_equal(words[size / 8 - 1], reader->next++);
	if (reader->passes_to)
		assert_null(gp_spool_push(reader->passes_to, item, size));
}

static void items_come_back_in_order_from_memory_and_disk(void **state)
{
	g_autoptr(gp_spill) spill = gp_spill_new(g_get_tmp_dir(), 1000);
	struct gp_spool *spools[SPOOLS];

	for (int i = 0; i < SPOOLS; i++)
		spools[i] = gp_spool_new(spill);
	for (uint64_t number = 0; number < ITEMS; number++) {
		uint64_t words[7] = { 0 };

		words[number % 7] = number;
		for (int i = 0; i < SPOOLS; i++)
			assert_null(gp_spool_push(spools[i], words, 8 * (1 + number % 7)));
	}
	/* Each is drained into a new one, which spills meanwhile. */
	for (int i = 0; i < SPOOLS; i++) {
		struct reader first = { 0, gp_spool_new(spill) }, second = { 0 };

		assert_null(gp_spool_drain(spools[i], take, &first));
		assert_null(gp_spool_drain(first.passes_to, take, &second));
		assert_int_equal(second.next, ITEMS);
	}
}

static void a_folder_that_cannot_be_written_is_an_error(void **state)
{
	g_autoptr(gp_spill) spill = gp_spill_new("/no/such/folder", 4);
	g_autoptr(gp_spool) spool = gp_spool_new(spill);
	g_autoptr(gp_error) error = gp_spool_push(spool, "an item.", 8);

	assert_non_null(error);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(items_come_back_in_order_from_memory_and_disk),
		cmocka_unit_test(a_folder_that_cannot_be_written_is_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
