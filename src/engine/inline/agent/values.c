/* The values that a span keeps, and the options that take it or turn it down. */
#include "thread.h"

static uint64_t register_value(unsigned number, const struct hit *hit)
{
	if (number == GP_REGISTER_SITE)
		return hit_site(hit);
	return number < REGISTERS ? hit->registers[number] : 0;
}

static __attribute__((noinline)) bool read_memory(const struct gp_operand *operand,
						  const struct hit *hit, unsigned size,
						  unsigned long long *value)
{
	uint64_t address = *value + register_value(operand->index, hit) * operand->scale;

	*value = 0;
	if (operand->reg != STACK_POINTER || operand->scale || operand->offset < -RED_ZONE_BYTES)
		return read_safely(value, address, size) == size;
	memcpy(value, as_pointer(address), size);
	return true;
}

static bool read_operand(const struct gp_operand *operand, const struct hit *hit,
			 unsigned long long *value)
{
	unsigned size = operand->size && operand->size < 8 ? operand->size : 8;

	*value = operand->offset;
	if (operand->kind == GP_OPERAND_NONE || operand->kind == GP_OPERAND_CONSTANT)
		return operand->kind == GP_OPERAND_CONSTANT;
	*value += register_value(operand->reg, hit);
	if (UNLIKELY(operand->kind == GP_OPERAND_MEMORY) && !read_memory(operand, hit, size, value))
		return false;
	*value = gp_extend(*value, size, operand->is_signed);
	return true;
}

uint64_t operand_value(const struct gp_operand *operand, const struct hit *hit)
{
	unsigned long long value;

	return read_operand(operand, hit, &value) ? value : 0;
}

static bool read_argument(const struct gp_action *action, unsigned argument, const struct hit *hit,
			  unsigned long long *value)
{
	const struct gp_operands *operands;

	if (!action || !action->operands) {
		*value = hit_argument(hit, argument);
		return true;
	}
	operands = in_control(action->operands);
	return read_operand(&operands->at[argument], hit, value);
}

static __attribute__((noinline)) void read_strings(const struct gp_rules *rules,
						   struct gp_captured *captured, bool closing)
{
	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		const struct gp_capture *capture = &rules->captures[slot];
		struct gp_string *string = &captured->strings[capture->string_slot];
		long length;

		if (!capture->string || capture->at_close != closing)
			continue;
		length = read_safely(string->text, captured->slots[slot], GP_STRING_BYTES + 1);
		string->text[length < 0 ? 0 : length] = '\0';
		string->unreadable = length <= 0;
	}
}

enum gp_outcome judge_opening(struct span *span, const struct gp_action *action,
			      const struct hit *hit)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct gp_shared_gate *shared = &arena->gates[span->gate->index];
	unsigned long long *slots = span->captured->slots;

	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		if (rules->captures[slot].source == GP_CAPTURE_RETURN)
			slots[slot] = hit_result(hit);
		else if (!read_argument(action, rules->captures[slot].argument, hit, &slots[slot]))
			return GP_SPAN_MISSED;
	}
	if (!gp_predicate_holds(&rules->at_open, slots) ||
	    !gp_select_opening(&rules->selection, &shared->selected))
		return GP_SPAN_REJECTED;
	if (rules->n_strings)
		read_strings(rules, span->captured, false);
	return GP_SPAN_OPEN;
}

bool judge_closing(struct span *span, const struct hit *hit, uint64_t duration_ns)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	unsigned long long *slots = span->captured->slots;

	for (unsigned slot = 0; slot < rules->n_captures; slot++)
		if (rules->captures[slot].at_close)
			slots[slot] = hit_result(hit);
	if (!gp_predicate_holds(&rules->at_close, slots) ||
	    !gp_select_closing(&rules->selection, &arena->gates[span->gate->index].selected,
			       duration_ns))
		return false;
	if (UNLIKELY(rules->n_strings))
		read_strings(rules, span->captured, true);
	return true;
}
