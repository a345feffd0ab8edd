/* The few kernel fields that the programs read. libbpf finds their offsets when it loads them. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define PF_EXITING 0x4
#define SIGNAL_GROUP_EXIT 0x4
#define CLONE_THREAD 0x10000
#define TASK_STATE_STOPPED 0x4
#define TASK_STATE_TRACED 0x8
#define PROT_EXEC 0x4
#define MAP_FIXED 0x10
#define MREMAP_FIXED 0x2
#define MADV_DONTNEED 4
#define MADV_DONTNEED_LOCKED 24

/* Places in struct pt_regs, in words. */
#if defined(__TARGET_ARCH_x86)
enum {
	REG_GO = 1,
	REG_RESULT = 10,
	REG_IP = 16,
	REG_FLAGS = 18,
	REG_SP = 19,
	REG_WORDS = 21
};
#define PUSHED_BY_CALL 8
#define in_32_bit_call(task) (BPF_CORE_READ(task, thread_info.status) & 0x2)
#define thread_pointer_of(task) BPF_CORE_READ(task, thread.fsbase)
#else
enum {
	REG_RESULT = 0,
	REG_GO = 28,
	REG_LINK = 30,
	REG_SP = 31,
	REG_IP = 32,
	REG_WORDS = 34
};
#define PUSHED_BY_CALL 0
#define in_32_bit_call(task) (BPF_CORE_READ(task, thread_info.flags) & 1 << 22)
#define thread_pointer_of(task) BPF_CORE_READ(task, thread.uw.tp_value)
#endif

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	unsigned int flags;
	struct task_struct *group_exec_task;
};

struct upid {
	int nr;
	void *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct xol_area {
	unsigned long vaddr;
};

struct uprobes_state {
	struct xol_area *xol_area;
};

struct vdso_image {
	unsigned long size;
};

typedef struct {
	void *vdso;
	const struct vdso_image *vdso_image; /* x86-64 */
} mm_context_t;

struct maple_tree {
	void *ma_root;
};

struct mm_struct {
	struct maple_tree mm_mt;
	unsigned long flags, exec_vm, start_code, end_code;
	mm_context_t context;
	struct uprobes_state uprobes_state;
};

struct kernfs_node {
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
	struct cgroup *dfl_cgrp;
};

struct thread_info {
	unsigned long flags;
	__u32 status;
};

struct thread_struct {
	unsigned long fsbase; /* x86-64 */
	struct {
		unsigned long tp_value;
	} uw; /* arm64 */
};

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct sigpending {
	sigset_t signal;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
	unsigned int flags, ptrace;
	__u32 pid, tgid;
	__u64 self_exec_id;
	struct task_struct *parent, *group_leader;
	struct pid *thread_pid;
	struct signal_struct *signal;
	struct sigpending pending;
	struct mm_struct *mm;
	struct css_set *cgroups;
	unsigned long sas_ss_sp, sas_ss_size;
	struct thread_struct thread;
};

#pragma clang attribute pop

enum cgroup_subsys_id {
	perf_event_cgrp_id
};

#define current ((struct task_struct *)bpf_get_current_task())

/* Keeps the compiler from moving memory accesses across it. */
#define fence() asm volatile("" ::: "memory")
/* Has a value computed here, and in this register: older verifiers lose bounds in a spill. */
#define pin(value) asm volatile("" : "+r"(value))
#define atomic_add(place, value) __sync_fetch_and_add(place, value)
#define ONCE(place) (*(volatile typeof(place) *)&(place))

/*
 * The verifier checks a function that is not static once, whoever calls it, which keeps loading
 * quick. The price is that it must test each pointer argument, and return a number.
 * On older kernels calls nest only eight deep, and the longest chains here reach that.
 */
#define VERIFIED_ONCE __attribute__((noinline))
#define INLINE static __always_inline

/* On the way of every hit, and small once the shape is known. */
#ifdef PLAIN
#define HOT INLINE
#else
#define HOT VERIFIED_ONCE
#endif
