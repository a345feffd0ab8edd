#include "locate/summary.h"

#include "base/table.h"
#include "symbols/eh_frame.h"
#include "symbols/go.h"

enum {
	DEEPEST_CALL_GRAPH = 16
};

struct summary {
	struct gp_summary public;
	enum {
		UNJUDGED,
		JUDGING,
		HARMLESS,
		HARMFUL
	} verdict; /* of gp_function_is_harmless() */
};

bool gp_switches_stack(const struct gp_isa *isa, const struct gp_instruction *instruction)
{
	if (instruction->destination != isa->stack_pointer ||
	    !(instruction->writes & 1U << isa->stack_pointer))
		return false;
	switch (instruction->operation) {
	case GP_OP_LOAD:
	case GP_OP_ADD:
		return true;
	case GP_OP_MOVE:
		return instruction->source != isa->frame_pointer;
	case GP_OP_ADDRESS:
		return instruction->base != isa->frame_pointer &&
		       instruction->base != isa->stack_pointer;
	default:
		return false;
	}
}

static void add_exit(struct gp_summary *summary, const struct gp_instruction *instruction,
		     uint64_t target)
{
	struct gp_exit exit = { *instruction, target };

	g_array_append_val(summary->exits, exit);
}

static void add_jump(struct gp_summary *summary, const struct gp_function *function,
		     const struct gp_instruction *jump, uint64_t target)
{
	if (!gp_function_holds(function, target))
		add_exit(summary, jump, target);
	summary->loops_to_entry |= target == function->address;
}

/* Assembly can run on into the next function. A call at the very end does not come back. */
static void add_falling_off(struct gp_object *object, struct gp_summary *summary,
			    const struct gp_body *body)
{
	const struct gp_instruction *last = &body->instructions[body->count - 1];
	uint64_t next = gp_instruction_end(last);
	struct gp_instruction padding;

	while (last > body->instructions && last->operation == GP_OP_NOP)
		last--;
	if (last->flow != GP_FLOW_NEXT && last->flow != GP_FLOW_BRANCH)
		return;
	while (!gp_function_at(object, next) && gp_object_decode(object, next, &padding) &&
	       padding.operation == GP_OP_NOP)
		next += padding.length;
	if (gp_function_at(object, next) && gp_stack_is_as_entered(object, last->address) != GP_NO)
		add_exit(summary, last, next);
}

static void add_instruction(struct gp_object *object, struct gp_summary *summary,
			    const struct gp_body *body, const struct gp_instruction *at)
{
	summary->calls |= gp_instruction_is_call(at);
	summary->loads_stack_pointer |= gp_switches_stack(gp_object_isa(object), at);
	summary->opaque |= at->flow == GP_FLOW_CALL_INDIRECT || at->operation == GP_OP_SYSCALL ||
			   summary->loads_stack_pointer;
	if (at->flow == GP_FLOW_CALL)
		gp_addresses_add(summary->callees, at->target);
	else if (gp_instruction_jumps_directly(at))
		add_jump(summary, body->function, at, at->target);
	else if (at->flow == GP_FLOW_RETURN || gp_addresses_contain(body->tails, at->address))
		add_exit(summary, at, 0);
}

/* Past the function's end lie cases that are never taken; other functions' entries are no cases. */
static void add_cases(struct gp_object *object, struct gp_summary *summary,
		      const struct gp_body *body)
{
	GP_EACH(const uint64_t, target, body->cases) {
		const struct gp_function *other = gp_function_at(object, *target);

		if (other && other != body->function)
			gp_addresses_add(summary->outer_cases, *target);
		summary->loops_to_entry |= *target == body->function->address;
	}
}

static void summary_free(void *data)
{
	struct gp_summary *summary = data;

	g_array_unref(summary->exits);
	g_array_unref(summary->callees);
	g_array_unref(summary->outer_cases);
	g_free(summary);
}

static void init_summaries(struct gp_object *object, void *state)
{
	*(GHashTable **)state = g_hash_table_new_full(NULL, NULL, NULL, summary_free);
}

