/*
 * A program of steps is made once for all processes, so it finds its way through the loader's own
 * tables. Those of <link.h> are the same in every libc. The table of a thread's blocks is glibc's.
 */
#include "values/homes.h"

#include "base/array.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#include <link.h>
#include <string.h>

enum {
	WORD = sizeof(uint64_t),
	NOTE_HEADER_BYTES = 16,
	BLOCK_ENTRY_BYTES = 16, /* the entry before the first has their number */
	ARM64_CONTROL_BLOCK_BYTES = 16,
};

static const struct gp_formula *word_at(const struct gp_formula *address, uint64_t offset)
{
	return address ? gp_formula_load(gp_formula_with(GP_STEP_ADD, address, offset), WORD, false)
		       : NULL;
}

static const struct gp_formula *sum(const struct gp_formula *left, const struct gp_formula *right)
{
	return left && right ? gp_formula_of((struct gp_step){ GP_STEP_ADD }, left, right) : NULL;
}

static bool find_segment(struct gp_object *object, unsigned type, unsigned flags, GElf_Phdr *out)
{
	for (int i = 0; gp_object_elf(object) && gelf_getphdr(gp_object_elf(object), i, out); i++)
		if (out->p_type == type && (out->p_flags & flags) == flags)
			return true;
	return false;
}

/* A library's point also fires in other programs, and LD_PRELOAD moves libraries down the list. */
static const struct gp_formula *if_it_is_there(struct gp_object *object,
					       const struct gp_formula *bias)
{
	GElf_Shdr note;
	uint64_t address, expected;
	const uint8_t *bytes;

	if (gp_elf_section(gp_object_elf(object), ".note.gnu.build-id", &note))
		address = note.sh_addr + NOTE_HEADER_BYTES;
	else if (!gp_object_address_of(object, offsetof(Elf64_Ehdr, e_shoff), &address))
		return NULL;
	bytes = gp_object_bytes(object, address, WORD);
	if (!bytes || !bias)
		return NULL;
	memcpy(&expected, bytes, WORD);
	return gp_formula_require(bias, gp_formula_equals(word_at(bias, address), expected));
}

static const struct gp_formula *program_bias(struct gp_object *program, GPtrArray *pool)
{
	GElf_Phdr code;

	if (gp_object_is_fixed(program))
		return gp_formula_constant(pool, 0);
	return find_segment(program, PT_LOAD, PF_X, &code)
		       ? gp_formula_leaf(pool, GP_STEP_PROGRAM_CODE, 0, -code.p_vaddr)
		       : NULL;
}

/* The address of the word in which the loader leaves its struct r_debug; or 0. */
static uint64_t debug_entry(struct gp_object *program)
{
	GElf_Phdr dynamic;
	const uint8_t *bytes = find_segment(program, PT_DYNAMIC, 0, &dynamic)
				       ? gp_object_bytes(program, dynamic.p_vaddr, dynamic.p_filesz)
				       : NULL;

	for (uint64_t at = 0; bytes && at + sizeof(Elf64_Dyn) <= dynamic.p_filesz;
	     at += sizeof(Elf64_Dyn)) {
		Elf64_Dyn entry;

		memcpy(&entry, bytes + at, sizeof(entry));
		if (entry.d_tag == DT_DEBUG)
			return dynamic.p_vaddr + at + offsetof(Elf64_Dyn, d_un);
	}
	return 0;
}

/* The loader lists the program, then the vDSO if it is glibc's, then the program's libraries. */
static const struct gp_formula *library_bias(struct gp_object *program, GPtrArray *pool,
					     struct gp_object *library)
{
	const GPtrArray *needed = gp_object_dynamic(program)->needed;
	const char *loader = gp_object_interpreter(program);
	const struct gp_formula *map;

	if (!needed || !loader || !debug_entry(program))
		return NULL;
	map = word_at(word_at(program_bias(program, pool), debug_entry(program)),
		      offsetof(struct r_debug, r_map));
	if (!strstr(loader, "musl"))
		map = word_at(map, offsetof(struct link_map, l_next));
	for (unsigned i = 0; i < needed->len; i++) {
		map = word_at(map, offsetof(struct link_map, l_next));
		if (gp_object_is_named(library, needed->pdata[i]))
			return word_at(map, offsetof(struct link_map, l_addr));
	}
	return NULL;
}

const struct gp_formula *gp_home_of_object(const struct gp_value_site *site, GPtrArray *pool,
					   struct gp_object *object)
{
	if (!site->program)
		return NULL;
	return if_it_is_there(object, object == site->program
					      ? program_bias(object, pool)
					      : library_bias(site->program, pool, object));
}

static const struct gp_formula *thread_pointer(const struct gp_frame_view *frame, uint64_t offset)
{
	return gp_formula_leaf(frame->pool, GP_STEP_THREAD_POINTER, 0, offset);
}

static bool is_x86(struct gp_object *object)
{
	return gp_object_machine(object) == EM_X86_64;
}

/* The slot holds a distance from the thread pointer. */
static bool is_distance(struct gp_object *object, const struct gp_relocation *slot)
{
	return slot->type == (is_x86(object) ? R_X86_64_TPOFF64 : R_AARCH64_TLS_TPREL);
}

