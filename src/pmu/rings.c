#include "pmu/rings.h"

#include "base/array.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

struct slot {
	struct gp_ring *ring; /* or NULL */
	unsigned number;
	int fd;
	uint64_t next_ns; /* the time of its oldest record, while draining */
};

struct gp_rings {
	GArray *slots; /* struct slot, by number */
	int epoll_fd;
};

struct gp_rings *gp_rings_new(void)
{
	struct gp_rings *rings = g_new(struct gp_rings, 1);

	*rings = (struct gp_rings){ g_array_new(FALSE, TRUE, sizeof(struct slot)), -1 };
	return rings;
}

void gp_rings_free(struct gp_rings *rings)
{
	if (!rings)
		return;
	GP_EACH(struct slot, slot, rings->slots)
		gp_ring_free(slot->ring);
	g_array_unref(rings->slots);
	g_free(rings);
}

static struct gp_error *watch(const struct gp_rings *rings, const struct slot *slot)
{
	/* By edge: an event whose thread has ended stays hung up, while its ring goes on. */
	struct epoll_event wanted = { .events = EPOLLIN | EPOLLET };

	if (rings->epoll_fd >= 0 && slot->ring &&
	    epoll_ctl(rings->epoll_fd, EPOLL_CTL_ADD, slot->fd, &wanted))
		return gp_error_errno(errno, NULL, "cannot wait for an event's records");
	return NULL;
}

struct gp_error *gp_rings_watch(struct gp_rings *rings, int epoll_fd)
{
	rings->epoll_fd = epoll_fd;
	GP_EACH(struct slot, slot, rings->slots)
		GP_TRY(watch(rings, slot));
	return NULL;
}

struct gp_error *gp_rings_connect(struct gp_rings *rings, unsigned number, int fd, size_t bytes)
{
	struct slot *slot;

	g_array_set_size(rings->slots, MAX(rings->slots->len, number + 1));
	slot = &g_array_index(rings->slots, struct slot, number);
	if (!slot->ring) {
		*slot = (struct slot){ .number = number, .fd = fd };
		GP_TRY(gp_ring_map(fd, bytes, &slot->ring));
		return watch(rings, slot);
	}
	if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, slot->fd))
		return gp_error_errno(errno, NULL, "cannot send records to CPU %u's buffer",
				      number);
	return NULL;
}

struct gp_ring *gp_rings_get(const struct gp_rings *rings, unsigned number)
{
	return number < rings->slots->len ? g_array_index(rings->slots, struct slot, number).ring
					  : NULL;
}

static bool has_record(struct slot *slot, const struct gp_ring_reader *reader)
{
	const struct perf_event_header *record = gp_ring_peek(slot->ring);

	if (!record || !reader->time_of)
		return record;
	slot->next_ns = reader->time_of(record);
	return slot->next_ns < reader->until_ns;
}

bool gp_rings_drain(struct gp_rings *rings, const struct gp_ring_reader *reader)
{
	g_autofree struct slot **busy = g_new(struct slot *, rings->slots->len);
	bool complete = true;
	unsigned count = 0;

	GP_EACH(struct slot, slot, rings->slots) {
		if (!slot->ring)
			continue;
		gp_ring_refresh(slot->ring);
		complete &= !gp_ring_full(slot->ring);
		if (has_record(slot, reader))
			busy[count++] = slot;
	}
	while (count) {
		unsigned first = 0;

		for (unsigned i = 1; reader->time_of && i < count; i++)
			if (busy[i]->next_ns < busy[first]->next_ns)
				first = i;
		reader->take(reader->context, busy[first]->number, gp_ring_peek(busy[first]->ring));
		gp_ring_pop(busy[first]->ring);
		if (!has_record(busy[first], reader))
			busy[first] = busy[--count];
	}
	return complete;
}
