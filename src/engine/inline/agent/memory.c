/* The agent's own memory, and careful looks at the target's. */
#include "readable.h"
#include "thread.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define SLAB_BYTES (1UL << 20)
#define LINE 64UL

/* Memory that allocate() has mapped. A large allocation has one to itself. */
struct slab {
	size_t used, size;
	struct slab *next;
} __attribute__((aligned(LINE)));

/* The first needs no system call, so threads are measured under any seccomp filter. */
static union {
	struct slab header;
	char bytes[SLAB_BYTES];
} first_slab;
static struct slab *current_slab = &first_slab.header, *mapped_slabs;

/* On leaving, the whole process waits for each system call, so neighbours are unmapped together. */
static bool is_stopping;
static struct range {
	uint64_t start, end;
} put_off[256];
static unsigned n_put_off;

void *map_memory(uint64_t address, size_t size, int protection, int flags, int fd)
{
	bool is_data = protection & PROT_WRITE && flags & MAP_PRIVATE;
	long result;

	limits_count((int64_t)size, is_data);
	result = SYSCALL(mmap, (long)address, (long)size, protection, flags, fd);
	if (protection & PROT_EXEC)
		readable_forget_all();
	if (result >= 0)
		return as_pointer(result);
	limits_count(-(int64_t)size, is_data);
	return NULL;
}

/* False if there is no room. A range only grows, so two that come to touch stay two. */
static bool put_off_unmapping(uint64_t start, size_t size)
{
	uint64_t end = start + ((size + GP_PAGE_BYTES - 1) & -GP_PAGE_BYTES);
	unsigned i = 0;

	while (i < n_put_off && put_off[i].end != start && put_off[i].start != end)
		i++;
	if (i == COUNT(put_off))
		return false;
	if (i == n_put_off)
		put_off[n_put_off++] = (struct range){ start, end };
	else if (put_off[i].end == start)
		put_off[i].end = end;
	else
		put_off[i].start = start;
	return true;
}

void unmap_memory(const volatile void *memory, size_t size)
{
	if (is_stopping && put_off_unmapping((uintptr_t)memory, size))
		return;
	readable_begin_change((uintptr_t)memory, size);
	if (!SYSCALL(munmap, (long)memory, (long)size))
		limits_count(-(int64_t)size, false);
	readable_end_change();
}

static __attribute__((noinline)) struct slab *map_slab(size_t size)
{
	struct slab *slab =
		map_memory(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	if (!slab)
		return NULL;
	slab->size = size;
	while (!SWAP_IF(mapped_slabs, (slab->next = LOAD(mapped_slabs)), slab))
		;
	return slab;
}

void *allocate(size_t size)
{
	struct slab *slab;

	size = (size + LINE - 1) & -LINE;
	if (size > SLAB_BYTES / 4)
		return (slab = map_slab(sizeof(*slab) + size)) ? slab + 1 : NULL;
	for (;;) {
		size_t start = sizeof(*slab) + FETCH_ADD((slab = LOAD(current_slab))->used, size);

		if (start + size <= SLAB_BYTES)
			return (char *)slab + start;
		if (!(slab = map_slab(SLAB_BYTES)))
			return NULL;
		STORE(current_slab, slab);
	}
}

void memory_begin_stop(void)
{
	is_stopping = true;
}

void memory_stop(void)
{
	for (struct slab *slab = mapped_slabs, *next; slab; slab = next) {
		next = slab->next;
		unmap_memory(slab, slab->size);
	}
	/* Each in turn takes in all that touch it. */
	for (struct range *range = put_off; range < put_off + n_put_off; range++) {
		for (struct range *other = range + 1; other < put_off + n_put_off; other++) {
			if (other->start != range->end && other->end != range->start)
				continue;
			range->start = other->start < range->start ? other->start : range->start;
			range->end = other->end > range->end ? other->end : range->end;
			*other = put_off[--n_put_off];
			other = range;
		}
		SYSCALL(munmap, (long)range->start, (long)(range->end - range->start));
	}
}

long read_safely(void *to, uint64_t from, size_t size)
{
	/* The kernel copies each part wholly or not at all. */
	size_t in_page = GP_PAGE_BYTES - from % GP_PAGE_BYTES < size
				 ? GP_PAGE_BYTES - from % GP_PAGE_BYTES
				 : size;
	struct iovec ours = { to, size };
	struct iovec theirs[] = { { as_pointer(from), in_page },
				  { as_pointer(from + in_page), size - in_page } };
	long copied = SYSCALL(process_vm_readv, own_tid(), (long)&ours, 1, (long)theirs, 2);

	if (copied == -EFAULT)
		return 0;
	return copied < 0 ? -1 : copied;
}

bool seems_readable(uint64_t address, size_t size)
{
	char copy[32];
	long copied;

	if ((int64_t)address < (int64_t)GP_PAGE_BYTES)
		return false;
	size = size < sizeof(copy) ? size : sizeof(copy);
	copied = read_safely(copy, address, size);
	return copied < 0 || (size_t)copied == size;
}

long claim(uint32_t *owners, uint32_t count, uint32_t *used)
{
	for (uint32_t i = 0; i < count; i++) {
		uint32_t high;

		if (LOAD(owners[i]) || !SWAP_IF(owners[i], 0, process->owner))
			continue;
		while ((high = LOAD(*used)) <= i && !SWAP_IF(*used, high, i + 1))
			;
		return i;
	}
	return -1;
}
