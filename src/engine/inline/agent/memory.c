/* The agent's own memory, and careful looks at the target's. */
#include "thread.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define SLAB_BYTES (1UL << 20)
#define LINE 64UL

struct slab {
	size_t used;
	char bytes[SLAB_BYTES - LINE] __attribute__((aligned(LINE)));
};

/* The first needs no system call, so threads are measured under any seccomp filter. */
static struct slab first_slab;
static struct slab *slab = &first_slab;

void *map_memory(uint64_t address, size_t size, int protection, int flags, int fd)
{
	long result = SYSCALL(mmap, (long)address, (long)size, protection, flags, fd);

	return result < 0 ? NULL : as_pointer(result);
}

static void *map_private(size_t size)
{
	return map_memory(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void *allocate(size_t size)
{
	size = (size + LINE - 1) & -LINE;
	if (size > SLAB_BYTES / 4)
		return map_private(size);
	for (;;) {
		struct slab *current = LOAD(slab), *fresh;
		size_t start = FETCH_ADD(current->used, size);

		if (start + size <= sizeof(current->bytes))
			return current->bytes + start;
		fresh = map_private(sizeof(*fresh));
		if (!fresh)
			return NULL;
		if (!SWAP_IF(slab, current, fresh))
			SYSCALL(munmap, (long)fresh, sizeof(*fresh));
	}
}

long read_safely(void *to, uint64_t from, size_t size)
{
	/* The kernel copies each part wholly or not at all. */
	size_t in_page = PAGE - from % PAGE < size ? PAGE - from % PAGE : size;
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

	if ((int64_t)address < (int64_t)PAGE)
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
