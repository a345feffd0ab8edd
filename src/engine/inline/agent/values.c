/* The values that a span keeps, and the options that take it or turn it down. */
#include "patched_code.h"
#include "readable.h"
#include "thread.h"

#include <asm/prctl.h>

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

/* The step cuts `word` down to its size. */
HOT bool load(struct task *task, uint64_t address, unsigned size, const struct hit *hit,
	      uint64_t *word)
{
	bool on_stack = address / GP_PAGE_BYTES ==
			hit_sp(hit) / GP_PAGE_BYTES; /* that page is sure to be mapped */

	if (LIKELY(address % GP_PAGE_BYTES <= GP_PAGE_BYTES - sizeof(*word))) {
		if (on_stack)
			__builtin_memcpy(word, as_pointer(address), sizeof(*word));
		if (on_stack || LIKELY(read_directly(task, word, address, 1)))
			return true;
	} else if (on_stack && address % GP_PAGE_BYTES + size <= GP_PAGE_BYTES) {
		memcpy(word, as_pointer(address), size);
		return true;
	}
	return address >= GP_PAGE_BYTES && read_and_learn(task, word, address, size) == size;
}

/* 0 where it is not known. */
static __attribute__((noinline)) uint64_t thread_pointer(void)
{
	uint64_t pointer = 0;

	if (LOAD(tid_offset))
		return control_block();
	SYSCALL(arch_prctl, ARCH_GET_FS, (long)&pointer);
	return pointer;
}

/* Of all objects, only a program has the loader's entry for debuggers. */
static __attribute__((noinline)) uint64_t program_code(void)
{
	EACH_MODULE(module)
	if (first_set(module) && first_set(module)->facts.debug_entry)
		return module->bias + first_set(module)->text_start;
	return 0;
}

static __attribute__((noinline)) bool calculate(const struct gp_step *step, uint64_t left,
						uint64_t right, uint64_t *word)
{
	return gp_float_calculate(step->reg, left, right, step->size, word);
}

static __attribute__((noinline)) void run_program(struct task *task, uint32_t offset,
						  const struct hit *hit, struct gp_captured *into)
{
	const struct gp_value_program *program = in_control(offset);
	struct gp_evaluation evaluation = { 0 };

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
		else if (step->op == GP_STEP_LOAD && !evaluation.failed)
			evaluation.failed = !load(task, evaluation.stack[0] + step->number,
						  step->size, hit, &word);
		else if (UNLIKELY(step->op == GP_STEP_THREAD_POINTER))
			word = thread_pointer();
		else if (UNLIKELY(step->op == GP_STEP_PROGRAM_CODE))
			word = program_code();
		else if (UNLIKELY(step->op == GP_STEP_FLOAT))
			evaluation.failed |=
				!calculate(step, evaluation.stack[1], evaluation.stack[0], &word);
		if (step->op >= GP_STEP_KEEP)
			gp_step_keep(step, &evaluation, into);
		else
			gp_step_run(step, &evaluation, word);
	}
}

/* The length of the text, or `most` if it has no NUL before that. Whole words are looked at. */
HOT size_t text_length(const char *text, size_t most)
{
	for (size_t length = 0; length < most; length += sizeof(uint64_t)) {
		uint64_t zeroes = gp_zero_bytes(gp_text_word(text + length));

		if (zeroes) {
			length += __builtin_ctzll(zeroes) / 8;
			return length < most ? length : most;
		}
	}
	return most;
}

HOT void read_string(struct task *task, struct gp_string *string)
{
	size_t wanted = string->limit > GP_STRING_BYTES ? GP_STRING_BYTES + 1 : string->limit;
	size_t words = (wanted + 7) / 8,
	       room = (GP_PAGE_BYTES - string->address % GP_PAGE_BYTES) / 8;
	size_t got = 0, length = 0;

	words = words < room ? words : room;
	if (LIKELY(words && read_directly(task, string->text, string->address, words))) {
		got = 8 * words < wanted ? 8 * words : wanted;
		length = text_length(string->text, got);
	}
	if (UNLIKELY(length == got && got < wanted)) {
		long copied = string->address < GP_PAGE_BYTES
				      ? 0
				      : read_and_learn(task, string->text, string->address, wanted);

		got = copied > 0 ? copied : 0;
		length = text_length(string->text, got);
	}
	/* A store of one byte would hold up the load of its word, when the text is hashed. */
	if (length == got)
		string->text[length] = '\0';
	string->unreadable = length == got && got < wanted;
}

/* Those that are hashed are read before --if, and the others only for a span that is taken. */
static __attribute__((noinline)) void read_strings(struct task *task, const struct gp_rules *rules,
						   struct gp_captured *captured, uint32_t slots)
{
	for (; slots; slots &= slots - 1) {
		unsigned slot = __builtin_ctz(slots);
		const struct gp_capture *capture = &rules->captures[slot];
		struct gp_string *string = &captured->strings[capture->string_slot];

		if (captured->unreadable >> slot & 1)
			continue;
		if (capture->source != GP_CAPTURE_PROGRAM) {
			string->address = captured->slots[slot];
			string->limit = UINT64_MAX;
		}
		read_string(task, string);
		captured->unreadable |= (uint64_t)string->unreadable << slot;
		if (capture->is_hashed)
			captured->slots[slot] = gp_text_hash(string->text);
	}
}

/* GP_SPAN_OPEN for a span that passes --if at this end; else why it is not taken. */
HOT enum gp_outcome test(struct task *task, const struct span *span, bool closing)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct gp_captured *captured = span->captured;
	unsigned answer;

	if (span->gate->hashed_strings[closing])
		read_strings(task, rules, captured, span->gate->hashed_strings[closing]);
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

enum gp_outcome judge_opening(const struct thread *thread, struct span *span,
			      const struct gp_action *action, const struct hit *hit)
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
		run_program(thread->task, opening_program(rules, action), hit, span->captured);
	outcome = test(thread->task, span, false);
	if (outcome != GP_SPAN_OPEN)
		return outcome;
	if (!gp_select_opening(&rules->selection, &shared->selected))
		return GP_SPAN_REJECTED;
	if (span->gate->shown_strings[0])
		read_strings(thread->task, rules, span->captured, span->gate->shown_strings[0]);
	return GP_SPAN_OPEN;
}

enum gp_outcome judge_closing(const struct thread *thread, struct span *span, const struct hit *hit,
			      uint64_t duration_ns)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	enum gp_outcome outcome;

	for (unsigned slot = 0; slot < rules->n_captures; slot++)
		if (rules->captures[slot].at_close)
			span->captured->slots[slot] = hit_result(hit);
	if (rules->computed[1])
		run_program(thread->task, rules->programs[1], hit, span->captured);
	outcome = test(thread->task, span, true);
	if (outcome != GP_SPAN_OPEN)
		return outcome;
	if (!gp_select_closing(&rules->selection, &arena->gates[span->gate->index].selected,
			       duration_ns))
		return GP_SPAN_REJECTED;
	if (UNLIKELY(span->gate->shown_strings[1]))
		read_strings(thread->task, rules, span->captured, span->gate->shown_strings[1]);
	return GP_SPAN_CLOSED;
}
