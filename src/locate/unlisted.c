/*
 * The gaps between listed functions are decoded. A function can start only at a *break*: an
 * instruction that the one before does not run on into, padding aside. Most breaks are inside a
 * function, so they are judged in the order of the evidence's strength:
 *
 * 1. The target of a call is a function.
 * 2. A conditional branch stays in its function, so no break that it passes starts one.
 * 3. Any other break whose address is taken starts one.
 * 4. A jump that passes no start stays in its function too. One that does is a tail call.
 * 5. Any break that is left starts a function, unless it may be a case of a `switch`.
 */
#include "locate/unlisted.h"

#include "symbols/decode.h"
#include "symbols/relocations.h"

#include <string.h>

enum {
	MOST_BYTES = 16 << 20,
	/* The C runtime leaves less than this in every object, which is not worth a search. */
	LITTLE_CODE = 512,
	ROUNDS = 4,
	DECODED_PER_UNLISTED_BYTE = 16,
};

struct code_break {
	uint64_t address;
	uint64_t gap_end;
	bool may_be_run_into; /* it follows a call, which may not return */
	bool follows_switch;  /* there is a jump through a table since the break before */
	bool is_referenced, is_inside, is_start;
};

struct jump {
	uint64_t from, to;
	bool is_conditional;
};

struct search {
	struct gp_object *object;
	GArray *breaks, *jumps;
	GArray *called, *referenced; /* addresses */
	uint64_t gap_bytes, code_bytes;
};

static size_t first_break_from(const struct search *search, uint64_t address)
{
	return gp_first_from(search->breaks->data, search->breaks->len, sizeof(struct code_break),
			     address);
}

static struct code_break *break_at(const struct search *search, uint64_t address)
{
	struct code_break *all = (struct code_break *)search->breaks->data;
	size_t index = first_break_from(search, address);

	return index < search->breaks->len && all[index].address == address ? &all[index] : NULL;
}

/* A `nop` may fill a gap, but `endbr64`, which also does nothing, starts a function. */
static bool is_padding(const struct gp_instruction *instruction, const uint8_t *bytes)
{
	return instruction->flow == GP_FLOW_STOP ||
	       (instruction->operation == GP_OP_NOP && bytes[0] != 0xf3);
}

/* A table holds either addresses, or distances that are added to its own address. */
static bool jumps_through_table(const struct gp_instruction *jump, uint32_t sums)
{
	if (jump->flow != GP_FLOW_JUMP_INDIRECT)
		return false;
	return jump->has_memory ? jump->index != GP_NO_REGISTER
				: jump->source < 32 && sums >> jump->source & 1;
}

static void note_targets(struct search *search, const struct gp_instruction *at)
{
	struct jump jump = { at->address, at->target, at->flow == GP_FLOW_BRANCH };

	if (gp_instruction_jumps_directly(at))
		g_array_append_val(search->jumps, jump);
	else if (at->flow == GP_FLOW_CALL && at->target != gp_instruction_end(at))
		gp_addresses_add(search->called, at->target);
	else if (at->pc_relative ? at->operation == GP_OP_ADDRESS
				 : !at->has_memory && gp_object_is_fixed(search->object))
		gp_addresses_add(search->referenced, at->displacement);
}

/* Unwinding rules may end before their function does, as those of glibc's clone() do. */
static bool runs_past_its_end(struct gp_object *object, const struct gp_function *function)
{
	g_autoptr(GArray) code = GP_ARRAY_OF(struct gp_instruction);
	const struct gp_instruction *last;

	if (!gp_decode_function(object, function, code))
		return true;
	last = &g_array_index(code, struct gp_instruction, code->len - 1);
	return gp_instruction_falls_through(last) && !gp_instruction_is_call(last);
}

