#include "symbols/dies.h"

#include "symbols/function.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

#include <dwarf.h>

const char *gp_die_linkage_name(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

	if (!name)
		name = dwarf_formstring(
			dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));
	return name && gp_symbol_is_mangled(name) ? name : NULL;
}

bool gp_unit_is_c(Dwarf_Die *unit)
{
	int language = dwarf_srclang(unit);

	return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
	       language == DW_LANG_C11;
}

bool gp_die_follow(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	Dwarf_Attribute value;
	Dwarf_Die other;

	if (!dwarf_formref_die(dwarf_attr(die, attribute, &value), &other))
		return false;
	*out = other;
	return true;
}

bool gp_die_flag(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute value;
	bool flag;

	return !dwarf_formflag(dwarf_attr_integrate(die, attribute, &value), &flag) && flag;
}

GArray *gp_ranges_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct gp_range));
}

void gp_ranges_add_die(GArray *ranges, Dwarf_Die *die)
{
	struct gp_range range;
	Dwarf_Addr base;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
		if (range.start < range.end)
			g_array_append_val(ranges, range);
}

bool gp_unit_is_fortran(Dwarf_Die *unit)
{
	int language = dwarf_srclang(unit);

	return language == DW_LANG_Fortran77 || language == DW_LANG_Fortran90 ||
	       language == DW_LANG_Fortran95 || language == DW_LANG_Fortran03 ||
	       language == DW_LANG_Fortran08;
}

uint64_t gp_die_number(Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute value;
	Dwarf_Word number;

	return dwarf_formudata(dwarf_attr_integrate(die, attribute, &value), &number) ? 0 : number;
}

Dwarf_Die gp_die_origin(Dwarf_Die die)
{
	for (int steps = 0; steps < 4 && gp_die_follow(&die, DW_AT_abstract_origin, &die);)
		steps++;
	return die;
}

uint64_t gp_subprogram_entry(struct gp_object *object, Dwarf_Die *function)
{
	Dwarf_Addr base, start, end, first = 0;

	/* GCC lists the entry's range first. With a section for each block, Clang lists it last. */
	for (ptrdiff_t at = 0; (at = dwarf_ranges(function, at, &base, &start, &end)) > 0;) {
		const struct gp_function *part = gp_function_at(object, start);

		if (part && !part->is_cold)
			return start;
		first = first ? first : start;
	}
	return first;
}

static bool names_llvm(const char *text, size_t size)
{
	return memmem(text, size, "clang", strlen("clang")) ||
	       memmem(text, size, "rustc", strlen("rustc")) ||
	       memmem(text, size, "flang", strlen("flang"));
}

bool gp_built_by_llvm(struct gp_object *object, uint64_t address)
{
	const char *producer = NULL;
	Dwarf_Attribute attribute;
	Dwarf_Die unit, contents;
	const Elf_Data *comment;
	GElf_Shdr header;

	if (gp_unit_at(object, address, &unit)) {
		gp_unit_contents(object, &unit, &contents);
		producer = dwarf_formstring(dwarf_attr(&contents, DW_AT_producer, &attribute));
	}
	if (producer)
		return !g_str_has_prefix(producer, "GNU") && names_llvm(producer, strlen(producer));
	comment = elf_getdata(gp_elf_section(gp_object_elf(object), ".comment", &header), NULL);
	return (comment && comment->d_buf && names_llvm(comment->d_buf, comment->d_size)) ||
	       gp_object_is_rust(object);
}
