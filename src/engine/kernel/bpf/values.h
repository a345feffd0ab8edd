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
	if (!all || !out || which > GP_COROUTINE_OPERAND)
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
INLINE bool is_kernel_pointer(const struct hit *hit, __u64 address)
{
	return hit->trap >= TRAP_TRACEPOINT && !hit->in_system_call && (__s64)address < 0;
}

/* Not under run_step(), which is as deep in calls as the kernel allows. */
VERIFIED_ONCE int run_float_step(struct gp_step *step, struct gp_captured *into)
{
	uint64_t word = 0;

	if (!step || !into)
		return 0;
	if (!gp_float_calculate(step->reg, into->evaluation.stack[1], into->evaluation.stack[0],
				step->size, &word))
		into->evaluation.failed = true;
	gp_step_run(&(struct gp_step){ .op = GP_STEP_FLOAT }, &into->evaluation, word);
	return 0;
}

/* What the running task gives to a step. */
INLINE __u64 word_of_task(unsigned op)
{
	struct task_struct *task = current;

	if (op == GP_STEP_THREAD_POINTER)
		return thread_pointer_of(task);
	return op == GP_STEP_PROGRAM_CODE ? BPF_CORE_READ(task, mm, start_code) : (__u64)task;
}

VERIFIED_ONCE int run_step(struct hit *hit, struct gp_step *step, struct gp_captured *into)
{
	__u64 word = 0, address, size;

	if (!hit || !step || !into)
		return 0;
	if (step->op >= GP_STEP_KEEP) {
		gp_step_keep(step, &into->evaluation, into);
		return 0;
	}
	address = into->evaluation.stack[0] + step->number;
	size = ((step->size - 1) & 7) + 1;
	if (step->op == GP_STEP_REGISTER)
		bpf_probe_read_kernel(&word, sizeof(word), (__u64 *)hit->ctx + step->reg);
	else if (step->op == GP_STEP_RESULT)
		word = hit->result;
	else if (step->op == GP_STEP_RECORD)
		word = hit->ctx;
	else if (step->op >= GP_STEP_THREAD_POINTER && step->op <= GP_STEP_TASK)
		word = word_of_task(step->op);
	else if (step->op == GP_STEP_LOAD &&
		 (step->reg || is_kernel_pointer(hit, address)
			  ? bpf_probe_read_kernel(&word, size, (void *)address)
			  : bpf_probe_read_user(&word, size, (void *)address)))
		into->evaluation.failed = true;
	gp_step_run(step, &into->evaluation, word);
	return 0;
}

/* `which` is 1 + the place of the program's first step. */
VERIFIED_ONCE int run_program(struct hit *hit, __u32 which, struct gp_captured *into)
{
	for (__u32 i = 0; shape.computes && i < GP_MAX_STEPS; i++) {
		struct gp_step *step = element(value_steps, which - 1 + i);

		if (!step || step->op == GP_STEP_END)
			break;
		if (step->op == GP_STEP_FLOAT)
			run_float_step(step, into);
		else
			run_step(hit, step, into);
	}
	return 0;
}

VERIFIED_ONCE int read_string(struct gp_string *out, int in_kernel)
{
	__u64 length;
	void *address;

	if (!out)
		return 0;
	address = (void *)out->address;
	length = out->limit;
	out->text[0] = out->unreadable = 0;
	if (length > GP_STRING_BYTES + 1)
		length = GP_STRING_BYTES + 1;
	asm volatile("" : "+r"(length));
	if (!length || length > GP_STRING_BYTES + 1)
		return 0;
	if ((in_kernel ? bpf_probe_read_kernel_str(out->text, length + 1, address)
		       : bpf_probe_read_user_str(out->text, length + 1, address)) >= 0)
		return 0;
	/* Those look at one byte more, which text with a length may not have. */
	out->unreadable = bpf_probe_read_user(out->text, length, address) != 0;
	out->text[length] = '\0';
	return 0;
}

VERIFIED_ONCE int hash_string(struct gp_string *string, __u64 *out)
{
	if (string && out)
		*out = gp_text_hash(string->text);
	return 0;
}

