/* Marking each sample with its spans, and dropping those that have none. See engine/filter.h. */
#pragma once

#include "engine/mark.h"
#include "gates.h"
#include "targets.h"

#define A_MOMENT_NS 20000 /* for the rest of a trap, and then an interrupt */
#define BREAKPOINT 0xcc

const volatile bool samples_are_gated;

struct uprobe_task {
	void *active_uprobe;
	unsigned long vaddr;
} __attribute__((preserve_access_index));

struct task_struct___probed {
	struct uprobe_task *utask;
} __attribute__((preserve_access_index));

/* The payload starts where the spans end, so its room here is only the last that it needs. */
struct draft {
	struct gp_mark mark;
	__u8 payload[GP_MARK_PAYLOAD];
	__u32 taken;
	__u32 contexts; /* those that the sample may be in */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} mark_outputs SEC(".maps"); /* at slot * config.cpus + cpu */

ARRAY(mark_layouts, struct gp_mark_layout);

INLINE struct draft *take_draft(void)
{
	for (__u32 i = 0; i < GP_MARKS_IN_HAND; i++) {
		struct draft *draft = element(drafts, i);

		if (draft && __sync_val_compare_and_swap(&draft->taken, 0, 1) == 0)
			return draft;
	}
	return NULL;
}

/* Returns the next gate on the span's list. */
VERIFIED_ONCE int mark_span(struct draft *draft, __u32 owner, __u32 keyed_gate)
{
	struct span_key key = { owner, keyed_gate };
	struct span *span = bpf_map_lookup_elem(&spans, &key);
	struct gate *gate = element(gates, keyed_gate & ~SHARED_SPAN);
	__u64 count;

	if (!draft || !span || !gate)
		return NO_GATE;
	count = draft->mark.n_spans;
	/* A span that was open when the probes went out has long since ended, unseen. */
	if (span->state == SPAN_MEASURED && span->epoch == board.epoch && !board.probes_out &&
	    !span->paused && gate->contexts & draft->contexts && count < GP_MARK_SPANS) {
		/* Only such spans send their closing. */
		span->sampled = true;
		draft->mark.spans[count] =
			(struct gp_mark_span){ keyed_gate & ~SHARED_SPAN, 0, span->number };
		draft->mark.n_spans = count + 1;
	}
	return span->below;
}

struct pool_search {
	struct draft *draft;
	__u32 pid;
};

static long mark_shared_span(__u32 gate_id, struct pool_search *search)
{
	struct gate *gate = element(gates, gate_id);

	/* Room for gates that a glob may yet find. */
	if (!gate || (gate->kind == GATE_MEASURED && !gate->contexts))
		return 1;
	if (gate->scope != GP_SCOPE_THREAD)
		mark_span(search->draft,
			  pool_id(gate->scope, search->pid, bpf_get_smp_processor_id()),
			  gate_id | SHARED_SPAN);
	return 0;
}

INLINE void mark_spans(struct draft *draft)
{
	struct thread *thread = element(threads, thread_key(bpf_get_current_pid_tgid()));
	__u32 next = thread && thread->key ? thread->top : NO_GATE;

	for (__u32 i = 0; thread && i < config.max_open && next != NO_GATE; i++)
		next = mark_span(draft, thread->key, next);
	if (thread && bpf_ktime_get_ns() - AT(VECTOR(thread, THREAD_NOW), 0, COLUMN_DURATION).raw <
			      A_MOMENT_NS)
		draft->mark.just_hit = thread->hit.ip;
	if (config.shared_scopes) {
		struct pool_search search = { draft, pid_of(current) };

		bpf_loop(config.rows, mark_shared_span, &search, 0);
	}
}

/* What an unwinder cannot tell from the registers of a thread that is in a probe. */
VERIFIED_ONCE int mark_trap(struct gp_mark *mark)
{
	struct uprobe_task *probed = BPF_CORE_READ((struct task_struct___probed *)current, utask);
	__u64 ip =
		read_kernel_word((__u64)bpf_task_pt_regs(bpf_get_current_task_btf()) + 8 * REG_IP);
	__u8 before = 0;

	if (!mark)
		return 0;
	if (probed && BPF_CORE_READ(probed, active_uprobe)) {
		mark->stepped = BPF_CORE_READ(probed, vaddr);
	} else if (PUSHED_BY_CALL) {
		bpf_probe_read_user(&before, 1, (void *)ip - 1);
		mark->after_breakpoint = before == BREAKPOINT;
	}
	return 0;
}

