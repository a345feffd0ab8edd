/*
 * Reading the target's memory with plain loads, which cannot fault.
 *
 * A value such as `req->url` follows pointers that may be wild. A system call reads those safely,
 * but costs thirty probes. Catching the fault is no way out: the thread may have SIGSEGV blocked,
 * and the handler is the target's. So the agent keeps a table of pages that are known to be
 * readable, and loads only from those. A page is in the table only while nothing can take it away:
 *
 *   - The kernel has read it for this thread, so it is mapped, and no protection key guards it.
 *   - It is anonymous or belongs to a loaded object. Any other file could be truncated from
 * outside.
 *   - Each system call that changes a mapping has a probe on both sides. The first takes the call's
 *     pages out of the table, and no page goes in until the second.
 *
 * That leaves a thread that has found its page and has yet to load from it. It says which page it
 * reads, and whoever takes that page out waits for it. A signal handler on the same thread cannot
 * wait, so the look and the load are a restartable sequence (rseq), which a signal ends.
 *
 * Where any of this cannot be had, the table stays empty and every read is a system call: without
 * glibc's rseq area, in code that may make system calls unseen, or once a debugger has been there.
 */
#pragma once

#include "task.h"

#ifdef __x86_64__
#include "x86_64/guarded_load.h"
#endif

#pragma GCC visibility push(hidden)

#define READABLE_SLOTS 16384

/* What fork() wipes, since the child may lack some of the pages. */
struct readable {
	uint64_t pages[READABLE_SLOTS]; /* each a page's address plus 1, a claim on it, or 0 */
	uint64_t rseq_offset;		/* of a thread's area from its control block; or 0 */
	uint32_t calls_under_way;
	uint32_t layout;	 /* counts the changes that may have brought in a file or code */
	uint32_t files_known;	 /* one more than the `layout` that `files` belongs to; or 0 */
	uint32_t misses, asks;	 /* see learn_layout() */
	bool is_asking, is_used; /* the second from the first ask on */
	uint64_t highest_break;
	unsigned n_files;
	struct gp_range files[GP_BATCH];
} __attribute__((aligned(GP_PAGE_BYTES)));

extern struct readable readable[1];

HOT uint64_t *readable_slot(uint64_t address)
{
	return &readable->pages[address / GP_PAGE_BYTES % READABLE_SLOTS];
}

/*
 * Copies words from one page, up to `count` or the first that holds a zero byte. False if that
 * takes read_and_learn(). `count` must not be 0.
 */
HOT bool read_directly(struct task *task, void *to, uint64_t address, size_t count)
{
	uint64_t offset = readable->rseq_offset;

	return LIKELY(offset && task->owns_tls && tid_offset) &&
	       guarded_load(offset, &task->page_in_hand, readable_slot(address),
			    &resident->reads_by_call, to, address, count);
}

/* As read_safely(). It also tries to put the first page in the table. */
long read_and_learn(struct task *task, void *to, uint64_t address, size_t size);

void readable_start(void);
/* The probes around a system call. Each does nothing for a call that changes no mapping. */
void readable_before_call(struct task *task, struct hit *hit);
void readable_after_call(struct task *task, const struct hit *hit, enum gp_wrapper wrapper);
/* For a call whose end no probe sees. */
void readable_before_unfollowed_call(uint64_t number, uint64_t *const arguments[]);
/* Around the agent's own munmap(). */
void readable_begin_change(uint64_t start, uint64_t bytes);
void readable_end_change(void);
/* The process has new code, which has to be looked at before any page is trusted again. */
void readable_forget_all(void);
/* Some call went unwatched, so no page is trusted from here on. */
void readable_give_up(void);

#pragma GCC visibility pop
