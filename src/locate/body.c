/*
 * Decoding a function, and telling its switches from its tail calls.
 *
 * Compilers hoist a table's address far from the jump that uses it, so no table is tied to a jump.
 * Every address that the function mentions is tried as a table, for as long as the entries land on
 * its instructions. That finds too many cases and never too few, which is the safe side.
 */
#include "locate/body.h"

#include "symbols/eh_frame.h"
#include "symbols/relocations.h"

#include <string.h>

enum {
	LARGEST_TABLE = 1 << 16,
	LOOK_BACK = 12,
	REGISTERS = 32
};

const struct gp_instruction *gp_body_find(const struct gp_body *body, uint64_t address)
{
	size_t after = gp_first_from(body->instructions, body->count, sizeof(*body->instructions),
				     address + 1);

	if (!after || address >= gp_instruction_end(&body->instructions[after - 1]))
		return NULL;
	return &body->instructions[after - 1];
}

enum gp_answer gp_stack_is_as_entered(struct gp_object *object, uint64_t address)
{
	int64_t offset;
	uint8_t reg;

	if (!gp_object_cfa(object, address, &reg, &offset))
		return GP_UNKNOWN;
	return reg == gp_object_isa(object)->stack_pointer &&
			       offset == gp_object_isa(object)->pushed_by_call
		       ? GP_YES
		       : GP_NO;
}

static bool starts_instruction(const struct gp_body *body, uint64_t address)
{
	const struct gp_instruction *instruction = gp_body_find(body, address);

	return instruction && instruction->address == address;
}

/* A case can be in the cold part, or, if it is never taken, just past the end. */
static bool may_be_case(struct gp_object *object, const struct gp_body *body, uint64_t target)
{
	const struct gp_function *other;

	if (gp_function_holds(body->function, target))
		return starts_instruction(body, target);
	if (target == body->function->address + body->function->size)
		return true;
	other = gp_function_at(object, target);
	return other ? !other->is_stub &&
			       (other->is_cold || body->function->is_cold || !other->symbol)
		     : gp_object_is_code(object, target);
}

/* What a table holds. Distances are from its own start. */
enum entries {
	ADDRESSES,
	DISTANCES_32,
	DISTANCES_64,
	KINDS_OF_ENTRIES
};

static bool read_entry(struct gp_object *object, uint64_t table, size_t index, enum entries kind,
		       uint64_t *target)
{
	size_t size = kind == DISTANCES_32 ? sizeof(int32_t) : sizeof(int64_t);
	const uint8_t *bytes;
	int64_t distance = 0;

	if (kind == ADDRESSES)
		return gp_object_pointer(object, table + index * size, target);
	bytes = gp_object_bytes(object, table + index * size, size);
	if (!bytes)
		return false;
	memcpy(&distance, bytes, size);
	*target = table + (kind == DISTANCES_32 ? (int32_t)distance : distance);
	return true;
}

/* Appends the entries of what may be a table, if any of them is in the function. */
static void read_table(struct gp_object *object, const struct gp_body *body, uint64_t table,
		       enum entries kind, GArray *targets)
{
	unsigned before = targets->len;
	bool inside = false;
	uint64_t target;

	for (size_t i = 0; i < LARGEST_TABLE && read_entry(object, table, i, kind, &target) &&
			   may_be_case(object, body, target);
	     i++) {
		inside |= gp_function_holds(body->function, target) &&
			  target != body->function->address;
		gp_addresses_add(targets, target);
	}
	if (!inside)
		g_array_set_size(targets, before);
}

/* The nearest instruction before `at`, in straight-line code, that writes the register. */
static const struct gp_instruction *writer(const struct gp_body *body,
					   const struct gp_instruction *at, uint8_t reg)
{
	for (int steps = 0; reg < REGISTERS && at > body->instructions && steps < LOOK_BACK;
	     steps++) {
		if (!gp_instruction_falls_through(--at) || gp_instruction_is_call(at))
			break;
		if (at->writes & 1U << reg)
			return at;
	}
	return NULL;
}

/* arm64: a label in the function, plus four times an entry of one or two bytes. */
static void add_scaled_cases(const struct gp_body *body, const struct gp_instruction *sum,
			     GArray *targets)
{
	const struct gp_instruction *label = writer(body, sum, sum->source);

	if (!label || !label->pc_relative || !starts_instruction(body, label->displacement))
		return;
	/* The table's length is not known, so every instruction that nothing falls into is taken.
	 */
	gp_addresses_add(targets, label->displacement);
	for (size_t i = 1; i < body->count; i++)
		if (!gp_instruction_falls_through(&body->instructions[i - 1]))
			gp_addresses_add(targets, body->instructions[i].address);
}

