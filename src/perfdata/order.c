#include "perfdata/order.h"

#define MAX_HELD_BYTES ((size_t)128 << 20)

struct entry {
	uint64_t time;
	uint32_t offset; /* of the tag, which the record follows */
	uint32_t event;
	uint16_t tag_size, size;
};

struct gp_order {
	gp_order_deliver *deliver;
	void *context;
	bool swap;
	GArray *entries; /* struct entry, as they came */
	GByteArray *bytes;
	bool sorted;
	uint64_t oldest, newest, safe; /* times */
};

struct gp_order *gp_order_new(bool swap, gp_order_deliver *deliver, void *context)
{
	struct gp_order *order = g_new0(struct gp_order, 1);

	order->deliver = deliver;
	order->context = context;
	order->swap = swap;
	order->entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
	order->bytes = g_byte_array_new();
	order->sorted = true;
	order->oldest = UINT64_MAX;
	return order;
}

void gp_order_free(struct gp_order *order)
{
	if (!order)
		return;
	g_array_unref(order->entries);
	g_byte_array_unref(order->bytes);
	g_free(order);
}

static int by_time(const void *a, const void *b)
{
	const struct entry *left = a, *right = b;

	return (left->time > right->time) - (left->time < right->time);
}

static int by_offset(const void *a, const void *b)
{
	const struct entry *left = a, *right = b;

	return (left->offset > right->offset) - (left->offset < right->offset);
}

/* The sort is stable, so records of one time keep the order that they came in. */
static void sort(struct gp_order *order)
{
	if (!order->sorted)
		g_array_sort(order->entries, by_time);
}

static void deliver_entry(struct gp_order *order, const struct entry *entry)
{
	const uint8_t *at = order->bytes->data + entry->offset;
	struct gp_ordered item = {
		.record = gp_raw_record(at + entry->tag_size, order->swap),
		.event = entry->event,
		.tag = gp_cursor(at, entry->tag_size, order->swap),
	};

	order->deliver(order->context, &item);
}

/* Delivers the first `count` of the sorted entries, and moves the rest down over them. */
static void release(struct gp_order *order, size_t count)
{
	GArray *entries = order->entries;
	uint32_t used = 0;

	for (size_t i = 0; i < count; i++)
		deliver_entry(order, &g_array_index(entries, struct entry, i));
	if (count > 0)
		g_array_remove_range(entries, 0, (guint)count);
	order->oldest = entries->len ? g_array_index(entries, struct entry, 0).time : UINT64_MAX;
	if (!order->sorted)
		g_array_sort(entries, by_offset);
	order->sorted = true;
	for (size_t i = 0; i < entries->len; i++) {
		struct entry *entry = &g_array_index(entries, struct entry, i);
		uint32_t size = (uint32_t)entry->tag_size + entry->size;

		memmove(order->bytes->data + used, order->bytes->data + entry->offset, size);
		entry->offset = used;
		used += size;
		if (i > 0 && entry->time < entry[-1].time)
			order->sorted = false;
	}
	g_byte_array_set_size(order->bytes, used);
}

void gp_order_add(struct gp_order *order, uint64_t time, const struct gp_ordered *item)
{
	struct entry entry = {
		.time = time,
		.offset = order->bytes->len,
		.event = item->event,
		.tag_size = (uint16_t)gp_cursor_left(&item->tag),
		.size = item->record.size,
	};

	if (entry.tag_size)
		g_byte_array_append(order->bytes, item->tag.at, entry.tag_size);
	g_byte_array_append(order->bytes, item->record.data, entry.size);
	g_array_append_val(order->entries, entry);
	if (time < order->newest)
		order->sorted = false;
	order->newest = MAX(order->newest, time);
	order->oldest = MIN(order->oldest, time);
	if (order->bytes->len + order->entries->len * sizeof(entry) > MAX_HELD_BYTES) {
		sort(order);
		release(order, order->entries->len / 2);
	}
}

static void release_until(struct gp_order *order, uint64_t time)
{
	size_t count = 0;

	if (order->oldest > time)
		return;
	sort(order);
	while (count < order->entries->len &&
	       g_array_index(order->entries, struct entry, count).time <= time)
		count++;
	release(order, count);
}

void gp_order_end_round(struct gp_order *order)
{
	release_until(order, order->safe);
	order->safe = order->newest;
}

void gp_order_drain(struct gp_order *order)
{
	release_until(order, UINT64_MAX);
}
