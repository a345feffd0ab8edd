#include "symbols/decode.h"

enum {
	LARGEST_FUNCTION = 16 << 20,
	REGISTERS = 32
};

bool gp_object_decode(struct gp_object *object, uint64_t address, struct gp_instruction *out)
{
	for (size_t size = GP_LONGEST_INSTRUCTION; gp_object_isa(object) && size; size--) {
		const uint8_t *code = gp_object_bytes(object, address, size);

		if (code)
			return gp_object_isa(object)->decode(code, size, address, out);
	}
	return false;
}

bool gp_decode_function(struct gp_object *object, const struct gp_function *function,
			GArray *instructions)
{
	const uint8_t *code = gp_object_isa(object) && function->size <= LARGEST_FUNCTION
				      ? gp_object_bytes(object, function->address, function->size)
				      : NULL;
	struct gp_instruction next;
	uint64_t at = 0;

	for (; code && at < function->size; at += next.length) {
		if (!gp_object_isa(object)->decode(code + at, function->size - at,
						   function->address + at, &next))
			return false;
		g_array_append_val(instructions, next);
	}
	return code && at;
}

GArray *gp_references(const struct gp_object *object, const struct gp_instruction *instructions,
		      size_t count)
{
	GArray *references = gp_addresses_new();
	bool has_addresses = count && gp_object_is_fixed(object) && !gp_object_isa(object)->pages;
	const struct gp_instruction *pages[REGISTERS] = { 0 };

	for (const struct gp_instruction *at = instructions; count--; at++) {
		uint64_t address = at->displacement;

		if (at->is_page) {
			pages[at->destination] = at;
			continue;
		}
		if (at->base < REGISTERS && pages[at->base])
			address += pages[at->base]->displacement;
		else if (!at->pc_relative && !has_addresses)
			continue;
		if (gp_object_segment_at(object, address))
			gp_addresses_add(references, address);
		/* A whole address in the register: what is read through it is not a new reference.
		 */
		if (at->operation == GP_OP_ADDRESS && at->destination == at->base &&
		    at->base < REGISTERS)
			pages[at->base] = NULL;
	}
	gp_addresses_sort(references);
	return references;
}
