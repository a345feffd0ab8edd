/* What only the programs on uprobes need. */
#pragma once

#include "values.h"

/*
 * Whether another link deals with this hit. After a vfork, both processes' links are in the one
 * address space. And while an object's links are being replaced, both generations run at each hit,
 * the newer first.
 */
INLINE bool is_for_another_link(struct thread *thread, const struct site *site, __u64 cookie)
{
	__u32 pid = COOKIE_PID(cookie), generation = COOKIE_GENERATION(cookie);

	if (pid && pid != thread->pid)
		return true;
	if (!generation)
		return false;
	if (thread->served_uprobe == site->uprobe_id &&
	    (thread->served_generation - generation - 1) % GENERATIONS < GENERATIONS / 2)
		return true;
	thread->served_uprobe = site->uprobe_id;
	thread->served_generation = generation;
	return false;
}

/* A process outside the target has run into a link that the target's processes share. */
INLINE void report_bystander(const struct site *site, __u64 cookie)
{
	if (!config.machine && COOKIE_GENERATION(cookie) && !COOKIE_PID(cookie) && !board.stopped)
		board.bystander_uprobe = site->uprobe_id;
}

/* Whether an x86 condition holds. Any number past the last one always does. */
INLINE bool condition_holds(const __u64 *regs, __u32 condition)
{
#if defined(__TARGET_ARCH_x86)
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a uprobe has registers */
	__u64 flags = regs[REG_FLAGS];
	__u64 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
	__u64 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	__u64 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
		       parity << 5 | less << 6 | (less | zero) << 7 | 1 << 8;

	return (truths >> (condition >> 1) ^ condition) & 1;
#else
	return false;
#endif
}
