#include "pmu/ring.h"

#include "linux/sysfs.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define SMALL_RECORD_BYTES 256

struct gp_ring {
	struct perf_event_mmap_page *page;
	const uint8_t *data;
	size_t bytes;
	uint8_t *trace; /* or NULL */
	size_t trace_bytes;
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
	if (ring->trace)
		munmap(ring->trace, ring->trace_bytes);
	munmap(ring->page, getpagesize() + ring->bytes);
	g_free(ring->joined);
	g_free(ring);
}

struct gp_error *gp_ring_map_trace(struct gp_ring *ring, int fd, size_t bytes)
{
	size_t offset = getpagesize() + ring->bytes;

	if (ring->trace)
		return NULL;
	ring->page->aux_offset = offset;
	ring->page->aux_size = bytes;

	void *trace = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

	if (trace == MAP_FAILED)
		return gp_error_errno(errno, "ask for less with -m, or raise 'ulimit -l'",
				      "cannot map a buffer for the hardware's trace");
	ring->trace = trace;
	ring->trace_bytes = bytes;
	return NULL;
}

void gp_ring_take_trace(struct gp_ring *ring, uint64_t offset, uint64_t size, GByteArray *out)
{
	if (!ring->trace || size > ring->trace_bytes)
		return;

	size_t start = offset & (ring->trace_bytes - 1);
	size_t first = MIN(size, ring->trace_bytes - start);

	g_byte_array_append(out, ring->trace + start, first);
	g_byte_array_append(out, ring->trace, size - first);
	__atomic_store_n(&ring->page->aux_tail, offset + size, __ATOMIC_RELEASE);
}

void gp_ring_refresh(struct gp_ring *ring)
{
	ring->head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

bool gp_ring_full(const struct gp_ring *ring)
{
	return ring->head - ring->tail + SMALL_RECORD_BYTES > ring->bytes;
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

size_t gp_ring_lockable_bytes(void)
{
	g_autofree char *each_kib = gp_sysfs_read("/proc/sys/kernel/perf_event_mlock_kb");
	struct rlimit limit;

	if (!each_kib || gp_perf_paranoia() < 0 || gp_has_capability(CAP_IPC_LOCK) ||
	    getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return SIZE_MAX;
	return limit.rlim_cur + strtoull(each_kib, NULL, 10) * 1024 * sysconf(_SC_NPROCESSORS_ONLN);
}
