/*
 * Calls that replace probed code (see ../remap.h) and have no uprobe, as those of generated code.
 *
 * No program that such a call runs may sleep, so it cannot be held as in holds.h. But the thread
 * would die at the first breakpoint in the copy. So it is sent SIGSTOP, which takes effect as the
 * call returns, and the tracer continues it after the job.
 */
#pragma once

#include "holds.h"
#include "mappings.h"

#ifdef __TARGET_ARCH_x86

#define SIGSTOP 19
#define MAP_ANONYMOUS 0x20

struct pt_regs {
	unsigned long orig_ax, di, si, dx, r10, r8, ip;
} __attribute__((preserve_access_index));

/* Every process of the machine comes here, so this calls no helper. */
INLINE bool replaces_memory(const struct pt_regs *regs, struct reason *reason)
{
	if (regs->orig_ax == X86_MMAP) {
		*reason =
			(struct reason){ .hold = HOLD_MAP, .address = regs->di, .size = regs->si };
		return regs->r10 & MAP_FIXED && regs->r10 & MAP_ANONYMOUS;
	}
	*reason = (struct reason){
		.hold = HOLD_MOVE, .address = regs->r8, .size = regs->dx, .source = regs->di
	};
	return regs->orig_ax == X86_MREMAP && regs->r10 & MREMAP_FIXED;
}

INLINE bool is_held(struct task_struct *task)
{
	return (__u64)BPF_CORE_READ(task, parent) == board.tracer ||
	       board.last_remapper == (__u32)tid_of(task);
}

/* The inline engine makes its calls from the vDSO, and leaves no breakpoint in its copies. */
INLINE bool is_injected(struct task_struct *task, const struct pt_regs *regs)
{
	return regs->ip - (__u64)BPF_CORE_READ(task, mm, context.vdso) <
	       BPF_CORE_READ(task, mm, context.vdso_image, size);
}

/* On a whole machine most processes are unknown, and libc has no holds. */
INLINE bool stranger_needs_signal(struct task_struct *task, const struct reason *reason)
{
	struct mm_struct *mm = BPF_CORE_READ(task, mm);

	return !board.probes_out && has_uprobes(mm) && !is_held(task) &&
	       is_object_code(mm, reason->address, reason->size);
}

/*
 * The loader maps plain data at fixed addresses with no hold, perhaps where probed code once was.
 * Its code is a file's, and in a process with gates the code of every file counts as probed.
 */
INLINE bool needs_signal(struct task_struct *task, __u32 pid, const struct pt_regs *regs,
			 const struct reason *reason)
{
	struct probed_code *code = element(probed_code, pid);

	if (!code || !code->has_gates || !touches_probed_code(pid, reason->address, reason->size))
		return false;
	if (!touches_probed_code(pid, regs->ip - 1, 1))
		return true;
	return (reason->hold == HOLD_MOVE || regs->dx & PROT_EXEC) && !board.probes_out &&
	       !is_held(task);
}

/* The kernel writes to a process's tree of mappings, perhaps several times in one call. */
SEC("?raw_tp") int on_mapping_change(void *ctx)
{
	const struct pt_regs *regs = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	struct task_struct *task;
	struct hold_request *request;
	struct reason reason;
	__u32 pid;

	if (!replaces_memory(regs, &reason) || board.gone || board.stopped)
		return 0;
	task = current;
	pid = pid_of(task);
	if (!pid || !(config.machine ? stranger_needs_signal(task, &reason)
				     : needs_signal(task, pid, regs, &reason)))
		return 0;
	if (BPF_CORE_READ(task, pending.signal.sig[0]) & 1 << (SIGSTOP - 1))
		return 0;
	if (is_injected(task, regs)) {
		board.copied_by_injector = pid;
		return 0;
	}
	request = bpf_ringbuf_reserve(&requests, sizeof(*request), 0);
	if (!request)
		return 0;
	describe_hold(request, pid, tid_of(task), &reason);
	request->by_signal = true;
	if (bpf_send_signal_thread(SIGSTOP)) {
		bpf_ringbuf_discard(request, 0);
		return 0;
	}
	atomic_add(&board.remaps, 1);
	bpf_ringbuf_submit(request, BPF_RB_FORCE_WAKEUP);
	return 0;
}

#endif