/* Returns whether the sample is wanted. */
VERIFIED_ONCE int draw_mark(struct draft *draft)
{
	struct cpu *cpu = this_cpu();
	struct gp_mark *mark;

	if (!draft || !cpu)
		return false;
	mark = &draft->mark;
	__builtin_memset(mark, 0, GP_MARK_HEAD);
	draft->contexts = 1 << GP_CONTEXT_TASK | 1 << GP_CONTEXT_SOFTIRQ | 1 << GP_CONTEXT_HARDIRQ;
	if (config.n_contexts > 1) {
		mark->knows_context = true;
		mark->in_softirq = cpu->soft_context != 0;
		mark->in_hardirq = cpu->hard_context != 0;
		/* The hardirq may be the sampler's own, which only the recorder knows. */
		draft->contexts = 1 << (mark->in_softirq ? GP_CONTEXT_SOFTIRQ : GP_CONTEXT_TASK) |
				  mark->in_hardirq << GP_CONTEXT_HARDIRQ;
	}
	if (samples_are_gated) {
		mark_spans(draft);
		mark->wanted = mark->n_spans != 0;
	} else {
		mark->wanted = (draft->contexts & config.whole_contexts) != 0;
	}

	return mark->wanted;
}

INLINE __u64 mark_size(const struct draft *draft)
{
	__u64 count = draft->mark.n_spans;

	return GP_MARK_HEAD +
	       (count < GP_MARK_SPANS ? count : GP_MARK_SPANS) * sizeof(struct gp_mark_span);
}

INLINE void send_draft(void *ctx, struct draft *draft, __u64 slot, __u64 size)
{
	__u32 output = slot * config.cpus + bpf_get_smp_processor_id();

	if (samples_are_gated)
		mark_trap(&draft->mark);
	bpf_perf_event_output(ctx, &mark_outputs, output, draft, size);
}

INLINE int mark_overflow(void *ctx, bool drop)
{
	struct draft *draft = take_draft();
	bool keep;

	if (!draft)
		return 1;
	keep = draw_mark(draft) || !drop;
	if (keep)
		send_draft(ctx, draft, 0, mark_size(draft));
	fence();
	ONCE(draft->taken) = 0;
	return keep;
}

SEC("?perf_event") int filter_overflow(void *ctx)
{
	return mark_overflow(ctx, true);
}

SEC("?perf_event") int mark_every_overflow(void *ctx)
{
	return mark_overflow(ctx, false);
}

/* A record ends with its last dynamic field's data. */
VERIFIED_ONCE int record_size(__u64 record, struct gp_mark_layout *layout)
{
	__u32 size;

	if (!layout)
		return 0;
	size = layout->size;
	for (__u64 i = 0; i < GP_MARK_LOCATORS && i < layout->n_locators; i++) {
		__u32 offset = layout->locators[i] & ~GP_MARK_RELATIVE, locator = 0, end;

		bpf_probe_read_kernel(&locator, sizeof(locator), (void *)record + offset);
		end = (locator & 0xffff) + (locator >> 16);
		if (layout->locators[i] & GP_MARK_RELATIVE)
			end += offset + sizeof(locator);
		if (end > size)
			size = end;
	}
	return size;
}

/* It runs for every thread of the machine, and must return 1: see on_tracepoint(). */
SEC("?tracepoint") int mark_tracepoint(void *record)
{
	__u32 slot = bpf_get_attach_cookie(record);
	struct gp_mark_layout *layout = element(mark_layouts, slot);
	struct draft *draft;
	__u64 address, head, size;

	if (!layout || !is_measured((__u64)current))
		return 1;
	draft = take_draft();
	if (!draft)
		return 1;
	if (!slot) {
		draw_mark(draft);
		send_draft(record, draft, 0, mark_size(draft));
	} else if (draw_mark(draft)) {
		/* The verifier takes a context for a number only once it has been through memory.
		 */
		bpf_probe_read_kernel(&address, sizeof(address), &record);
		size = (__u32)record_size(address, layout);
		head = mark_size(draft);
		/* Older verifiers must see the very register that is used being compared. */
		asm volatile("" : "+r"(size));
		if (size > GP_MARK_PAYLOAD)
			size = GP_MARK_PAYLOAD;
		bpf_probe_read_kernel((void *)draft + head, size, (void *)address);
		draft->mark.payload_size = size;
		send_draft(record, draft, slot, head + size);
	}
	fence();
	ONCE(draft->taken) = 0;
	return 1;
}
