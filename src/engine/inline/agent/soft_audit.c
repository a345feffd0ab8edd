/*
 * Finds writes to translated code that the agent could not see coming: those of another process,
 * through /proc/PID/mem, ptrace() or the file. See soft_code.h.
 *
 * Nothing tells when such a write was made, so the old code may have run after it, and the counts
 * are marked. The object is changeable from then on.
 */
#include "soft.h"

/* Reading a page and comparing it takes about so long, and audits get 1/64 of a thread's time. */
#define PAGE_TICKS UINT64_C(3000)
#define TIME_SHARE 64
/* So many pages can be read in a burst. A short program thus has an audit at every occasion. */
#define BURST_PAGES 4096
#define REQUEST_PAGES 64 /* asking gateprof about seccomp filters can cost as much */

static uint64_t last_signal_ticks;

/* The sums are independent, so that they take little longer than the loads. */
static uint64_t digest_of(const uint64_t *words)
{
	uint64_t sums[4] = { 0 }, digest = 0;

	for (size_t i = 0; i < GP_PAGE_BYTES / sizeof(*words); i += COUNT(sums)) {
#pragma GCC unroll 4
		for (unsigned j = 0; j < COUNT(sums); j++)
			sums[j] = ((sums[j] << 29 | sums[j] >> 35) ^ words[i + j]) *
				  0x9e3779b97f4a7c15;
	}
	for (unsigned j = 0; j < COUNT(sums); j++)
		digest = digest * 0x9e3779b97f4a7c15 + sums[j];
	return digest;
}

/* A slot is in use only if its page points back to it, so `n_pages = 0` empties the table. */
void audit_add(struct audit *audit, uint64_t address)
{
	uint32_t slot = address / GP_PAGE_BYTES % COUNT(audit->slots), count = audit->n_pages;

	address &= -GP_PAGE_BYTES;
	for (; audit->slots[slot] < count && audit->pages[audit->slots[slot]].slot == slot;
	     slot = (slot + 1) % COUNT(audit->slots))
		if (audit->pages[audit->slots[slot]].address == address)
			return;
	if (count == AUDITED_PAGES)
		return;
	audit->pages[count] =
		(struct audited_page){ address, digest_of(as_pointer(address)), slot };
	audit->slots[slot] = count;
	STORE(audit->n_pages, count + 1);
}

struct comparison {
	struct task *task;
	const struct audit *audit;
	const uint64_t *stamp;
	uint64_t *copy;
};

/* The kernel does the reading, since another thread may unload the object meanwhile. */
static void compare_pages(void *argument)
{
	const struct comparison *comparison = argument;
	uint64_t stamp = code_stamp();

	for (uint32_t i = 0; i < LOAD(comparison->audit->n_pages); i++) {
		struct audited_page page = comparison->audit->pages[i];

		if (LOAD(*comparison->stamp) != stamp)
			return;
		if (read_safely(comparison->copy, page.address, GP_PAGE_BYTES) != GP_PAGE_BYTES ||
		    digest_of(comparison->copy) == page.digest)
			continue;
		/* The injector's patches change the stamp. */
		if (code_stamp() != stamp || LOAD(*comparison->stamp) != stamp ||
		    comparison->audit->pages[i].address != page.address ||
		    comparison->audit->pages[i].digest != page.digest)
			return;
		report_gap(GP_SOFT_GAP_WRITTEN);
		code_may_be_written(comparison->task, page.address, GP_PAGE_BYTES);
	}
}

static void compare_if_allowed(void *argument)
{
	learn_of_filters();
	compare_pages(argument);
}

void audit_note_signal(void)
{
	if (!LOAD(clock_is_forbidden))
		STORE(last_signal_ticks, read_ticks());
}

void audit_if_due(struct task *task, struct audit *audit, const uint64_t *stamp)
{
	const uint64_t burst_ticks = BURST_PAGES * PAGE_TICKS * TIME_SHARE;
	/* An audit that took longer was preempted, and must not put the next one off for that. */
	uint64_t most = (audit->n_pages + REQUEST_PAGES) * PAGE_TICKS, spent;
	uint64_t now = LOAD(clock_is_forbidden) ? 0 : read_ticks();

	if (LIKELY(now <= audit->allowed_from) || !audit->n_pages)
		return;
	if (now - audit->allowed_from > burst_ticks)
		audit->allowed_from = now - burst_ticks;
	/* A burst could make each handler outlast a fast timer, and nest until the stack ends. */
	if (audit->allowed_from < LOAD(last_signal_ticks))
		audit->allowed_from = LOAD(last_signal_ticks);
	on_agent_stack(task, compare_if_allowed,
		       &(struct comparison){ task, audit, stamp, audit->copy });
	spent = read_ticks() - now;
	audit->allowed_from += (spent < most ? spent : most) * TIME_SHARE;
}

void audit_finally(struct task *task, const struct audit *audit, const uint64_t *stamp)
{
	static uint64_t copy[COUNT(audit->copy)];
	static bool is_taken;

	if (!SWAP_IF(is_taken, false, true))
		return;
	on_agent_stack(task, compare_if_allowed, &(struct comparison){ task, audit, stamp, copy });
	STORE(is_taken, false);
}
