#include "unwind/rules.h"

#include <dwarf.h>

#define MAX_DEPTH 16 /* of an expression's stack */

bool gp_unwind_read(const struct gp_unwind_state *state, uint64_t address, uint64_t *value)
{
	uint64_t offset = address - state->stack_start;
	uint32_t narrow;

	if (state->stack_size < state->word_bytes || offset > state->stack_size - state->word_bytes)
		return false;
	if (state->word_bytes == sizeof(narrow)) {
		memcpy(&narrow, state->stack + offset, sizeof(narrow));
		*value = narrow;
	} else {
		memcpy(value, state->stack + offset, sizeof(*value));
	}
	return true;
}

static bool read_register(const struct gp_unwind_state *state, uint64_t number, uint64_t *value)
{
	if (number >= GP_UNWIND_REGISTERS || !(state->known >> number & 1))
		return false;
	*value = state->registers[number];
	return true;
}

static bool operand(const Dwarf_Op *op, const struct gp_unwind_state *state, uint64_t cfa,
		    uint64_t *value, bool *failed)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		*value = op->atom - DW_OP_lit0;
		return true;
	case DW_OP_const1u ... DW_OP_consts:
		*value = op->number;
		return true;
	case DW_OP_call_frame_cfa:
		*value = cfa;
		return true;
	case DW_OP_breg0 ... DW_OP_breg31:
		*failed = !read_register(state, op->atom - DW_OP_breg0, value);
		*value += op->number;
		return true;
	case DW_OP_bregx:
		*failed = !read_register(state, op->number, value);
		*value += op->number2;
		return true;
	default:
		return false;
	}
}

static bool combine(uint8_t atom, uint64_t *left, uint64_t right)
{
	int order = ((int64_t)*left > (int64_t)right) - ((int64_t)*left < (int64_t)right);

	switch (atom) {
	case DW_OP_plus:
		*left += right;
		return true;
	case DW_OP_minus:
		*left -= right;
		return true;
	case DW_OP_mul:
		*left *= right;
		return true;
	case DW_OP_and:
		*left &= right;
		return true;
	case DW_OP_or:
		*left |= right;
		return true;
	case DW_OP_shl:
		*left <<= right & 63;
		return true;
	case DW_OP_shr:
		*left >>= right & 63;
		return true;
	case DW_OP_ge:
		*left = order >= 0;
		return true;
	case DW_OP_lt:
		*left = order < 0;
		return true;
	default:
		return false;
	}
}

/* The straight-line expressions that PLTs, signal frames and realigned stacks are described by. */
static bool evaluate(const struct gp_unwind_rule *rule, const struct gp_unwind_state *state,
		     uint64_t cfa, uint64_t *result)
{
	uint64_t stack[MAX_DEPTH + 1] = { 0 };
	size_t depth = 0;
	bool failed = false;

	for (const Dwarf_Op *op = rule->ops; op < rule->ops + rule->n_ops && !failed; op++) {
		if (depth < MAX_DEPTH && operand(op, state, cfa, &stack[depth], &failed))
			depth++;
		else if (depth > 0 && op->atom == DW_OP_plus_uconst)
			stack[depth - 1] += op->number;
		else if (depth > 0 && op->atom == DW_OP_deref)
			failed = !gp_unwind_read(state, stack[depth - 1], &stack[depth - 1]);
		else if (depth > 0 && op->atom == DW_OP_drop)
			depth--;
		else if (depth > 1 && combine(op->atom, &stack[depth - 2], stack[depth - 1]))
			depth--;
		else
			failed = true;
	}
	if (failed || depth == 0)
		return false;
	*result = stack[depth - 1];
	return true;
}

static bool follow(const struct gp_unwind_rule *rule, const struct gp_unwind_state *state,
		   uint64_t cfa, uint64_t *value)
{
	switch (rule->kind) {
	case GP_RULE_AT_CFA:
		/* An epilogue's rules go on naming the slots that it has already popped. */
		if (cfa + (uint64_t)rule->offset < state->stack_start)
			return read_register(state, rule->target, value);
		return gp_unwind_read(state, cfa + (uint64_t)rule->offset, value);
	case GP_RULE_REGISTER:
		if (!read_register(state, rule->base, value))
			return false;
		*value += (uint64_t)rule->offset;
		return true;
	case GP_RULE_EXPRESSION:
		return evaluate(rule, state, cfa, value);
	default:
		return evaluate(rule, state, cfa, value) && gp_unwind_read(state, *value, value);
	}
}

