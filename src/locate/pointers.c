/*
 * A forward analysis, run until nothing changes. A register's value at the entry is a root, and so
 * is each result that is no copy of another plus a constant. Where two ways in disagree, nothing is
 * known.
 *
 * The stack pointer is taken from the unwinding tables. Of the stack itself, only slots that a
 * single instruction writes are followed: they are where the compiler spills a pointer that never
 * changes.
 */
#include "locate/pointers.h"

#include "symbols/eh_frame.h"

#include <string.h>

#define MOST_PASSES 32
#define FRAME_ROOT 1 /* the CFA; then the registers at the entry, and then the nodes */

struct gp_pointers {
	const struct gp_isa *isa;
	const struct gp_graph *graph;
	struct gp_pointer *values;	   /* by node and register, before the node */
	struct gp_pointer *stack_pointers; /* by node */
	bool *reached;
	GHashTable *spills; /* a slot's offset -> 1 + the node that writes it, or 0 if several do */
};

uint32_t gp_callee_saved(const struct gp_isa *isa)
{
	return isa == &gp_isa_x86_64 ? 0xf0c8 : 0xbff80000;
}

static struct gp_pointer *values_at(const struct gp_pointers *pointers, unsigned node)
{
	return pointers->values + (size_t)node * pointers->isa->registers;
}

static struct gp_pointer value_of(const struct gp_pointers *pointers, unsigned node, uint8_t reg,
				  int64_t offset)
{
	struct gp_pointer value = { 0 };

	if (reg == pointers->isa->stack_pointer && pointers->stack_pointers[node].root)
		value = pointers->stack_pointers[node];
	else if (reg < pointers->isa->registers)
		value = values_at(pointers, node)[reg];
	value.offset = value.root ? (int32_t)(value.offset + offset) : 0;
	return value;
}

struct gp_pointer gp_pointer_accessed(const struct gp_pointers *pointers, unsigned node)
{
	const struct gp_instruction *at = pointers->graph->nodes[node].instruction;

	if (!at->has_memory || at->index != GP_NO_REGISTER)
		return (struct gp_pointer){ 0 };
	return value_of(pointers, node, at->base, at->displacement);
}

static struct gp_pointer reloaded(const struct gp_pointers *pointers, unsigned node)
{
	struct gp_pointer slot = gp_pointer_accessed(pointers, node);
	unsigned store = slot.root == FRAME_ROOT
				 ? GPOINTER_TO_UINT(g_hash_table_lookup(
					   pointers->spills, GINT_TO_POINTER(slot.offset)))
				 : 0;

	if (!store--)
		return (struct gp_pointer){ 0 };
	return value_of(pointers, store, pointers->graph->nodes[store].instruction->source, 0);
}

static void run_node(const struct gp_pointers *pointers, unsigned node, struct gp_pointer *after)
{
	const struct gp_isa *isa = pointers->isa;
	const struct gp_instruction *at = pointers->graph->nodes[node].instruction;
	uint32_t written = gp_instruction_is_call(at) ? ~gp_callee_saved(isa) : at->writes;
	struct gp_pointer result = { 0 };

	if (at->operation == GP_OP_MOVE)
		result = value_of(pointers, node, at->source, 0);
	else if (at->operation == GP_OP_ADDRESS)
		result = gp_pointer_accessed(pointers, node);
	else if (at->operation == GP_OP_LOAD && at->access_size == sizeof(uint64_t))
		result = reloaded(pointers, node);
	for (unsigned reg = 0; reg < isa->registers; reg++) {
		struct gp_pointer fresh = { FRAME_ROOT + 1 + (node + 1) * isa->registers + reg };

		after[reg] = !(written >> reg & 1) ? values_at(pointers, node)[reg]
			     : reg == at->destination && result.root ? result
								     : fresh;
	}
}

