/* The restartable sequence of ../readable.h. */
#pragma once

#include "../agent.h"

#include <linux/rseq.h>

/* Protection keys as a thread starts with them: only pages with key 0 are accessible. */
#define ONLY_DEFAULT_KEY 0x55555554

HOT bool has_only_default_key(void)
{
	uint32_t rights, unused;

	__asm__ volatile("rdpkru" : "=a"(rights), "=d"(unused) : "c"(0));
	return (rights & ONLY_DEFAULT_KEY) == ONLY_DEFAULT_KEY;
}

/*
 * Announces the page in `in_hand`, and copies from it if `slot` still holds it. The exchange keeps
 * the look at the slot behind the announcement. The kernel wants glibc's signature before the place
 * that it sends an interrupted thread to.
 */
HOT bool guarded_load(uint64_t rseq_offset, uint64_t *in_hand, const uint64_t *slot,
		      const bool *is_forbidden, void *to, uint64_t from, size_t count)
{
	uint64_t word, other;

	__asm__ volatile(
		".pushsection .data.rel.ro, \"aw\"\n"
		".balign 32\n"
		"9:	.quad 0, 1f, 3f - 1f, 4f\n"
		".popsection\n"
		"	cmpl $0, %%fs:%c[cpu](%[area])\n"
		"	jl 5f\n"
		"	lea 9b(%%rip), %[word]\n"
		"	mov %[word], %%fs:%c[sequence](%[area])\n"
		"1:	mov %[from], %[word]\n"
		"	and $-4096, %[word]\n"
		"	inc %[word]\n"
		"	mov %[word], %[other]\n"
		"	xchg %[other], %[in_hand]\n"
		"	cmp %[word], %[slot]\n"
		"	jne 4f\n"
		"	cmpb $0, %[is_forbidden]\n"
		"	jne 4f\n"
		"2:	mov (%[from]), %[word]\n"
		"	mov %[word], (%[to])\n"
		"	dec %[count]\n"
		"	jz 3f\n"
		"	add $8, %[from]\n"
		"	add $8, %[to]\n"
		"	lea (%[word], %[minus_ones]), %[other]\n"
		"	not %[word]\n"
		"	and %[word], %[other]\n"
		"	test %[other], %[high_bits]\n"
		"	jz 2b\n"
		"	xor %k[count], %k[count]\n"
		"3:	jmp 6f\n"
		"	.byte 0x0f, 0xb9, 0x3d\n"
		"	.long 0x53053053\n"
		"4:	or $1, %[count]\n"
		"6:	movq $0, %[in_hand]\n"
		"	movq $0, %%fs:%c[sequence](%[area])\n"
		"5:"
		: [word] "=&r"(word), [other] "=&r"(other), [from] "+&r"(from), [to] "+&r"(to),
		  [count] "+&r"(count), [in_hand] "+m"(*in_hand)
		: [area] "r"(rseq_offset), [slot] "m"(*slot), [is_forbidden] "m"(*is_forbidden),
		  [minus_ones] "r"(-0x0101010101010101), [high_bits] "r"(0x8080808080808080),
		  [cpu] "i"(offsetof(struct rseq, cpu_id)),
		  [sequence] "i"(offsetof(struct rseq, rseq_cs))
		: "memory", "cc");
	return !count;
}