static void summarise(struct gp_object *object, struct gp_function *function,
		      struct gp_summary *summary)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);

	summary->exits = g_array_new(FALSE, FALSE, sizeof(struct gp_exit));
	summary->callees = gp_addresses_new();
	summary->outer_cases = gp_addresses_new();
	summary->whole = body->whole;
	summary->opaque = body->cases_unknown || body->tails->len;
	for (size_t i = 0; i < body->count; i++)
		add_instruction(object, summary, body, &body->instructions[i]);
	if (body->whole)
		add_falling_off(object, summary, body);
	add_cases(object, summary, body);
	gp_addresses_sort(summary->callees);
}

static struct summary *summary_of(struct gp_object *object, struct gp_function *function)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), init_summaries,
						   gp_table_clear };
	GHashTable *by_function = *(GHashTable **)gp_object_state(object, &type);
	struct summary *summary = g_hash_table_lookup(by_function, function);

	if (!summary) {
		summary = g_new0(struct summary, 1);
		summarise(object, function, &summary->public);
		g_hash_table_insert(by_function, function, summary);
	}
	return summary;
}

const struct gp_summary *gp_summary_of(struct gp_object *object, struct gp_function *function)
{
	return &summary_of(object, function)->public;
}

static bool touches_return_address(struct gp_object *object, const struct gp_instruction *at)
{
	const struct gp_isa *isa = gp_object_isa(object);
	int64_t offset;
	uint8_t reg;

	/* Saving the link register is no use of it; anything else that reads it is. */
	if (isa->link_register != GP_NO_REGISTER)
		return at->flow != GP_FLOW_RETURN && at->reads & 1U << isa->link_register;
	if (at->flow == GP_FLOW_NEXT && !at->has_memory && at->may_fault &&
	    at->destination != GP_NO_REGISTER)
		return gp_stack_is_as_entered(object, at->address) != GP_NO; /* a pop */
	if (!at->has_memory || (at->base != isa->stack_pointer && at->base != isa->frame_pointer) ||
	    at->displacement < 0)
		return false;
	if (!gp_object_cfa(object, at->address, &reg, &offset))
		return true;
	/* With a frame pointer, the caller's is at 0, and leads to its return address. */
	return reg == at->base && at->displacement < offset &&
	       at->displacement >= offset - (reg == isa->frame_pointer ? 16 : 8);
}

static bool reads_return_address(struct gp_object *object, struct gp_function *function)
{
	g_autoptr(GArray) code = g_array_new(FALSE, FALSE, sizeof(struct gp_instruction));

	gp_decode_function(object, function, code);
	GP_EACH(const struct gp_instruction, at, code)
		if (touches_return_address(object, at))
			return true;
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): DEEPEST_CALL_GRAPH bounds it */
static bool is_harmless(struct gp_object *object, struct gp_function *function, unsigned depth)
{
	const struct gp_summary *summary;
	struct summary *judged;
	bool harmless;

	if (!function || function->is_stub || depth > DEEPEST_CALL_GRAPH ||
	    gp_is_go_function(object, function))
		return false;
	judged = summary_of(object, function);
	summary = &judged->public;
	/* Recursion counts as harm: the kernel keeps only 64 return probes for a thread. */
	if (judged->verdict != UNJUDGED)
		return judged->verdict == HARMLESS;
	judged->verdict = JUDGING;
	harmless = summary->whole && !summary->opaque && !summary->outer_cases->len;
	GP_EACH(const uint64_t, callee, summary->callees)
		harmless =
			harmless && is_harmless(object, gp_function_at(object, *callee), depth + 1);
	GP_EACH(const struct gp_exit, exit, summary->exits)
		harmless = harmless &&
			   (!exit->target ||
			    is_harmless(object, gp_function_at(object, exit->target), depth + 1));
	harmless = harmless && !reads_return_address(object, function);
	judged->verdict = harmless ? HARMLESS : HARMFUL;
	return harmless;
}

bool gp_function_is_harmless(struct gp_object *object, struct gp_function *function)
{
	return is_harmless(object, function, 0);
}
