#include "symbols/decode.h"

#include <string.h>
#include <unistd.h>

enum {
	WINDOW = 1 << 17,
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

typedef uint8_t block __attribute__((vector_size(16)));

/* memmem() takes one byte at a time for so short a pattern. Reads up to a block past `end`. */
static const uint8_t *find_pattern(const uint8_t *at, const uint8_t *end,
				   const struct gp_code_pattern *pattern)
{
	for (; at < end; at += sizeof(block)) {
		block first, second, third;
		uint64_t halves[2];

		memcpy(&first, at, sizeof(first));
		memcpy(&second, at + 1, sizeof(second));
		memcpy(&third, at + 2, sizeof(third));
		first = (block)(((first & pattern->masks[0]) == pattern->bytes[0]) &
				((second & pattern->masks[1]) == pattern->bytes[1]) &
				((third & pattern->masks[2]) == pattern->bytes[2]));
		memcpy(halves, &first, sizeof(halves));
		if (halves[0] | halves[1])
			return at + (halves[0] ? __builtin_ctzll(halves[0])
					       : 64 + __builtin_ctzll(halves[1])) /
					    8;
	}
	return end;
}

/*
 * Most matches lie inside other instructions, and being sure of that takes the object's whole list
 * of functions. But one of any GP_LONGEST_INSTRUCTION bytes of code starts an instruction, so a
 * real one is reached by decoding from one of the first so many. Data may precede a function, so a
 * load of %eax, as before a system call, counts as a start too.
 */
bool gp_may_start_instruction(const uint8_t *place, size_t size)
{
	bool reached[GP_SEARCH_CONTEXT + GP_LONGEST_INSTRUCTION] = { 0 };
	const uint8_t *first = place - size;
	struct gp_instruction decoded;

	for (size_t at = 0; at < size; at++)
		if ((reached[at] || at < GP_LONGEST_INSTRUCTION || first[at] == 0xb8) &&
		    gp_isa_x86_64.decode(first + at, size - at, at, &decoded))
			reached[at + decoded.length] = true;
	return reached[size] || size < GP_SEARCH_CONTEXT;
}

/* Some linkers put constants in the executable segment too. Without sections, all of it counts. */
static GArray *code_in_file(struct gp_object *object)
{
	GArray *parts = GP_ARRAY_OF(struct gp_segment);
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(gp_object_elf(object), section));) {
		struct gp_segment part = { .executable = true };

		if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR) ||
		    !gp_object_offset_of(object, header.sh_addr, &part.offset))
			continue;
		part.address = header.sh_addr;
		part.size = header.sh_size;
		g_array_append_val(parts, part);
	}
	if (!parts->len)
		g_array_append_vals(parts, gp_object_segments(object)->data,
				    gp_object_segments(object)->len);
	return parts;
}

void gp_search_code(struct gp_object *object, const struct gp_code_pattern *pattern,
		    void (*found)(void *context, uint64_t address, const uint8_t *at,
				  size_t before),
		    void *context)
{
	g_autofree uint8_t *window = g_malloc0(2 * GP_SEARCH_CONTEXT + WINDOW + 2 * sizeof(block));
	g_autoptr(GArray) parts = code_in_file(object);

	GP_EACH(const struct gp_segment, segment, parts) {
		for (uint64_t done = 0; segment->executable && done < segment->size;
		     done += WINDOW) {
			size_t before = MIN(done, GP_SEARCH_CONTEXT);
			ssize_t got = pread(
				gp_object_fd(object), window,
				before + MIN(WINDOW + GP_SEARCH_CONTEXT, segment->size - done),
				(off_t)(segment->offset + done - before));
			const uint8_t *start = window + before, *end;

			if (got <= (ssize_t)before)
				break;
			end = MIN(window + got - 1, start + WINDOW);
			for (const uint8_t *at = start; (at = find_pattern(at, end, pattern)) < end;
			     at++)
				found(context, segment->address + done + (at - start), at,
				      MIN(at - window, GP_SEARCH_CONTEXT));
		}
	}
}
