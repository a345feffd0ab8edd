/* The measuring of one span: its gate's options, its counts, and where they go. */
#pragma once

#include "cells.h"
#include "counters.h"
#include "values.h"

/*
 * Pauses a span, or resumes it. While it runs it holds the reading at its start, and while it is
 * paused the sum so far. Taking either from the present reading gives the other.
 */
HOT int flip(struct span *span, struct vector *now)
{
	if (!span || !now)
		return 0;
	for (__u64 i = 0; i < shape.width; i++) {
		span->vectors[i].raw = now->vectors[i].raw - span->vectors[i].raw;
		span->vectors[i].cost = now->vectors[i].cost - span->vectors[i].cost;
	}
	span->paused ^= 1;
	return 0;
}

/* Moves a reading by the instructions that lie between a site and the point that it stands for. */
INLINE void shift(struct span *span, __s64 instructions)
{
	__u64 counted;

	if (!shape.instructions)
		return;
	counted = board.instructions[is_second_kind(bpf_get_smp_processor_id())];
	EACH_COLUMN(column)
		if (HAS(shape.instructions, column))
			AT(span, 0, column).cost -= instructions & -(counted >> column & 1);
}

/* The options that apply at the opening. Returns 0, or why the span is not taken. */
INLINE int admit(struct thread *thread, struct gate *gate, struct span_key *key)
{
	int outcome =
		shape.rules && gate->rules ? apply_rules(&thread->hit, gate->rules, key, false) : 0;

	if (outcome || !shape.selects)
		return outcome;
	return gp_select_opening(&gate->selection, &gate->selected) ? 0 : GP_SPAN_REJECTED;
}

INLINE void count_not_taken(struct gate *gate, int outcome)
{
	atomic_add(outcome == GP_SPAN_REJECTED ? &gate->rejected : &gate->missed, 1);
}

INLINE bool is_warm(struct thread *thread)
{
	return AT(VECTOR(thread, THREAD_NOW), 0, COLUMN_DURATION).raw - thread->last_hit_ns <
	       WARM_NS;
}

INLINE struct caller caller_of_hit(struct thread *thread)
{
	struct hit *hit = &thread->hit;

	if (hit->follows_return)
		return thread->returned_to;
	return (struct caller){ hit->inside ? hit->ip + 1 : hit->caller, hit->ip, hit->site };
}

/* A keyed span lasts as long as the program would say, so it holds all of the probes at its ends.
 */
INLINE void time_key_point(struct thread *thread, struct span *span, struct gate *gate)
{
	__u64 trap = thread->hit.trap;

	if (gate->opens_keys && thread->entered_ns)
		span->open_ns = thread->entered_ns;
	fence();
	pin(trap);
	span->trap_ns = trap < TRAPS ? board.costs[trap].after[COLUMN_DURATION] : 0;
}

HOT int begin_span(struct thread *thread, struct span *span, struct span_key *key,
		   struct vector *now)
{
	struct gate *gate = key ? element(gates, key->gate & ~SHARED_SPAN) : NULL;
	int outcome;

	if (!thread || !span || !gate || !now)
		return 0;
	span->state = SPAN_IGNORED;
	if (!thread->hit.may_open)
		return 0;
	if (shape.numbers)
		span->number = atomic_add(&gate->opened, 1) + 1;
	outcome = admit(thread, gate, key);
	if (outcome) {
		count_not_taken(gate, outcome);
		return 0;
	}
	for (__u64 i = 0; i < shape.width; i++)
		span->vectors[i] = now->vectors[i];
	shift(span, thread->hit.shift);
	span->open_ns = AT(now, 0, COLUMN_DURATION).raw;
	if (shape.keys)
		time_key_point(thread, span, gate);
	span->epoch = board.epoch;
	span->pid = thread->pid;
	span->tid = thread->tid;
	span->cpu = thread->hit.cpu;
	span->paused = span->sampled = false;
	if (shape.coroutines)
		span->suspended_ns = 0;
	if (shape.by_caller)
		span->caller = caller_of_hit(thread);
	if (!is_warm(thread))
		atomic_add(&gate->cold, 1);
	fence();
	span->state = SPAN_MEASURED;
	return 1;
}

INLINE __u64 span_message_size(void)
{
	return sizeof(struct span_message) + shape.columns * sizeof(__u64) +
	       (shape.rules ? sizeof(struct gp_captured) : 0);
}

