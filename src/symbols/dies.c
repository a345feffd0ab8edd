#include "symbols/dies.h"

#include "symbols/names.h"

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

void gp_unit_contents(Dwarf_Die *unit, Dwarf_Die *contents)
{
	uint8_t type;

	/* With split DWARF, the entries are in a .dwo file. */
	if (dwarf_cu_info(unit->cu, NULL, &type, NULL, contents, NULL, NULL, NULL) ||
	    type != DW_UT_skeleton || !contents->cu)
		*contents = *unit;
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
