/*
 * The caches of a process: their memory, and what one thread does to those of the others.
 *
 * No page of a cache is both writable and executable. Its code is shared memory that is mapped
 * twice, and never gains the right to execute by mprotect(). That passes PR_SET_MDWE and systemd's
 * MemoryDenyWriteExecute. A forked child shares that memory with its parent, so it leaves the
 * caches that it has inherited alone, and makes its own.
 */
#include "cache.h"

#include <sys/mman.h>

static uint32_t n_caches(void)
{
	uint32_t count = LOAD(resident->n_soft_caches);

	return count < GP_SOFT_CACHES ? count : GP_SOFT_CACHES;
}

static struct soft_cache *cache_at(unsigned index)
{
	return as_pointer(LOAD(resident->soft_caches[index]));
}

static struct soft_cache *own_cache_at(unsigned index)
{
	return LOAD(process->owns_cache[index]) ? cache_at(index) : NULL;
}

bool caches_exist(void)
{
	return n_caches();
}

struct soft_cache *cache_holding(uint64_t pc)
{
	for (unsigned i = 0; i < n_caches(); i++)
		if (cache_at(i) && pc - (uintptr_t)cache_at(i)->lasting_code < CODE_VIEW_BYTES)
			return cache_at(i);
	return NULL;
}

static bool map_views(struct soft_cache *cache)
{
	long code = (long)cache->lasting_code, view = (long)cache->writable_view;

	/* With an old size of 0, mremap() maps the same memory again. */
	if (SYSCALL(mmap, code, CODE_VIEW_BYTES, PROT_READ | PROT_EXEC,
		    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1) != code ||
	    SYSCALL(mremap, code, 0, CODE_VIEW_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, view) !=
		    view ||
	    SYSCALL(mprotect, view, CODE_VIEW_BYTES, PROT_READ | PROT_WRITE))
		return false;
	SYSCALL(madvise, (long)cache, GP_SOFT_CACHE_BYTES, MADV_DONTDUMP);
	return true;
}

/* RLIMIT_DATA counts only what is private and writable. */
static void count_as_not_data(int64_t bytes)
{
	limits_count(-bytes, true);
	limits_count(bytes, false);
}

struct soft_cache *cache_new(void)
{
	struct soft_cache *cache;
	uint32_t index;

	if (n_caches() == GP_SOFT_CACHES)
		return NULL;
	learn_of_filters();
	if (!limits_have_room(GP_SOFT_CACHE_BYTES))
		return NULL;
	cache = map_memory(0, GP_SOFT_CACHE_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	if (!cache)
		return NULL;
	if (!map_views(cache) ||
	    (index = FETCH_ADD(resident->n_soft_caches, 1)) >= GP_SOFT_CACHES) {
		count_as_not_data(GP_SOFT_CACHE_BYTES);
		unmap_memory(cache, GP_SOFT_CACHE_BYTES);
		return NULL;
	}
	count_as_not_data(2 * CODE_VIEW_BYTES);
	cache->index = index;
	STORE(resident->soft_caches[index], (uintptr_t)cache);
	STORE(process->owns_cache[index], true);
	return cache;
}

/* An empty slot has a key that no address of that slot has: 1 for the first, else 0. */
void cache_clear_keys(struct soft_cache *cache)
{
	STORE(cache->keys[0], 1);
	memset(cache->keys + 1, 0, sizeof(cache->keys) - sizeof(cache->keys[0]));
}

/*
 * Makes every jump between traces lead to the dispatcher again, while the cache's thread may be
 * running them. That thread sets `stamp` to 0 and waits for `recalling` before it writes other code
 * in their place.
 */
static void recall(struct soft_cache *cache)
{
	cache_clear_keys(cache);
	FETCH_ADD(cache->recalling, 1);
	for (uint32_t i = 0; LOAD(cache->stamp) && i < LOAD(cache->n_links); i++)
		*(volatile uint32_t *)writable(in_cache(cache, cache->links[i].field)) =
			cache->links[i].to_dispatcher;
	FETCH_ADD(cache->recalling, -1);
}

static void recall_others(void *own)
{
	for (unsigned i = 0; i < n_caches(); i++) {
		struct soft_cache *cache = own_cache_at(i);

		if (cache && cache != own)
			recall(cache);
	}
}

void soft_recall(void)
{
	code_stamp_advance();
	recall_others(NULL);
}

/* The task itself is in a probe or in the dispatcher, and checks the stamp before it goes on. */
void soft_invalidate(struct task *task)
{
	code_stamp_advance();
	if (n_caches())
		on_agent_stack(task, recall_others, task ? task->cache : NULL);
}

void soft_verify(struct task *task)
{
	for (unsigned i = 0; i < n_caches(); i++)
		if (own_cache_at(i))
			audit_finally(task, &own_cache_at(i)->audit, &own_cache_at(i)->stamp);
}

void soft_stop(void)
{
	for (unsigned i = 0; i < n_caches(); i++)
		if (cache_at(i))
			unmap_memory(cache_at(i), GP_SOFT_CACHE_BYTES);
}
