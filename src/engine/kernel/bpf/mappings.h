/*
 * What the current process has mapped, for a program that runs under its mmap lock.
 * bpf_find_vma() fails there, so this reads the kernel's tree of mappings itself.
 */
#pragma once

#include "values.h"

#define VM_WRITE 0x2
#define VM_SHARED 0x8
#define MM_HAS_UPROBES (1 << 19)

/* A pointer to a node has the node's type in its low byte. */
#define NODE_TAG_BITS 0xffull
#define NODE_TYPE(node) ((node) >> 3 & 0xf)
#define NODE_LEAF 1
#define NODE_WITH_GAPS 3
#define NODE_SLOTS 16
#define NODE_SLOTS_WITH_GAPS 10
#define MAX_TREE_DEPTH 10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct file {
	void *f_inode;
};

struct vm_area_struct {
	unsigned long vm_flags;
	struct file *vm_file;
};

/* Since Linux 6.18. */
struct mm_struct___with_bitmap {
	struct {
		unsigned long __mm_flags[1]; /* NOLINT: the kernel's name */
	} flags;
};

#pragma clang attribute pop

struct descent {
	__u64 address, node;
	bool is_mapping; /* `node` is no longer a node, but what a leaf held */
};

/* A node's words are its parent, the last address of each slot but the final one, and the slots. */
static long descend(__u32 depth, struct descent *descent)
{
	__u64 words = descent->node & ~NODE_TAG_BITS, type = NODE_TYPE(descent->node);
	__u64 slots = type == NODE_WITH_GAPS ? NODE_SLOTS_WITH_GAPS : NODE_SLOTS, slot = 0;

	while (slot + 1 < slots && read_kernel_word(words + 8 * (1 + slot)) < descent->address)
		slot++;
	descent->node = read_kernel_word(words + 8 * (slots + slot));
	descent->is_mapping = type == NODE_LEAF;
	return descent->is_mapping || !descent->node;
}

/* NULL in a gap. */
INLINE struct vm_area_struct *mapping_at(struct mm_struct *mm, __u64 address)
{
	struct descent descent = { address, (__u64)BPF_CORE_READ(mm, mm_mt.ma_root), false };

	bpf_loop(MAX_TREE_DEPTH, descend, &descent, 0);
	return descent.is_mapping ? (void *)descent.node : NULL;
}

INLINE bool has_uprobes(struct mm_struct *mm)
{
	struct mm_struct___with_bitmap *recent = (void *)mm;

	if (bpf_core_field_exists(mm->flags))
		return BPF_CORE_READ(mm, flags) & MM_HAS_UPROBES;
	return BPF_CORE_READ(recent, flags.__mm_flags[0]) & MM_HAS_UPROBES;
}

/*
 * Whether a range is, or just was, code of the program or a library. Its own mapping may be gone
 * already, so a library's is known by the pieces of the file on both sides. What the loader
 * zeroes comes after writable data.
 */
INLINE bool is_object_code(struct mm_struct *mm, __u64 start, __u64 size)
{
	struct vm_area_struct *before, *after;
	void *file;

	if (start < BPF_CORE_READ(mm, end_code) && start + size > BPF_CORE_READ(mm, start_code))
		return true;
	before = mapping_at(mm, start - 1);
	file = BPF_CORE_READ(before, vm_file, f_inode);
	if (!file || BPF_CORE_READ(before, vm_flags) & (VM_WRITE | VM_SHARED))
		return false;
	after = mapping_at(mm, start + size);
	return file == BPF_CORE_READ(after, vm_file, f_inode);
}
