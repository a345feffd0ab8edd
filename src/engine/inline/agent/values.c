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

static bool load(uint64_t address, unsigned size, const struct hit *hit, uint64_t *word)
{
	/* The page of the stack pointer is sure to be mapped. Any other takes a system call. */
	if (address / PAGE != hit_sp(hit) / PAGE || (address + size - 1) / PAGE != address / PAGE)
		return address >= PAGE && read_safely(word, address, size) == size;
	memcpy(word, as_pointer(address), size);
	return true;
}

static __attribute__((noinline)) void run_program(uint32_t offset, const struct hit *hit,
						  struct gp_captured *into)
{
	const struct gp_value_program *program = in_control(offset);
	struct gp_evaluation *evaluation = &into->evaluation;

	for (unsigned i = 0; offset && i < program->count; i++) {
		const struct gp_step *step = &program->steps[i];
		unsigned float_register = step->reg - GP_FIRST_FLOAT_REGISTER;
		uint64_t word = 0;

		if (step->op == GP_STEP_REGISTER)
			word = float_register < GP_FLOAT_REGISTERS
				       ? live_float_register(float_register)
				       : register_value(step->reg, hit);
		else if (step->op == GP_STEP_RESULT)
			word = hit_result(hit);
		else if (step->op == GP_STEP_LOAD && !evaluation->failed)
			evaluation->failed =
				!load(evaluation->stack[0] + step->number, step->size, hit, &word);
		if (step->op >= GP_STEP_KEEP)
			gp_step_keep(step, into);
		else
			gp_step_run(step, evaluation, word);
	}
}

static void read_string(struct gp_string *string)
{
	long wanted = string->limit > GP_STRING_BYTES ? GP_STRING_BYTES + 1 : (long)string->limit;
	long got = wanted ? read_safely(string->text, string->address, wanted) : 0;
	long length = 0;

	while (length < got && string->text[length])
		length++;
	string->text[length] = '\0';
	string->unreadable = length >= got && got < wanted;
}

/* Those that are `hashed` are read before --if, and the others only for a span that is taken. */
static __attribute__((noinline)) void
read_strings(const struct gp_rules *rules, struct gp_captured *captured, bool closing, bool hashed)
{
	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		const struct gp_capture *capture = &rules->captures[slot];
		struct gp_string *string = &captured->strings[capture->string_slot];

		if (!capture->string || capture->at_close != closing ||
		    capture->is_hashed != hashed || captured->unreadable >> slot & 1)
			continue;
		if (capture->source != GP_CAPTURE_PROGRAM) {
			string->address = captured->slots[slot];
			string->limit = UINT64_MAX;
		}
		read_string(string);
		captured->unreadable |= (uint64_t)string->unreadable << slot;
		if (hashed)
			captured->slots[slot] = gp_text_hash(string->text);
	}
}

/* GP_SPAN_OPEN for a span that passes --if at this end; else why it is not taken. */
static enum gp_outcome test(const struct gp_rules *rules, struct gp_captured *captured,
			    bool closing)
{
	unsigned answer;

	if (UNLIKELY(rules->n_strings))
		read_strings(rules, captured, closing, true);
	answer = gp_predicate_decide(closing ? &rules->at_close : &rules->at_open, captured->slots,
				     captured->unreadable);
	if (answer == GP_UNDECIDED)
		return GP_SPAN_MISSED;
	return answer == GP_PASS ? GP_SPAN_OPEN : GP_SPAN_REJECTED;
}

static uint32_t opening_program(const struct gp_rules *rules, const struct gp_action *action)
{
	const struct gp_operands *operands =
		action && action->operands ? in_control(action->operands) : NULL;

	return operands && operands->program ? operands->program : rules->programs[0];
}

enum gp_outcome judge_opening(struct span *span, const struct gp_action *action,
			      const struct hit *hit)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct gp_shared_gate *shared = &arena->gates[span->gate->index];
	unsigned long long *slots = span->captured->slots;
	enum gp_outcome outcome;

	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		const struct gp_capture *capture = &rules->captures[slot];

		if (capture->source == GP_CAPTURE_RETURN)
			slots[slot] = hit_result(hit);
		else if (capture->source == GP_CAPTURE_ARGUMENT &&
			 !read_argument(action, capture->argument, hit, &slots[slot]))
			return GP_SPAN_MISSED;
	}
	span->captured->unreadable = rules->computed[0] | rules->computed[1];
	if (rules->computed[0])
		run_program(opening_program(rules, action), hit, span->captured);
	outcome = test(rules, span->captured, false);
	if (outcome != GP_SPAN_OPEN)
		return outcome;
	if (!gp_select_opening(&rules->selection, &shared->selected))
		return GP_SPAN_REJECTED;
	if (rules->n_strings)
		read_strings(rules, span->captured, false, false);
	return GP_SPAN_OPEN;
}

enum gp_outcome judge_closing(struct span *span, const struct hit *hit, uint64_t duration_ns)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	enum gp_outcome outcome;

	for (unsigned slot = 0; slot < rules->n_captures; slot++)
		if (rules->captures[slot].at_close)
			span->captured->slots[slot] = hit_result(hit);
	if (rules->computed[1])
		run_program(rules->programs[1], hit, span->captured);
	outcome = test(rules, span->captured, true);
	if (outcome != GP_SPAN_OPEN)
		return outcome;
	if (!gp_select_closing(&rules->selection, &arena->gates[span->gate->index].selected,
			       duration_ns))
		return GP_SPAN_REJECTED;
	if (UNLIKELY(rules->n_strings))
		read_strings(rules, span->captured, true, false);
	return GP_SPAN_CLOSED;
}