/* Returns whether that changed anything. */
static bool merge(struct gp_pointers *pointers, unsigned node, const struct gp_pointer *arriving)
{
	struct gp_pointer *values = values_at(pointers, node);
	bool changed = !pointers->reached[node];

	if (changed)
		memcpy(values, arriving, pointers->isa->registers * sizeof(*values));
	pointers->reached[node] = true;
	for (unsigned reg = 0; reg < pointers->isa->registers; reg++) {
		if (!values[reg].root || gp_pointers_equal(values[reg], arriving[reg]))
			continue;
		values[reg] = (struct gp_pointer){ 0 };
		changed = true;
	}
	return changed;
}

static void find_stack_slots(struct gp_pointers *pointers, struct gp_object *object)
{
	for (unsigned node = 0; node < pointers->graph->count; node++) {
		const struct gp_instruction *at = pointers->graph->nodes[node].instruction;
		int64_t offset;
		uint8_t reg;
		void *slot;

		if (!gp_object_cfa(object, at->address, &reg, &offset) ||
		    reg != pointers->isa->stack_pointer)
			continue;
		pointers->stack_pointers[node] =
			(struct gp_pointer){ FRAME_ROOT, (int32_t)-offset };
		if (at->base != reg || (!at->stores && at->operation != GP_OP_ADDRESS))
			continue;
		/* A slot whose address is taken may be written by anyone. */
		slot = GINT_TO_POINTER(at->displacement - offset);
		g_hash_table_insert(pointers->spills, slot,
				    at->stores && at->access_size == sizeof(uint64_t) &&
						    !g_hash_table_contains(pointers->spills, slot)
					    ? GUINT_TO_POINTER(node + 1)
					    : NULL);
	}
}

static bool run_pass(struct gp_pointers *pointers)
{
	const struct gp_graph *graph = pointers->graph;
	struct gp_pointer after[32];
	bool changed = false;

	for (unsigned rank = 0; rank < graph->count; rank++) {
		unsigned node = graph->order[rank];

		if (!pointers->reached[node])
			continue;
		run_node(pointers, node, after);
		GP_EACH_SUCCESSOR(next, graph, node)
			changed |= merge(pointers, *next, after);
	}
	return changed;
}

struct gp_pointers *gp_pointers_new(struct gp_object *object, const struct gp_graph *graph)
{
	const struct gp_isa *isa = gp_object_isa(object);
	struct gp_pointers *pointers = g_new(struct gp_pointers, 1);
	size_t n_values = (size_t)graph->count * isa->registers;
	unsigned passes = 0;

	*pointers = (struct gp_pointers){ isa,
					  graph,
					  g_new0(struct gp_pointer, n_values),
					  g_new0(struct gp_pointer, graph->count),
					  g_new0(bool, graph->count),
					  g_hash_table_new(NULL, NULL) };
	find_stack_slots(pointers, object);
	for (unsigned reg = 0; reg < isa->registers; reg++)
		values_at(pointers, graph->entry)[reg].root = FRAME_ROOT + 1 + reg;
	pointers->reached[graph->entry] = true;
	while (passes < MOST_PASSES && run_pass(pointers))
		passes++;
	if (passes == MOST_PASSES)
		memset(pointers->values, 0, n_values * sizeof(*pointers->values));
	return pointers;
}

void gp_pointers_free(struct gp_pointers *pointers)
{
	g_hash_table_unref(pointers->spills);
	g_free(pointers->values);
	g_free(pointers->stack_pointers);
	g_free(pointers->reached);
	g_free(pointers);
}

bool gp_pointer_operand(const struct gp_pointers *pointers, unsigned node,
			struct gp_pointer pointer, struct gp_operand *out)
{
	for (unsigned reg = 0; pointer.root && reg < pointers->isa->registers; reg++) {
		struct gp_pointer value = value_of(pointers, node, reg, 0);

		if (value.root != pointer.root)
			continue;
		*out = (struct gp_operand){ GP_OPERAND_REGISTER, reg, .size = sizeof(uint64_t),
					    .offset = pointer.offset - value.offset };
		return true;
	}
	return false;
}