/* Whether the jump goes through a label whose distance to the others no table here explains. */
static bool adds_to_label(const struct gp_body *body, const struct gp_instruction *sum)
{
	const uint8_t registers[] = { sum->source, sum->index };

	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
		const struct gp_instruction *origin = writer(body, sum, registers[i]);

		if (origin && origin->operation == GP_OP_ADDRESS &&
		    gp_function_holds(body->function, origin->displacement))
			return true;
	}
	return false;
}

/*
 * A switch adds an entry of its table. The large code model and relative vtables make a function's
 * address a sum too, but of a constant or of a field.
 */
static bool adds_table_entry(const struct gp_body *body, const struct gp_instruction *sum)
{
	const uint8_t registers[] = { sum->source, sum->index };

	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
		const struct gp_instruction *origin = writer(body, sum, registers[i]);

		/* An entry may be widened after it is loaded. */
		if (origin && !origin->has_memory && origin->reads & 1U << registers[i])
			origin = writer(body, origin, registers[i]);
		if (origin && origin->has_memory && origin->index != GP_NO_REGISTER)
			return true;
	}
	return false;
}

/* Whether the jump surely stays in the function or its cold part. */
static bool is_switch(struct gp_object *object, const struct gp_body *body,
		      const struct gp_instruction *jump)
{
	const struct gp_instruction *origin =
		jump->has_memory ? jump : writer(body, jump, jump->source);
	const struct gp_instruction *base = origin ? writer(body, origin, origin->base) : NULL;
	uint64_t table, first;

	/* `notrack` is for tables alone. */
	if (!jump->probeable && !gp_object_isa(object)->pages)
		return true;
	if (origin && origin->operation == GP_OP_ADD)
		return adds_table_entry(body, origin) || adds_to_label(body, origin);
	/* An entry that is added straight from its table. */
	if (origin && origin != jump && origin->operation == GP_OP_OTHER && origin->has_memory &&
	    origin->index != GP_NO_REGISTER)
		return true;
	if (origin && origin->has_memory && origin->index != GP_NO_REGISTER &&
	    (origin->base == GP_NO_REGISTER || (base && base->operation == GP_OP_ADDRESS))) {
		table = origin->displacement + (base ? base->displacement : 0);
		if (gp_object_pointer(object, table, &first) && first != body->function->address &&
		    gp_function_holds(body->function, first))
			return true;
	}
	return false;
}

static GArray *find_cases(struct gp_object *object, const struct gp_body *body)
{
	g_autoptr(GArray) references = gp_references(object, body->instructions, body->count);
	GArray *targets = gp_addresses_new();

	GP_EACH(const uint64_t, reference, references) {
		if (*reference != body->function->address && starts_instruction(body, *reference))
			gp_addresses_add(targets, *reference);
		for (enum entries kind = 0; kind < KINDS_OF_ENTRIES; kind++)
			read_table(object, body, *reference, kind, targets);
	}
	gp_addresses_sort(targets);
	return targets;
}

static void classify(struct gp_object *object, struct gp_body *body,
		     const struct gp_instruction *jump)
{
	const struct gp_instruction *sum =
		jump->has_memory ? NULL : writer(body, jump, jump->source);

	if (!is_switch(object, body, jump) &&
	    gp_stack_is_as_entered(object, jump->address) != GP_NO) {
		gp_addresses_add(body->tails, jump->address);
		return;
	}
	body->cases_unknown |= !body->cases->len;
	if (sum && sum->operation == GP_OP_ADD && adds_to_label(body, sum)) {
		body->cases_unknown = true;
		add_scaled_cases(body, sum, body->cases);
	}
}

struct gp_body *gp_body_new(struct gp_object *object, struct gp_function *function)
{
	GArray *instructions = g_array_new(FALSE, FALSE, sizeof(struct gp_instruction));
	struct gp_body *body = g_new0(struct gp_body, 1);

	body->function = function;
	body->whole = gp_decode_function(object, function, instructions);
	body->count = instructions->len;
	body->instructions = (struct gp_instruction *)g_array_free(instructions, FALSE);
	body->tails = gp_addresses_new();
	body->landing_pads = gp_addresses_new();
	body->cases_unknown = !gp_add_landing_pads(object, function, body->landing_pads);
	for (size_t i = 0; i < body->count; i++) {
		if (body->instructions[i].flow != GP_FLOW_JUMP_INDIRECT)
			continue;
		if (!body->cases)
			body->cases = find_cases(object, body);
		classify(object, body, &body->instructions[i]);
	}
	if (!body->cases)
		body->cases = gp_addresses_new();
	gp_addresses_sort(body->cases);
	return body;
}

void gp_body_free(struct gp_body *body)
{
	if (!body)
		return;
	g_array_unref(body->cases);
	g_array_unref(body->tails);
	g_array_unref(body->landing_pads);
	g_free(body->instructions);
	g_free(body);
}