bool gp_unwind_rules_apply(const struct gp_unwind_rules *rules, struct gp_unwind_state *state,
			   uint64_t *cfa)
{
	uint64_t values[GP_UNWIND_REGISTERS], known = state->known;

	if (!follow(&rules->cfa, state, 0, cfa))
		return false;
	for (size_t i = 0; i < rules->n_saved; i++) {
		uint64_t bit = UINT64_C(1) << rules->saved[i].target;

		values[i] = 0;
		known = follow(&rules->saved[i], state, *cfa, &values[i]) ? known | bit
									  : known & ~bit;
	}
	for (size_t i = 0; i < rules->n_saved; i++)
		state->registers[rules->saved[i].target] = values[i];
	state->known = known;
	return true;
}

static struct gp_unwind_rule in_register(uint64_t number, uint64_t offset)
{
	return (struct gp_unwind_rule){ .kind = GP_RULE_REGISTER,
					.base = (uint8_t)MIN(number, UINT8_MAX),
					.offset = (int64_t)offset };
}

static struct gp_unwind_rule by_expression(const Dwarf_Op *ops, size_t count, bool is_value)
{
	return (struct gp_unwind_rule){ .kind = is_value ? GP_RULE_EXPRESSION
							 : GP_RULE_AT_EXPRESSION,
					.ops = ops,
					.n_ops = (uint16_t)MIN(count, UINT16_MAX) };
}

/* libdw spells the simple rules out in `scratch`; real expressions last as long as the object. */
static bool digest(const Dwarf_Op *ops, size_t count, const Dwarf_Op *scratch,
		   struct gp_unwind_rule *rule)
{
	bool is_value = ops[count - 1].atom == DW_OP_stack_value;

	if (count == 1 && ops->atom == DW_OP_regx)
		*rule = in_register(ops->number, 0);
	else if (ops != scratch)
		*rule = by_expression(ops, count - is_value, is_value);
	else if (!is_value)
		*rule = (struct gp_unwind_rule){ .kind = GP_RULE_AT_CFA,
						 .offset = count > 1 ? (int64_t)ops[1].number : 0 };
	else
		return false; /* the stack pointer's own rule */
	return true;
}

static struct gp_unwind_rules *rules_of(Dwarf_Frame *frame, unsigned n_registers)
{
	struct gp_unwind_rule saved[GP_UNWIND_REGISTERS];
	struct gp_unwind_rules head = { .n_saved = 0 }, *rules;
	int return_register = dwarf_frame_info(frame, NULL, NULL, &head.is_signal);
	Dwarf_Op scratch[3], *ops;
	size_t count;

	if (return_register < 0 || return_register >= (int)n_registers ||
	    dwarf_frame_cfa(frame, &ops, &count) != 0 || count == 0)
		return NULL;
	head.return_register = (uint8_t)return_register;
	head.cfa = count == 1 && ops->atom == DW_OP_bregx ? in_register(ops->number, ops->number2)
							  : by_expression(ops, count, true);
	for (unsigned number = 0; number < n_registers; number++) {
		if (dwarf_frame_register(frame, (int)number, scratch, &ops, &count) != 0)
			return NULL;
		/* Only the return address is believed undefined: libdw says so of rbx by default.
		 */
		if (count == 0)
			head.outermost |= ops && number == head.return_register;
		else if (digest(ops, count, scratch, &saved[head.n_saved]))
			saved[head.n_saved++].target = (uint8_t)number;
	}
	rules = g_malloc(sizeof(head) + head.n_saved * sizeof(*saved));
	*rules = head;
	memcpy(rules->saved, saved, head.n_saved * sizeof(*saved));
	return rules;
}

struct gp_unwind_rules *gp_unwind_rules_at(struct gp_object *object, uint64_t address,
					   unsigned n_registers)
{
	g_autofree Dwarf_Frame *frame = gp_object_frame_at(object, address);

	return frame ? rules_of(frame, n_registers) : NULL;
}
