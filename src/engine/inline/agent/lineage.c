/*
 * Which tasks are measured under -t and --no-inherit: the listed ones, and perhaps their offspring.
 *
 * A new task cannot ask the kernel who made it. But its maker knows which control block it will
 * have: the one given to clone(), or after a fork the maker's own. So the maker leaves word under
 * that.
 */
#include "task.h"

#include <asm/prctl.h>

#define SLOTS 8192
#define IS_MEASURED UINT64_C(1)

/* The addresses of control blocks, each with that bit. A fork keeps them. */
static uint64_t births[SLOTS];

/* The block's slot, or the free one where it would go; NULL if the table is full. */
static uint64_t *slot_of(uint64_t block)
{
	uint64_t hash = block * 0x9e3779b97f4a7c15 >> 40;

	for (unsigned i = 0; i < SLOTS; i++) {
		uint64_t *slot = &births[(hash + i) % SLOTS];

		if (!LOAD(*slot) || (LOAD(*slot) & ~IS_MEASURED) == block)
			return slot;
	}
	return NULL;
}

static uint64_t own_block(void)
{
	uint64_t pointer = 0;

	if (!has_go_threads())
		return control_block();
	SYSCALL(arch_prctl, ARCH_GET_FS, (long)&pointer);
	return pointer;
}

bool lineage_leaves_out(uint32_t tid)
{
	const uint64_t *slot;

	/* A program gets an agent at its exec only if the task that ran it was measured. */
	if (!control->only_tids || (control->inherits && resident->start.at_exec))
		return false;
	for (const uint32_t *listed = in_control(control->only_tids); *listed; listed++)
		if (*listed == tid)
			return false;
	slot = control->inherits && tid_offset ? slot_of(own_block()) : NULL;
	return !slot || !(LOAD(*slot) & IS_MEASURED);
}

void lineage_expect_child(const struct task *maker, uint64_t block)
{
	uint64_t *slot, before;

	if (!control->only_tids || !control->inherits || !tid_offset)
		return;
	block = block ?: own_block();
	do {
		slot = slot_of(block);
		before = slot ? LOAD(*slot) : 0;
	} while (slot && ((before && (before & ~IS_MEASURED) != block) ||
			  !SWAP_IF(*slot, before, block | (maker->is_left_out ? 0 : IS_MEASURED))));
}
