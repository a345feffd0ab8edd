/* All that the agent's C knows of x86-64: the target's registers at a probe, and the clock. */
#pragma once

#include "arch/x86_64/registers.h"

#include <stddef.h>
#include <stdint.h>

/* So much below the stack pointer is the target's, and is sure to be mapped. */
#define RED_ZONE_BYTES 128
#define ARITHMETIC_FLAGS 0x8d5UL
#define OVERFLOW_BIT 11

enum {
	REGISTERS = R15 + 1,
	STACK_POINTER = RSP
};

/* The target's registers at a probe, as entry.S lays them out. */
struct hit {
	uint64_t registers[REGISTERS];
	uint64_t flags;
	uint64_t stack_top; /* of a goroutine's stack; else 0 */
	uint64_t resume;    /* where the agent returns to */
};

HOT uint64_t hit_sp(const struct hit *hit)
{
	return hit->registers[RSP];
}

/* A goroutine's stack moves, so a place on it is known by its distance from the top. */
HOT uint64_t hit_stack_place(const struct hit *hit)
{
	return hit_sp(hit) - hit->stack_top;
}

/* Such a place is below 0, and is no address. */
HOT bool is_on_goroutine(uint64_t place)
{
	return (int64_t)place < 0;
}

/* The target's flags, given those that the agent never changes: entry.inc keeps only the rest. */
HOT uint64_t hit_flags(const struct hit *hit, uint64_t others)
{
	return (others & ~ARITHMETIC_FLAGS) | (hit->flags >> 8 & 0xff & ARITHMETIC_FLAGS) |
	       (hit->flags & 1) << OVERFLOW_BIT;
}

/* The probed instruction's own address: see entry.S. */
HOT uint64_t hit_site(const struct hit *hit)
{
	int32_t home;

	__builtin_memcpy(&home, as_pointer(hit->resume + 3), sizeof(home));
	return hit->resume + home;
}

/* Whether a probe at `site` is the first thing that a function does, but for an `endbr64`. */
HOT bool is_at_entry(uint64_t function, uint64_t site)
{
	return site == function ||
	       (site == function + 4 && *(const uint32_t *)as_pointer(function) == 0xfa1e0ff3);
}

/* The next three hold at a function's entry. The first two also hold at its `ret` or tail call. */

/* The place on the stack that the caller had, and will have again. */
HOT uint64_t hit_frame(const struct hit *hit)
{
	return hit_stack_place(hit) + sizeof(uint64_t);
}

HOT uint64_t hit_return_address(const struct hit *hit)
{
	return *(const uint64_t *)as_pointer(hit_sp(hit));
}

HOT uint64_t *hit_argument_place(struct hit *hit, unsigned index)
{
	static const uint8_t registers[] = { RDI, RSI, RDX, RCX, R8, R9 };

	return &hit->registers[registers[index]];
}

HOT uint64_t hit_argument(const struct hit *hit, unsigned index)
{
	return *hit_argument_place((struct hit *)hit, index);
}

/* At a system call's instruction, or the one after it. */
HOT uint64_t *hit_system_call_argument(struct hit *hit, unsigned index)
{
	static const uint8_t registers[] = { RDI, RSI, RDX, R10, R8, R9 };

	return &hit->registers[registers[index]];
}

/* The call overwrites this register, so the agent may change it to make another call. */
HOT uint64_t *hit_system_call_number(struct hit *hit)
{
	return &hit->registers[RAX];
}

/* The agent never uses these registers, so they still hold what the target left in them. */
HOT uint64_t live_float_register(unsigned number)
{
	uint64_t all[16];

	__asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
			 "movq %%xmm\\n, 8 * \\n(%1)\n"
			 ".endr"
			 : "=m"(all)
			 : "r"(all));
	return all[number];
}

HOT uint64_t hit_result(const struct hit *hit)
{
	return hit->registers[RAX];
}

/* libc's record of the running thread, which starts with its own address. There must be one. */
HOT uint64_t control_block(void)
{
	uint64_t block;

	__asm__ volatile("mov %%fs:0, %0" : "=r"(block));
	return block;
}

HOT uint32_t read_control_block(uint64_t offset)
{
	uint32_t word;

	__asm__ volatile("mov %%fs:(%1), %0" : "=r"(word) : "r"(offset));
	return word;
}

/* At a return address: the one that was just returned to, which the red zone still holds. */
HOT uint64_t hit_returned_to(const struct hit *hit)
{
	/* A goroutine has no red zone, and may have been preempted here. */
	if (UNLIKELY(hit->stack_top))
		return hit_site(hit);
	return *(const uint64_t *)as_pointer(hit_sp(hit) - sizeof(uint64_t));
}

/* If the instruction at `*address` is a return, does to the two what it would. */
HOT bool step_over_return(uint64_t *address, uint64_t *sp)
{
	if (*(const uint8_t *)as_pointer(*address) != 0xc3)
		return false;
	*address = *(const uint64_t *)as_pointer(*sp);
	*sp += sizeof(uint64_t);
	return true;
}

/* What tells the patch at an address from any other there; 0 if there is none. */
HOT uint32_t jump_at(uint64_t address)
{
	const uint8_t *code = as_pointer(address);
	uint32_t displacement = 0;

	if (code[0] == 0xe9)
		__builtin_memcpy(&displacement, code + 1, sizeof(displacement));
	return displacement;
}

HOT uint64_t read_ticks(void)
{
	uint64_t low, high;

	__asm__ volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
	return low | high << 32;
}

HOT uint64_t read_ticks_and_cpu(uint16_t *cpu)
{
	unsigned processor;
	uint64_t ticks = __builtin_ia32_rdtscp(&processor);

	*cpu = processor & 0xfff; /* the kernel keeps the node above it */
	return ticks;
}

HOT uint64_t read_pmc(uint32_t number)
{
	uint64_t low, high;

	__asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(number) : "memory");
	return low | high << 32;
}

/* Nothing after this starts until all before it has finished. */
HOT void fence(void)
{
	__asm__ volatile("lfence" ::: "memory");
}

/* For calibration: work like a routine probe's, much of which waits for the clock's reading. */
HOT void imitate_actions(uint64_t ticks)
{
	__asm__ volatile(".rept 8; imul %0, %0; nop; nop; nop; .endr" : "+r"(ticks));
}

HOT void prefetch_to_write(const void *place)
{
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)place));
}

HOT void copy_bytes(void *to, const void *from, size_t size)
{
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

HOT void fill_bytes(void *to, int byte, size_t size)
{
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(byte) : "memory");
}