/* The slot holds the number of an object's block, and the next one an offset in that. */
static bool is_block_number(struct gp_object *object, const struct gp_relocation *slot)
{
	return is_x86(object) && slot->type == R_X86_64_DTPMOD64;
}

static bool is_descriptor(struct gp_object *object, const struct gp_relocation *slot)
{
	return slot->type == (is_x86(object) ? R_X86_64_TLSDESC : R_AARCH64_TLSDESC) ||
	       slot->type == R_AARCH64_TLS_DTPMOD;
}

/* A thread gets the block of a library from dlopen() only at its first use. Till then it is -1. */
static const struct gp_formula *numbered_block(const struct gp_frame_view *frame,
					       const struct gp_relocation *slot)
{
	const struct gp_formula *number = word_at(gp_frame_address(frame, slot->address), 0);
	const struct gp_formula *table = word_at(thread_pointer(frame, 0), WORD), *block;
	const GPtrArray *needed = gp_object_dynamic(frame->object)->needed;
	struct gp_step below = { GP_STEP_BELOW };

	if (!number || !needed ||
	    !g_ptr_array_find_with_equal_func((GPtrArray *)needed, "ld-linux-x86-64.so.2",
					      g_str_equal, NULL))
		return NULL;
	block = word_at(sum(table, gp_formula_with(GP_STEP_MULTIPLY, number, BLOCK_ENTRY_BYTES)),
			0);
	block = gp_formula_require(
		block,
		gp_formula_with(GP_STEP_SHIFT_RIGHT, gp_formula_with(GP_STEP_ADD, block, 1), 1));
	return gp_formula_require(block,
				  gp_formula_of(below, gp_formula_with(GP_STEP_ADD, number, -1),
						word_at(table, -BLOCK_ENTRY_BYTES)));
}

/* The linker has put a program's block next to the thread pointer: below it on x86-64. */
static const struct gp_formula *in_program_block(const struct gp_frame_view *frame, uint64_t offset)
{
	const struct gp_formula *address;
	GElf_Phdr block;
	uint64_t mask;

	if (!find_segment(frame->object, PT_TLS, 0, &block))
		return NULL;
	mask = MAX(block.p_align, 1) - 1;
	if (is_x86(frame->object))
		offset -= block.p_memsz + (-(block.p_vaddr + block.p_memsz) & mask);
	else
		offset += ARM64_CONTROL_BLOCK_BYTES +
			  ((block.p_vaddr - ARM64_CONTROL_BLOCK_BYTES) & mask);
	address = thread_pointer(frame, offset);
	return frame->bias
		       ? gp_formula_require(address, gp_formula_with(GP_STEP_OR, frame->bias, 1))
		       : address;
}

const struct gp_formula *gp_home_in_thread(const struct gp_frame_view *frame, uint64_t offset)
{
	if (gp_object_is_program(frame->object))
		return in_program_block(frame, offset);
	GP_EACH(const struct gp_relocation, slot, gp_object_relocations(frame->object)) {
		if (!slot->symbol && is_distance(frame->object, slot))
			return sum(thread_pointer(frame, offset - slot->value),
				   word_at(gp_frame_address(frame, slot->address), 0));
		if (!slot->symbol && is_block_number(frame->object, slot))
			return sum(numbered_block(frame, slot),
				   gp_formula_constant(frame->pool, offset));
	}
	return NULL;
}

const struct gp_formula *gp_home_of_import(const struct gp_frame_view *frame, const char *symbol)
{
	GP_EACH(const struct gp_relocation, slot, gp_object_relocations(frame->object)) {
		const struct gp_formula *address;

		if (g_strcmp0(slot->symbol, symbol) ||
		    !gp_object_in_got(frame->object, slot->address))
			continue;
		address = gp_frame_address(frame, slot->address);
		if (is_distance(frame->object, slot))
			return sum(thread_pointer(frame, 0), word_at(address, 0));
		if (is_block_number(frame->object, slot))
			return sum(numbered_block(frame, slot), word_at(address, WORD));
		return is_descriptor(frame->object, slot) ? NULL : word_at(address, 0);
	}
	return NULL;
}

/* An object's list of variables has only those with an address. */
static bool exports_thread_local(struct gp_object *object, const char *name)
{
	GElf_Shdr header;
	Elf_Scn *section = gp_elf_section(gp_object_elf(object), ".dynsym", &header);
	Elf_Data *symbols = section ? elf_getdata(section, NULL) : NULL;
	GElf_Sym symbol;

	for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++)
		if (GELF_ST_TYPE(symbol.st_info) == STT_TLS && symbol.st_shndx &&
		    !g_strcmp0(elf_strptr(gp_object_elf(object), header.sh_link, symbol.st_name),
			       name))
			return true;
	return false;
}

struct gp_object *gp_home_of_symbol(const struct gp_value_site *site, const char *symbol)
{
	uint64_t address, size;

	for (unsigned i = 0; site->libraries && i < site->libraries->len; i++) {
		struct gp_object *object = site->libraries->pdata[i];

		/* A misspelt parameter must not find some library's private `size` or `count`. */
		if (object == site->program
			    ? gp_object_find_variable(object, symbol, &address, &size)
			    : gp_object_exports_variable(object, symbol))
			return object;
		if (exports_thread_local(object, symbol))
			return object;
	}
	return NULL;
}
