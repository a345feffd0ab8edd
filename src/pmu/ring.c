#include "pmu/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct gp_ring {
	struct perf_event_mmap_page *page;
	const uint8_t *data;
	size_t bytes;
	uint64_t head, tail;
	const struct perf_event_header *peeked;
	void *joined; /* a record that wraps around the end, made whole */
};

struct gp_error *gp_ring_map(int fd, size_t bytes, struct gp_ring **out)
{
	size_t page = getpagesize();
	uint8_t *base = mmap(NULL, page + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (base == MAP_FAILED && (errno == EPERM || errno == ENOMEM))
		return gp_error_new(GP_ERROR_LIMIT,
				    "ask for less with -m, or raise 'ulimit -l' or the sysctl "
				    "kernel.perf_event_mlock_kb",
				    "cannot lock %zu KiB for each CPU's samples", bytes / 1024);
	if (base == MAP_FAILED)
		return gp_error_errno(errno, NULL, "cannot map a buffer for samples");
	/* A child would otherwise keep the event alive. */
	madvise(base, page + bytes, MADV_DONTFORK);

	*out = g_new0(struct gp_ring, 1);
	(*out)->page = (struct perf_event_mmap_page *)base;
	(*out)->data = base + page;
	(*out)->bytes = bytes;
	return NULL;
}

void gp_ring_free(struct gp_ring *ring)
{
	if (!ring)
		return;
	munmap(ring->page, getpagesize() + ring->bytes);
	g_free(ring->joined);
	g_free(ring);
}

void gp_ring_refresh(struct gp_ring *ring)
{
	ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

const struct perf_event_header *gp_ring_peek(struct gp_ring *ring)
{
	if (ring->peeked || ring->tail == ring->head)
		return ring->peeked;

	size_t offset = ring->tail & (ring->bytes - 1), to_end = ring->bytes - offset;
	/* Records are multiples of 8 bytes, so a header never wraps. */
	const struct perf_event_header *record = (const void *)(ring->data + offset);

	if (record->size <= to_end)
		return ring->peeked = record;
	if (!ring->joined)
		ring->joined = g_malloc(UINT16_MAX);
	memcpy(ring->joined, record, to_end);
	memcpy((uint8_t *)ring->joined + to_end, ring->data, record->size - to_end);
	return ring->peeked = ring->joined;
}

void gp_ring_pop(struct gp_ring *ring)
{
	ring->tail += ring->peeked->size;
	ring->peeked = NULL;
	__atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
}
