/* The values that a span keeps: arguments, results, tracepoint fields and strings. */
#pragma once

#include "maps.h"

INLINE __u64 read_kernel_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
}

INLINE __u64 read_user_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

/* Evaluates one of a table of operands against a struct pt_regs. False where it is unavailable. */
VERIFIED_ONCE int read_operand(__u64 regs, __u32 table, __u64 which, __u64 *out)
{
	struct operands *all = element(operands, table);
	struct operand *operand;
	__u64 value;

	fence();
	if (!all || !out || which > FRAME_OPERAND)
		return false;
	operand = &all->at[which];
	value = operand->offset;
	if (operand->kind != OPERAND_CONSTANT)
		value += read_kernel_word(regs + operand->reg);
	if (operand->kind == OPERAND_MEMORY) {
		__u64 size = operand->size;
		__u64 address = value + read_kernel_word(regs + operand->index) * operand->scale;

		value = 0;
		fence();
		if (size > sizeof(value) || bpf_probe_read_user(&value, size, (void *)address))
			return false;
	}
	*out = gp_extend(value, operand->size, operand->is_signed);
	return operand->kind != OPERAND_NONE;
}

/* Linux 6.1 takes a map's key from the stack, but not through an argument. */
INLINE struct kept *kept_by(const struct span_key *key)
{
	return bpf_map_lookup_elem(&kept, &(struct span_key){ key->owner, key->gate });
}

/* A program's own pointer is never followed into the kernel. */
INLINE void read_string(char *out, __u64 address, bool in_kernel)
{
	long size = in_kernel && (__s64)address < 0
			    ? bpf_probe_read_kernel_str(out, GP_STRING_BYTES, (void *)address)
			    : bpf_probe_read_user_str(out, GP_STRING_BYTES, (void *)address);

	if (size <= 1)
		out[1] = size < 0 ? UNREADABLE : 0;
}

/* False where the value is not available at this site. */
VERIFIED_ONCE int capture(struct hit *hit, struct capture *what, struct kept *into, __u64 slot,
			  int at_close)
{
	__u64 string;
	__u64 *value;
	bool in_kernel;

	fence();
	if (!hit || !what || !into || slot >= GP_MAX_CAPTURES)
		return false;
	value = &into->slots[slot];
	if (what->at_close != at_close)
		;
	else if (what->source == FROM_RETURN)
		*value = hit->result;
	else if (what->source == FROM_FIELD)
		*value = gp_extend(read_kernel_word(hit->ctx + what->field_offset), what->size,
				   what->is_signed);
	else if (!read_operand(hit->ctx, hit->operands, what->argument, value))
		return false;

	in_kernel = hit->trap >= TRAP_TRACEPOINT && !hit->in_system_call;
	string = what->string_slot;
	fence();
	if (!shape.strings || what->string == STRING_NONE || string >= GP_MAX_STRINGS)
		return true;
	if (what->at_close != at_close) {
		/* A probe cannot take a page fault: by now the function has brought the page in. */
		if (at_close && what->string == STRING_POINTER && !into->strings[string][0])
			read_string(into->strings[string], *value, in_kernel);
	} else if (what->string == STRING_POINTER) {
		read_string(into->strings[string], *value, in_kernel);
	} else {
		read_string(into->strings[string],
			    hit->ctx + (what->string == STRING_ARRAY ? what->field_offset
								     : (__u16)*value),
			    true);
	}
	return true;
}

VERIFIED_ONCE int compare(struct gp_predicate *predicate, __u64 index, struct kept *values)
{
	struct gp_comparison *comparison;

	fence();
	if (!predicate || !values || index >= GP_MAX_COMPARISONS)
		return GP_FAIL;
	comparison = &predicate->comparisons[index];
	return gp_compare(comparison, values->slots);
}

INLINE bool holds(struct gp_predicate *predicate, struct kept *values)
{
	__u32 next = predicate->count ? 0 : GP_PASS;

	for (int step = 0; step < GP_MAX_COMPARISONS && next < GP_MAX_COMPARISONS; step++)
		next = compare(predicate, next, values);
	return next == GP_PASS;
}

/* Captures what the rules want at this end of a span. Returns 0, or why it is not to be kept. */
INLINE int apply_rules(struct hit *hit, __u32 which, struct span_key *key, int at_close)
{
	struct rules *these = element(rules, which - 1);
	struct kept *values;

	if (!these)
		return OUTCOME_MISSED;
	values = find_or_add(&kept, &(struct span_key){ key->owner, key->gate });
	if (!values)
		return OUTCOME_MISSED;
	for (__u64 slot = 0; slot < GP_MAX_CAPTURES && slot < these->n_captures; slot++)
		if (!capture(hit, &these->captures[slot], values, slot, at_close))
			return OUTCOME_MISSED;
	return holds(at_close ? &these->at_close : &these->at_open, values) ? 0 : OUTCOME_REJECTED;
}

VERIFIED_ONCE int key_by_values(struct row_key *row, __u32 which, struct span_key *key)
{
	struct rules *these = element(rules, which - 1);
	struct kept *values = key ? kept_by(key) : NULL;

	if (!row || !these || !values)
		return 0;
	for (int i = 0; i < 2; i++) {
		__u64 slot = these->by_slots[i];

		fence();
		if (slot < GP_MAX_CAPTURES)
			row->values[i] = gp_extend(values->slots[slot], these->captures[slot].size,
						   these->captures[slot].is_signed);
	}
	return 0;
}
