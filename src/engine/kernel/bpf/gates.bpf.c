/*
 * The kernel engine's programs. Start reading at counters.h, then hits.h and frames.h.
 *
 * Programs whose section starts with '?' are loaded only where the plan needs them.
 */
#include "contexts.h"
#include "holds.h"
#include "lifetime.h"
#include "sampling.h"
#include "unheld_remaps.h"

char licence[] SEC("license") = "Dual MIT/GPL";

SEC("?uprobe") int on_user_site(__u64 *regs)
{
	fire(regs, regs, bpf_get_attach_cookie(regs), true);
	return 0;
}

SEC("?kprobe") int on_kernel_site(__u64 *regs)
{
	fire(regs, regs, bpf_get_attach_cookie(regs), false);
	return 0;
}

/* A tracepoint's program that returned 0 would hide the event from every user of perf. */
SEC("?tracepoint") int on_tracepoint(void *record)
{
	fire(record, NULL, bpf_get_attach_cookie(record), false);
	return 1;
}

/* On raw_syscalls, whose fields lie where those of each call's own tracepoints do. */
SEC("?tracepoint") int on_system_call(__u64 *record)
{
	struct task_struct *task = current;
	__u64 number = record[1];
	__u32 site;

	if (number >= MAX_SYSTEM_CALLS)
		return 1;
	site = board.system_call_sites[bpf_get_attach_cookie(record) & 1][number];
	if (site && !in_32_bit_call(task))
		fire(record, NULL, site - 1, false);
	return 1;
}

SEC("?perf_event") int on_event(void *ctx)
{
	fire(ctx, NULL, bpf_get_attach_cookie(ctx), false);
	return 0;
}

/* The kernel's view of the context differs from this: only `address` is read, through it. */
struct sample_context {
	__u64 regs[REG_WORDS];
	__u64 period, address;
};

/* A breakpoint that a new thread inherits has no cookie. */
SEC("?perf_event") int on_watch(struct sample_context *ctx)
{
	__u64 address = ctx->address;
	__u32 *site = bpf_map_lookup_elem(&watches, &address);

	if (site)
		fire(ctx, NULL, *site, false);
	return 0;
}

INLINE void occur(__u64 column)
{
	struct cpu *cpu = this_cpu();

	if (cpu && cpu->measured)
		count_occurrence(cpu, column);
}

SEC("?perf_event") int on_pooled_event(void *ctx)
{
	occur(bpf_get_attach_cookie(ctx));
	return 0;
}

SEC("?tracepoint") int on_pooled_tracepoint(void *record)
{
	occur(bpf_get_attach_cookie(record));
	return 1;
}