/* `before` is the function that ends at `start`, or NULL. */
static void decode_gap(struct search *search, uint64_t start, uint64_t end,
		       const struct gp_function *before)
{
	const struct gp_isa *isa = gp_object_isa(search->object);
	struct code_break next = { .gap_end = end };
	struct gp_instruction at;
	const uint8_t *code;
	bool is_at_break = true;
	uint32_t sums = 0; /* the registers that an addition wrote last */

	if (start >= end || end - start > MOST_BYTES - search->gap_bytes ||
	    !(code = gp_object_bytes(search->object, start, end - start)))
		return;
	search->gap_bytes += end - start;
	for (uint64_t address = start; address < end; address += at.length) {
		const uint8_t *bytes = code + (address - start);

		if ((is_at_break && !bytes[0]) ||
		    !isa->decode(bytes, end - address, address, &at)) {
			at.length = 1;
			is_at_break = true;
			continue;
		}
		if (is_at_break && is_padding(&at, bytes))
			continue;
		if (is_at_break) {
			next.address = address;
			next.may_be_run_into |= before && runs_past_its_end(search->object, before);
			g_array_append_val(search->breaks, next);
			before = NULL;
		}
		search->code_bytes += at.length;
		note_targets(search, &at);
		next.may_be_run_into = gp_instruction_is_call(&at);
		next.follows_switch = jumps_through_table(&at, sums);
		is_at_break = next.may_be_run_into || !gp_instruction_falls_through(&at);
		sums = at.operation == GP_OP_ADD ? sums | at.writes : sums & ~at.writes;
	}
}

static void decode_gaps_in(struct search *search, uint64_t start, uint64_t end)
{
	size_t count;
	const struct gp_function *functions = gp_object_functions(search->object, &count);
	const struct gp_function *before = NULL;

	for (size_t i = gp_first_from(functions, count, sizeof(*functions), start);
	     i < count && functions[i].address < end; i++) {
		decode_gap(search, start, functions[i].address, before);
		if (functions[i].address + functions[i].size < start)
			continue;
		before = &functions[i];
		start = before->address + before->size;
		if (!before->size)
			start = i + 1 < count ? functions[i + 1].address : end;
	}
	decode_gap(search, start, end, before);
}

/* The PLT only passes calls on. */
static bool is_own_code(Elf *elf, const GElf_Shdr *header)
{
	size_t names;
	const char *name =
		elf_getshdrstrndx(elf, &names) ? NULL : elf_strptr(elf, names, header->sh_name);

	return header->sh_flags & SHF_EXECINSTR && name && !g_str_has_prefix(name, ".plt") &&
	       !g_str_has_prefix(name, ".iplt");
}

static void decode_gaps(struct search *search)
{
	Elf *elf = gp_object_elf(search->object);
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && is_own_code(elf, &header))
			decode_gaps_in(search, header.sh_addr, header.sh_addr + header.sh_size);
	gp_sort_by_address(search->breaks);
}

static void refer_to(void *search, uint64_t address)
{
	struct code_break *found = break_at(search, address);

	if (found)
		found->is_referenced = true;
}

static void refer_by_relocation(void *search, const struct gp_relocation *relocation)
{
	refer_to(search, relocation->value);
}

static void refer_by_words(struct search *search, uint64_t address, uint64_t size)
{
	const uint8_t *data = gp_object_bytes(search->object, address, size);
	uint64_t word;

	for (uint64_t at = -address % sizeof(word); data && at + sizeof(word) <= size;
	     at += sizeof(word)) {
		memcpy(&word, data + at, sizeof(word));
		refer_to(search, word);
	}
}

/* A scan finds only calls and jumps, but is much quicker than decoding. */
static void refer_by_code(struct search *search, const struct gp_function *function, bool decodes)
{
	const uint8_t *bytes = gp_object_bytes(search->object, function->address, function->size);
	g_autoptr(GArray) code = NULL;
	g_autoptr(GArray) references = NULL;

	if (!bytes)
		return;
	gp_object_isa(search->object)
		->scan_far_jumps(bytes, function->size, function->address, refer_to, search);
	if (!decodes)
		return;
	code = GP_ARRAY_OF(struct gp_instruction);
	gp_decode_function(search->object, function, code);
	references =
		gp_references(search->object, (const struct gp_instruction *)code->data, code->len);
	GP_EACH(const uint64_t, address, references)
		refer_to(search, *address);
}

/* Constant data is left out, since a `switch` has its table there. */
static void find_other_references(struct search *search)
{
	struct gp_object *object = search->object;
	size_t count;
	const struct gp_function *functions = gp_object_functions(object, &count);
	uint64_t listed_bytes = 0;

	gp_visit_relocations(object, refer_by_relocation, search);
	for (size_t i = 0; i < count; i++)
		listed_bytes += functions[i].size;
	for (size_t i = 0; i < count; i++)
		refer_by_code(search, &functions[i],
			      listed_bytes / DECODED_PER_UNLISTED_BYTE < search->code_bytes ||
				      functions[i].address == gp_object_header(object)->e_entry);
	GP_EACH(const struct gp_segment, segment, gp_object_segments(object))
		if (segment->writable && gp_object_is_fixed(object))
			refer_by_words(search, segment->address, segment->size);
}