VERIFIED_ONCE int deliver(struct span *span, struct span_key *key, int outcome, __u64 close_ns)
{
	struct gate *gate = key ? element(gates, key->gate & ~SHARED_SPAN) : NULL;
	struct span_message *message;

	if (!span || !gate)
		return 0;
	message = bpf_ringbuf_reserve(&messages, span_message_size(), 0);
	if (!message) {
		atomic_add(&gate->undelivered, 1);
		return 0;
	}
	*message =
		(struct span_message){ MESSAGE_SPAN,	   outcome,	  key->gate & ~SHARED_SPAN,
				       span->pid,	   span->tid,	  span->cpu,
				       span->number,	   span->open_ns, close_ns,
				       span->suspended_ns, span->trap_ns };
	EACH_COLUMN(column)
		message->counts[column] =
			(AT(span, 0, column).raw - AT(span, 0, column).cost) |
			-(__u64)is_partial((struct vector *)span->vectors, column);
	if (shape.rules)
		bpf_probe_read_kernel(&message->counts[shape.columns], sizeof(struct gp_captured),
				      kept_by(key));
	if (gate->closes_keys)
		message->close_ns = bpf_ktime_get_ns();
	bpf_ringbuf_submit(message, wakeup_if_filling());
	return 0;
}

/* The options that apply at the closing. */
INLINE int judge(struct thread *thread, struct gate *gate, struct span *span, struct span_key *key)
{
	__s64 net_ns = AT(span, 0, COLUMN_DURATION).raw - AT(span, 0, COLUMN_DURATION).cost;
	int outcome =
		shape.rules && gate->rules ? apply_rules(&thread->hit, gate->rules, key, true) : 0;

	if (outcome || !shape.selects)
		return outcome ?: GP_SPAN_CLOSED;
	return gp_select_closing(&gate->selection, &gate->selected, net_ns < 0 ? 0 : net_ns)
		       ? GP_SPAN_CLOSED
		       : GP_SPAN_REJECTED;
}

INLINE void account_span(struct thread *thread, struct gate *gate, struct span *span,
			 struct span_key *key, int kind)
{
	struct entry *entry = &thread->entry;

	entry->kind = kind;
	entry->cpu = thread->hit.cpu;
	entry->key.gate = key->gate & ~SHARED_SPAN;
	entry->columns = gate->columns;
	entry->contexts = gate->contexts;
	if (splits())
		key_by_place(entry, span->pid, span->tid, span->cpu);
	if (shape.by_caller) {
		entry->key.caller = span->caller.address;
		entry->key.pid = span->pid;
		entry->site = span->caller.site;
		entry->site_ip = span->caller.site_ip;
	}
	if (shape.by_value) {
		entry->key.values[0] = entry->key.values[1] = entry->key.unreadable = 0;
		key_by_values(&entry->key, gate->rules, key);
	}
	account(entry, (struct vector *)span->vectors);
}

/* Ends a span at `now`. */
VERIFIED_ONCE int finish_span(struct thread *thread, struct span *span, struct span_key *key,
			      struct vector *now, int outcome)
{
	struct gate *gate = key ? element(gates, key->gate & ~SHARED_SPAN) : NULL;
	struct amount *duration;
	__u8 state;

	if (!thread || !span || !gate || !now)
		return 0;
	state = span->state;
	span->state = SPAN_IDLE;
	if (state != SPAN_MEASURED)
		return 0;
	if (span->epoch != board.epoch) {
		if (shape.delivers && span->sampled)
			deliver(span, key, GP_SPAN_REJECTED, AT(now, 0, COLUMN_DURATION).raw);
		return 0;
	}
	if (!span->paused)
		flip(span, now);
	if (outcome == GP_SPAN_CLOSED) {
		shift(span, thread->hit.shift);
		outcome = judge(thread, gate, span, key);
	} else if (outcome == GP_SPAN_LOST) {
		atomic_add(&gate->lost, 1);
		for (__u64 i = 0; i < shape.width; i++)
			span->vectors[i] = (struct amount){ 0 };
	}
	/* A return probe hides a kernel function's caller until now. */
	if (shape.by_caller && thread->hit.trap == TRAP_KRETPROBE)
		span->caller.address = thread->hit.ip;
	if (outcome == GP_SPAN_REJECTED || outcome == GP_SPAN_MISSED)
		count_not_taken(gate, outcome);
	else
		account_span(thread, gate, span, key,
			     outcome == GP_SPAN_CLOSED ? CELL_SPAN : CELL_CUT);

	duration = &AT(span, 0, COLUMN_DURATION);
	if (shape.delivers &&
	    (span->sampled || (outcome == GP_SPAN_CLOSED &&
			       duration->raw - duration->cost >= gate->deliver_from_ns)))
		deliver(span, key, outcome, AT(now, 0, COLUMN_DURATION).raw);
	return 0;
}
