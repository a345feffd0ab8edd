/*
 * Many sampling periods on one sampler
 *
 * The problem
 *
 * A sampler is a counter that interrupts after so many events. Some are scarce: an AMD core has
 * one IBS unit for ops, with one period. Give Linux two events for it and they take turns, so that
 * each profile is blind half of the time. Others are plentiful but dear: sixteen timers interrupt
 * a program for the sum of their rates, though the finest alone has seen all there is to see.
 *
 * A kernel has the same trouble with one timer and many timeouts, and the cure is the same. Run
 * the hardware at the shortest period in use, call each of its samples a tick, and hand each tick
 * to those subscribers whose turn has come.
 *
 * The picture
 *
 * Subscribers at periods 4, 6 and 10 make the hardware tick every 4 events. A deadline is `|`, and
 * the tick that serves it `*`:
 *
 *   events  0   4   8   12  16  20  24  28  32  36  40
 *   4       .   *   *   *   *   *   *   *   *   *   *     stands for 4 4 4 4 ...
 *   6       .     | *   *     | *   *     | *   *         stands for 8 4 8 4 ...
 *   10      .         | *       *         | *       *     stands for 12 8 12 8 ...
 *
 * Time here is counted in the sampled event, not in seconds: it passes only when a tick arrives.
 * So a subscription that should advance only while one thread runs needs nothing from the
 * scheduler. It is given a clock of its own, which is shown only that thread's ticks. The same
 * goes for a process, or a gate. The caller keeps one of these structures for each such view.
 *
 * The invariants
 *
 * 1. A subscriber's deadlines are the time it joined plus whole periods. Firing adds the period to
 *    the old deadline, never to the present. Were it added to the present, 6 above would turn into
 *    8, and a quarter of its samples would be gone. So lateness never accumulates: nothing drifts.
 *
 * 2. A subscriber fires on the first tick at or after its deadline. It is never early, and late by
 *    less than one tick. That is all the jitter there is, and it is none where the period is a
 *    multiple of the tick.
 *
 * 3. A sample stands for the events that really passed since the subscriber's last, so that its
 *    periods add up to the clock exactly, whatever the jitter.
 *
 * 4. A subscriber fires at most once a tick: two copies of a sample would pass for two
 *    observations. A tick is longer than a period only briefly, when a finer subscriber has joined
 *    and the hardware has yet to follow. The deadlines that such a tick jumps are dropped whole,
 *    which keeps 1, and their events go to the one sample, which keeps 3.
 *
 * 5. Joining and leaving touch no other subscriber's deadline. The hardware is reprogrammed only
 *    when the shortest period changes, and since a tick says how many events it stands for, the
 *    clock does not care.
 *
 * The heap
 *
 * Subscribers are kept in a binary min-heap by deadline, in an array. A tick on which nobody is
 * due costs one comparison, and each firing one sift from the root: the cost follows the samples
 * that come out, not the number of subscribers. Leaving is rare, and searches the array.
 *
 * The clock may wrap, so deadlines are compared by their difference, which is right for periods
 * below 2^63: the kernel's own limit.
 */
#include "record/deadline.h"

struct entry {
	uint64_t deadline, period, fired_at;
	void *subscriber;
};

struct gp_deadlines {
	uint64_t now;
	GArray *heap; /* struct entry; the children of i are 2i + 1 and 2i + 2 */
};

static struct entry *at(const struct gp_deadlines *deadlines, size_t index)
{
	return &g_array_index(deadlines->heap, struct entry, index);
}

static bool before(uint64_t a, uint64_t b)
{
	return (int64_t)(a - b) < 0;
}

static void sift_up(struct gp_deadlines *deadlines, size_t index)
{
	struct entry moving = *at(deadlines, index);

	while (index && before(moving.deadline, at(deadlines, (index - 1) / 2)->deadline)) {
		*at(deadlines, index) = *at(deadlines, (index - 1) / 2);
		index = (index - 1) / 2;
	}
	*at(deadlines, index) = moving;
}

static void sift_down(struct gp_deadlines *deadlines, size_t index)
{
	struct entry moving = *at(deadlines, index);
	size_t count = deadlines->heap->len;

	for (size_t child = 2 * index + 1; child < count; child = 2 * index + 1) {
		if (child + 1 < count &&
		    before(at(deadlines, child + 1)->deadline, at(deadlines, child)->deadline))
			child++;
		if (!before(at(deadlines, child)->deadline, moving.deadline))
			break;
		*at(deadlines, index) = *at(deadlines, child);
		index = child;
	}
	*at(deadlines, index) = moving;
}

struct gp_deadlines *gp_deadlines_new(void)
{
	struct gp_deadlines *deadlines = g_new0(struct gp_deadlines, 1);

	deadlines->heap = g_array_new(false, false, sizeof(struct entry));
	return deadlines;
}

void gp_deadlines_free(struct gp_deadlines *deadlines)
{
	if (!deadlines)
		return;
	g_array_unref(deadlines->heap);
	g_free(deadlines);
}

void gp_deadlines_add(struct gp_deadlines *deadlines, void *subscriber, uint64_t period)
{
	struct entry entry = { deadlines->now + period, period, deadlines->now, subscriber };

	g_array_append_val(deadlines->heap, entry);
	sift_up(deadlines, deadlines->heap->len - 1);
}

void gp_deadlines_remove(struct gp_deadlines *deadlines, void *subscriber)
{
	for (unsigned i = 0; i < deadlines->heap->len; i++) {
		if (at(deadlines, i)->subscriber != subscriber)
			continue;
		/* The last entry fills the hole, and may belong above it or below. */
		g_array_remove_index_fast(deadlines->heap, i);
		if (i < deadlines->heap->len) {
			sift_down(deadlines, i);
			sift_up(deadlines, i);
		}
		return;
	}
}

void gp_deadlines_tick(struct gp_deadlines *deadlines, uint64_t events)
{
	deadlines->now += events;
}

void *gp_deadlines_next_due(struct gp_deadlines *deadlines, uint64_t *elapsed)
{
	if (!deadlines->heap->len || before(deadlines->now, at(deadlines, 0)->deadline))
		return NULL;

	struct entry *first = at(deadlines, 0);
	void *subscriber = first->subscriber;
	uint64_t jumped = (deadlines->now - first->deadline) / first->period;

	*elapsed = deadlines->now - first->fired_at;
	first->fired_at = deadlines->now;
	first->deadline += (jumped + 1) * first->period;
	sift_down(deadlines, 0);
	return subscriber;
}
