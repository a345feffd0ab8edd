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
	struct gp_operands *all = element(operands, table);
	struct gp_operand *operand;
	__u64 value;

	fence();
	if (!all || !out || which > GP_FRAME_OPERAND)
		return false;
	operand = &all->at[which];
	value = operand->offset;
	if (operand->kind != GP_OPERAND_CONSTANT)
		value += read_kernel_word(regs + operand->reg * sizeof(value));
	if (operand->kind == GP_OPERAND_MEMORY) {
		__u64 size = operand->size;
		__u64 address = value + read_kernel_word(regs + operand->index * sizeof(value)) *
						operand->scale;

		value = 0;
		fence();
		if (size > sizeof(value) || bpf_probe_read_user(&value, size, (void *)address))
			return false;
	}
	*out = gp_extend(value, operand->size, operand->is_signed);
	return operand->kind != GP_OPERAND_NONE;
}

/* Linux 6.1 takes a map's key from the stack, but not through an argument. */
INLINE struct gp_captured *kept_by(const struct span_key *key)
{
	return bpf_map_lookup_elem(&kept, &(struct span_key){ key->owner, key->gate });
}

/* A program's own pointer is never followed into the kernel. */
INLINE void read_string(struct gp_string *out, __u64 address, bool in_kernel)
{
	const __u32 room = GP_STRING_BYTES + 2; /* for the byte that tells of a cut, and a NUL */

	out->unreadable = (in_kernel && (__s64)address < 0
				   ? bpf_probe_read_kernel_str(out->text, room, (void *)address)
				   : bpf_probe_read_user_str(out->text, room, (void *)address)) < 0;
}

/* False where the value is not available at this site. */
VERIFIED_ONCE int capture(struct hit *hit, struct gp_capture *what, struct gp_captured *into,
			  __u64 slot, int at_close)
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
	else if (what->source == GP_CAPTURE_RETURN)
		*value = hit->result;
	else if (what->source == GP_CAPTURE_FIELD)
		*value = gp_extend(read_kernel_word(hit->ctx + what->field_offset), what->size,
				   what->is_signed);
	else if (!read_operand(hit->ctx, hit->operands, what->argument, value))
		return false;

	in_kernel = hit->trap >= TRAP_TRACEPOINT && !hit->in_system_call;
	string = what->string_slot;
	fence();
	if (!shape.strings || what->string == GP_STRING_NONE || string >= GP_MAX_STRINGS)
		return true;
	if (what->at_close != at_close) {
		/* A probe cannot take a page fault: by now the function has brought the page in. */
		if (at_close && what->string == GP_STRING_POINTER &&
		    into->strings[string].unreadable)
			read_string(&into->strings[string], *value, in_kernel);
	} else if (what->string == GP_STRING_POINTER) {
		read_string(&into->strings[string], *value, in_kernel);
	} else {
		read_string(&into->strings[string],
			    hit->ctx + (what->string == GP_STRING_ARRAY ? what->field_offset
									: (__u16)*value),
			    true);
	}
	return true;
}

VERIFIED_ONCE int compare(struct gp_predicate *predicate, __u64 index, struct gp_captured *values)
{
	struct gp_comparison *comparison;

	fence();
	if (!predicate || !values || index >= GP_MAX_COMPARISONS)
		return GP_FAIL;
	comparison = &predicate->comparisons[index];
	return gp_compare(comparison, values->slots);
}

INLINE bool holds(struct gp_predicate *predicate, struct gp_captured *values)
{
	__u32 next = predicate->count ? 0 : GP_PASS;

	for (int step = 0; step < GP_MAX_COMPARISONS && next < GP_MAX_COMPARISONS; step++)
		next = compare(predicate, next, values);
	return next == GP_PASS;
}

/* Captures what the rules want at this end of a span. Returns 0, or why it is not to be kept. */
INLINE int apply_rules(struct hit *hit, __u32 which, struct span_key *key, int at_close)
{
	struct gp_rules *these = element(rules, which - 1);
	struct gp_captured *values;

	if (!these)
		return GP_SPAN_MISSED;
	values = find_or_add(&kept, &(struct span_key){ key->owner, key->gate });
	if (!values)
		return GP_SPAN_MISSED;
	for (__u64 slot = 0; slot < GP_MAX_CAPTURES && slot < these->n_captures; slot++)
		if (!capture(hit, &these->captures[slot], values, slot, at_close))
			return GP_SPAN_MISSED;
	return holds(at_close ? &these->at_close : &these->at_open, values) ? 0 : GP_SPAN_REJECTED;
}

VERIFIED_ONCE int key_by_values(struct row_key *row, __u32 which, struct span_key *key)
{
	struct gp_rules *these = element(rules, which - 1);
	struct gp_captured *values = key ? kept_by(key) : NULL;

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
