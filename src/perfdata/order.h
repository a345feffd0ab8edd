/*
 * Puts records in the order of their times.
 *
 * A recorder empties each CPU's buffer in turn, and ends each such round with a mark. Nothing that
 * comes after a mark is older than the newest record before the mark that preceded it, so all up
 * to that time can go.
 */
#pragma once

#include "perfdata/stream.h"

/* A record, the event that it is of, and the tag that came before it (of size 0 if none did). */
struct gp_ordered {
	struct gp_raw_record record;
	uint32_t event;
	struct gp_cursor tag;
};

typedef void gp_order_deliver(void *context, const struct gp_ordered *item);

struct gp_order *gp_order_new(bool swap, gp_order_deliver *deliver, void *context);
void gp_order_free(struct gp_order *order);

/* Copies the item. Where there are no marks, the older half goes whenever 128 MiB are held. */
void gp_order_add(struct gp_order *order, uint64_t time, const struct gp_ordered *item);
void gp_order_end_round(struct gp_order *order);
void gp_order_drain(struct gp_order *order);