/* False where the value is not available at this site. */
VERIFIED_ONCE int capture(struct hit *hit, struct gp_capture *what, struct gp_captured *into,
			  __u64 slot, int at_close)
{
	struct gp_string *string;
	__u64 *value, index;
	bool in_record;

	fence();
	if (!hit || !what || !into || slot >= GP_MAX_CAPTURES)
		return false;
	value = &into->slots[slot];
	if (what->at_close != at_close || what->source == GP_CAPTURE_PROGRAM)
		;
	else if (what->source == GP_CAPTURE_RETURN)
		*value = hit->result;
	else if (what->source == GP_CAPTURE_FIELD)
		*value = gp_extend(read_kernel_word(hit->ctx + what->field_offset), what->size,
				   what->is_signed);
	else if (!read_operand(hit->ctx, hit->operands, what->argument, value))
		return false;

	index = what->string_slot;
	fence();
	if (!shape.strings || what->string == GP_STRING_NONE || index >= GP_MAX_STRINGS)
		return true;
	string = &into->strings[index];
	in_record = what->string != GP_STRING_POINTER;
	if (what->at_close != at_close) {
		/* A probe cannot take a page fault: by now the function has brought the page in. */
		if (!at_close || in_record || !string->unreadable)
			return true;
	} else if (what->source != GP_CAPTURE_PROGRAM) {
		string->limit = ~0ull;
		string->address = *value;
		if (in_record)
			string->address =
				hit->ctx + (what->string == GP_STRING_ARRAY ? what->field_offset
									    : (__u16)*value);
	} else if (HAS(into->unreadable, slot)) {
		string->unreadable = false; /* it has no address to try again */
		return true;
	}
	read_string(string, in_record || is_kernel_pointer(hit, string->address));
	into->unreadable = (into->unreadable & ~(1ull << slot)) | (__u64)string->unreadable << slot;
	if (what->is_hashed)
		hash_string(string, value);
	return true;
}

VERIFIED_ONCE int compare(struct gp_predicate *predicate, __u64 index, struct gp_captured *values)
{
	struct gp_comparison *comparison;

	fence();
	if (!predicate || !values || index >= GP_MAX_COMPARISONS)
		return GP_FAIL;
	comparison = &predicate->comparisons[index];
	return gp_compare(comparison, values->slots, values->unreadable);
}

/* Returns 0, or why the span is not to be kept. */
INLINE int test(struct gp_predicate *predicate, struct gp_captured *values)
{
	__u32 next = predicate->count ? 0 : GP_PASS;

	for (int step = 0; step < GP_MAX_COMPARISONS && next < GP_MAX_COMPARISONS; step++)
		next = compare(predicate, next, values);
	return next == GP_PASS ? 0 : next == GP_UNDECIDED ? GP_SPAN_MISSED : GP_SPAN_REJECTED;
}

INLINE __u32 program_of(struct hit *hit, struct gp_rules *these, int at_close)
{
	struct gp_operands *site = at_close ? NULL : element(operands, hit->operands);

	return these->programs[at_close] ?: site && !hit->follows_return ? site->program : 0;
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
	if (!at_close)
		values->unreadable = these->computed[0] | these->computed[1];
	if (shape.computes && these->computed[at_close])
		run_program(hit, program_of(hit, these, at_close), values);
	for (__u64 slot = 0; slot < GP_MAX_CAPTURES && slot < these->n_captures; slot++)
		if (!capture(hit, &these->captures[slot], values, slot, at_close))
			return GP_SPAN_MISSED;
	return test(at_close ? &these->at_close : &these->at_open, values);
}

/* User space looks a row's string up by its hash. */
INLINE void keep_text(__u64 hash, const struct gp_string *string)
{
	if (!bpf_map_lookup_elem(&texts, &hash))
		bpf_map_update_elem(&texts, &hash, string, BPF_NOEXIST);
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
		if (slot >= GP_MAX_CAPTURES)
			continue;
		if (HAS(values->unreadable, slot)) {
			row->unreadable |= 1 << i;
			continue;
		}
		row->values[i] = gp_extend(values->slots[slot], these->captures[slot].size,
					   these->captures[slot].is_signed);
		if (shape.strings && these->captures[slot].string)
			keep_text(row->values[i],
				  &values->strings[these->captures[slot].string_slot & 1]);
	}
	return 0;
}