static void find_constructors(struct search *search)
{
	Elf *elf = gp_object_elf(search->object);
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) &&
		    (header.sh_type == SHT_INIT_ARRAY || header.sh_type == SHT_FINI_ARRAY))
			refer_by_words(search, header.sh_addr, header.sh_size);
}

/* Finds the starts that jumps leave for. With `settles`, the rest show what is inside a function.
 */
static void follow_jumps(struct search *search, bool are_conditional, bool settles)
{
	struct code_break *all = (struct code_break *)search->breaks->data;
	size_t count = search->breaks->len;
	g_autofree unsigned *starts_before = g_new0(unsigned, count + 1);
	g_autofree int *change = g_new0(int, count + 1);
	int passing = 0;

	for (size_t i = 0; i < count; i++)
		starts_before[i + 1] = starts_before[i] + all[i].is_start;
	GP_EACH(const struct jump, jump, search->jumps) {
		size_t first = first_break_from(search, MIN(jump->from, jump->to) + 1);
		size_t end = first_break_from(search, MAX(jump->from, jump->to) + 1);

		if (jump->is_conditional != are_conditional)
			continue;
		if (first && MAX(jump->from, jump->to) < all[first - 1].gap_end &&
		    starts_before[first] == starts_before[end]) {
			change[first]++;
			change[end]--;
		} else {
			refer_to(search, jump->to);
		}
	}
	for (size_t i = 0; i < count; i++) {
		passing += change[i];
		all[i].is_inside |= settles && passing > 0;
		all[i].is_start |= all[i].is_referenced && !all[i].is_inside;
	}
}

static void choose_starts(struct search *search)
{
	bool may_be_case = false;

	GP_EACH(const uint64_t, address, search->called) {
		struct code_break *found = break_at(search, *address);

		if (found)
			found->is_start = true;
	}
	GP_EACH(const uint64_t, address, search->referenced)
		refer_to(search, *address);
	find_constructors(search);
	if (search->code_bytes > LITTLE_CODE)
		find_other_references(search);
	follow_jumps(search, true, true);
	/* Each start that a tail call shows may show that another jump is a tail call. */
	for (unsigned round = 1; round <= ROUNDS; round++)
		follow_jumps(search, false, round == ROUNDS);
	GP_EACH(struct code_break, at, search->breaks) {
		if (at > (struct code_break *)search->breaks->data && at[-1].gap_end != at->gap_end)
			may_be_case = false;
		may_be_case |= at->follows_switch;
		at->is_start |= !at->is_inside && !at->may_be_run_into && !may_be_case;
		may_be_case &= !at->is_start;
	}
}

static void find_unlisted(struct gp_object *object, void *state)
{
	g_autoptr(GArray) breaks = GP_ARRAY_OF(struct code_break);
	g_autoptr(GArray) jumps = GP_ARRAY_OF(struct jump);
	g_autoptr(GArray) called = gp_addresses_new();
	g_autoptr(GArray) referenced = gp_addresses_new();
	struct search search = { object, breaks, jumps, called, referenced };
	GArray *functions = *(GArray **)state = GP_ARRAY_OF(struct gp_function);

	if (!gp_object_elf(object) || gp_object_isa(object) != &gp_isa_x86_64)
		return;
	decode_gaps(&search);
	choose_starts(&search);
	GP_EACH(const struct code_break, at, breaks) {
		struct gp_function found = { at->address, at->gap_end - at->address };
		struct gp_function *last =
			functions->len
				? &g_array_index(functions, struct gp_function, functions->len - 1)
				: NULL;

		if (!at->is_start)
			continue;
		if (last)
			last->size = MIN(last->size, at->address - last->address);
		g_array_append_val(functions, found);
	}
}

const GArray *gp_unlisted_functions(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(GArray *), find_unlisted,
						   gp_array_clear };

	return *(GArray **)gp_object_state(object, &type);
}
