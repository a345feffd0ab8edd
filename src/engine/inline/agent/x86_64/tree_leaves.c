/*
 * Under --budget, a short function that makes no call and has many of a thread's calls loses its
 * probes. It is translated anew as a part of its callers: a direct call of it pushes no frame, and
 * its entry counts nothing. Other calls of it still push one, so its return looks whether there is
 * a frame to pop.
 */
#include "tree_pieces.h"

/* Translating everything again must be worth it, so leaves are looked for ever more rarely. */
#define FIRST_LOOK_CALLS 100000
#define LOOKS_APART 4
#define HOT_SHARE 32 /* of the calls that were followed */
#define LONGEST_LEAF_BYTES 1024

bool has_lost_probes(const struct soft_cache *cache, uint32_t function)
{
	const struct tree_budget *budget = &cache->forest.budget;

	for (unsigned i = 0; i < budget->n_unprobed; i++)
		if (budget->unprobed[i] == function)
			return true;
	return false;
}

/* Whether control can leave it only by a plain `ret`. A gate's patch is a jump to elsewhere. */
static bool is_leaf(struct soft_cache *cache, struct function_range function)
{
	struct code_range range = code_around(cache->task, &cache->memo, function.start);
	struct instruction *instruction = &cache->looked_at;
	uint64_t bytes = function.end - function.start;

	if (range.kind != CODE_FIXED || function.end > range.end || bytes > LONGEST_LEAF_BYTES)
		return false;
	for (uint64_t pc = function.start; pc < function.end; pc += instruction->length) {
		if (borders_at(pc).count || !decode(as_pointer(pc), function.end - pc, instruction))
			return false;
		if (instruction->flow >= FLOW_BRANCH && instruction->flow <= FLOW_JUMP
			    ? pc + instruction->length + instruction->operand - function.start >=
				      bytes
		    : instruction->flow == FLOW_RETURN ? instruction->operand
						       : instruction->flow != FLOW_ON)
			return false;
	}
	return bytes && (instruction->flow == FLOW_RETURN || instruction->flow == FLOW_JUMP);
}

/* All of the tree in turn, with no stack. */
static struct node *node_after(struct node *node)
{
	if (node->first_child)
		return node->first_child;
	while (node && !node->next_sibling)
		node = node->parent;
	return node ? node->next_sibling : NULL;
}

static bool is_call_of_function(const struct node *node)
{
	return node->kind <= GP_NODE_JUMP && !node_is_inlined(node) &&
	       node->id > GP_UNKNOWN_FUNCTION;
}

/* Without the children that are losing their probes now. */
static uint32_t pace_of(const struct soft_cache *cache, const struct node *node)
{
	uint64_t pace = node->cell->call.calls;

	for (const struct node *child = node->first_child; child; child = child->next_sibling)
		if (!is_call_of_function(child) || !has_lost_probes(cache, child->id))
			pace += gp_pace_of_child(child->kind, &child->cell->call);
	return pace > UINT32_MAX ? 0 : pace;
}

static void choose_leaves(void *argument)
{
	struct soft_cache *cache = argument;
	struct tree_budget *budget = &cache->forest.budget;
	struct node *ground = cache->forest.nodes.ground;
	unsigned before = budget->n_unprobed;

	for (struct node *node = ground; node; node = node_after(node))
		if (is_call_of_function(node) && node->is_untimed && !node->first_child &&
		    node->cell->call.calls >= budget->followed_calls / HOT_SHARE &&
		    budget->n_unprobed < COUNT(budget->unprobed) &&
		    !has_lost_probes(cache, node->id) &&
		    is_leaf(cache, function_numbered(node->id)))
			budget->unprobed[budget->n_unprobed++] = node->id;
	if (budget->n_unprobed == before)
		return;
	dispatch_afresh(cache);
	for (struct node *node = ground; node; node = node_after(node)) {
		struct gp_node_counts *counts = &node->cell->call;

		if (!is_call_of_function(node) || !has_lost_probes(cache, node->id) ||
		    counts->flags & GP_CALL_UNPROBED)
			continue;
		counts->flags |= GP_CALL_UNPROBED;
		counts->pace = pace_of(cache, node->parent);
	}
}

bool take_probes_from_leaves(struct soft_cache *cache)
{
	struct tree_budget *budget = &cache->forest.budget;
	unsigned before = budget->n_unprobed;

	/* --top promises every call of a span. */
	if (!budget->has_been_in_debt || control->logs_calls ||
	    budget->followed_calls < FIRST_LOOK_CALLS + LOOKS_APART * budget->looked_at_calls)
		return false;
	budget->looked_at_calls = budget->followed_calls;
	on_agent_stack(cache->task, choose_leaves, cache);
	return budget->n_unprobed != before;
}

void put_frameless_return(struct emitter *emitter, const struct step *step)
{
	struct soft_cache *cache = emitter->cache;
	int8_t owed[] = { emitter->owed[0], emitter->owed[1] };
	uint8_t *has_frame, *has_none, *after_jump;
	uint32_t distance;

	spill(emitter, step->pc, LOOKUP_REGISTERS);
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&cache->forest.stack.top);
	load(emitter, CX, IN_FRAME(sp), AX);
	PUT(emitter, "\x48\xf7\xd1"); /* not %rcx */
	put_operation(emitter, true, LEA_OPCODE, CX, 1, SP, CX);
	has_frame = leap(emitter, JRCXZ);
	has_none = leap(emitter, JMP_SHORT);
	land(emitter, has_frame);
	put_number(emitter, JMP, 5);
	after_jump = emitter->at;

	land(emitter, has_none);
	put_target(emitter, step);
	put_access(emitter, STORE_OPCODE, AX, &cache->pc);
	add(emitter, SP, sizeof(uint64_t), NO_INDEX);
	note_done(emitter, step);
	checkpoint(emitter, AT_CACHE_PC, 0, LOOKUP_REGISTERS);
	put_lookup(emitter, true);

	distance = emitter->at - after_jump;
	memcpy(writable(after_jump - sizeof(distance)), &distance, sizeof(distance));
	emitter->owed[0] = owed[0];
	emitter->owed[1] = owed[1];
	checkpoint(emitter, AT_PC, step->pc, LOOKUP_REGISTERS);
	restore(emitter, LOOKUP_REGISTERS);
}
