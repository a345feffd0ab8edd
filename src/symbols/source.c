#include "symbols/source.h"

#include "symbols/dies.h"
#include "symbols/function.h"
#include "symbols/kernel.h"
#include "symbols/names.h"

#include <dwarf.h>

struct unit_range {
	uint64_t start, end;
	Dwarf_Die unit;
};

struct index {
	GArray *units;	       /* struct unit_range */
	GHashTable *functions; /* a unit's entry -> a GArray of struct function_range */
};

/* What linkers write for the address of code that they dropped. */
static bool is_dropped(uint64_t address)
{
	return address <= 1 || address >= UINT64_MAX - 1;
}

/* Clang writes no .debug_aranges, so the units' own ranges are indexed. */
static void index_units(struct gp_object *object, void *state)
{
	struct index *index = state;
	GArray *ranges = index->units = g_array_new(FALSE, FALSE, sizeof(struct unit_range));
	Dwarf *dwarf = gp_object_dwarf(object);
	struct unit_range range;
	Dwarf_CU *unit = NULL;

	while (!dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &range.unit, NULL)) {
		Dwarf_Addr base;

		for (ptrdiff_t at = 0;
		     (at = dwarf_ranges(&range.unit, at, &base, &range.start, &range.end)) > 0;)
			if (!is_dropped(range.start) && range.start < range.end)
				g_array_append_val(ranges, range);
	}
	gp_sort_by_address(ranges);
	index->functions = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
}

static void clear_index(void *state)
{
	struct index *index = state;

	g_array_unref(index->units);
	g_hash_table_unref(index->functions);
}

static struct index *index_of(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct index), index_units, clear_index };

	return gp_object_state(object, &type);
}

bool gp_unit_at(struct gp_object *object, uint64_t address, Dwarf_Die *unit)
{
	const GArray *units = index_of(object)->units;
	const struct unit_range *ranges = (const struct unit_range *)units->data;
	size_t after = gp_first_from(ranges, units->len, sizeof(*ranges), address + 1);

	if (!after || address >= ranges[after - 1].end)
		return false;
	*unit = ranges[after - 1].unit;
	return true;
}

const char *gp_unit_path(struct gp_object *object, Dwarf_Die *unit, const char *file)
{
	Dwarf_Attribute attribute;
	const char *directory = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute));
	g_autofree char *path = NULL;

	if (!file || !directory || g_path_is_absolute(file) ||
	    (!g_path_is_absolute(directory) && g_str_has_prefix(file, directory)))
		return file;
	path = g_build_filename(directory, file, NULL);
	return gp_object_intern(object, path);
}

/* The object that has the debug information, and the address as that one has it. */
static struct gp_object *described_by(struct gp_object *object, uint64_t *address)
{
	uint64_t slide = 0;

	if (gp_object_is_kernel(object))
		object = gp_kernel_vmlinux(object, &slide);
	*address -= slide;
	return object;
}

bool gp_source_line_at(struct gp_object *object, uint64_t address, struct gp_source_frame *out)
{
	Dwarf_Line *line;
	Dwarf_Die unit;
	int number;

	object = described_by(object, &address);
	line = object && gp_unit_at(object, address, &unit) ? dwarf_getsrc_die(&unit, address)
							    : NULL;
	if (!line || dwarf_lineno(line, &number))
		return false;
	*out = (struct gp_source_frame){
		.file = gp_unit_path(object, &unit, dwarf_linesrc(line, NULL, NULL)),
		.line = number,
	};
	return true;
}

struct function_range {
	uint64_t start, end;
	Dwarf_Die die;
};

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_SCOPE bounds it */
static void index_functions(Dwarf_Die *parent, unsigned depth, GArray *ranges)
{
	struct function_range range;

	if (depth > GP_DEEPEST_SCOPE || dwarf_child(parent, &range.die))
		return;
	do {
		Dwarf_Addr base;

		for (ptrdiff_t at = 0;
		     dwarf_tag(&range.die) == DW_TAG_subprogram &&
		     (at = dwarf_ranges(&range.die, at, &base, &range.start, &range.end)) > 0;)
			if (!is_dropped(range.start) && range.start < range.end)
				g_array_append_val(ranges, range);
		if (dwarf_tag(&range.die) != DW_TAG_inlined_subroutine)
			index_functions(&range.die, depth + 1, ranges);
	} while (!dwarf_siblingof(&range.die, &range.die));
}

/*
 * gold gives what was in a dropped section its offset in that section for an address. Such a record
 * is told from a real one by matching no function that the object has.
 */
static void remove_dropped(struct gp_object *object, Dwarf_Die *unit, GArray *ranges)
{
	Dwarf_Addr base, start, end, dropped_size = 0;
	unsigned kept = 0;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(unit, at, &base, &start, &end)) > 0;)
		dropped_size = MAX(dropped_size, start ? 0 : end);
	GP_EACH(const struct function_range, range, ranges) {
		const struct gp_function *function =
			range->end <= dropped_size ? gp_function_at(object, range->start) : NULL;

		if (range->end > dropped_size || (function && function->address == range->start &&
						  function->size == range->end - range->start))
			g_array_index(ranges, struct function_range, kept++) = *range;
	}
	g_array_set_size(ranges, kept);
}

bool gp_subprogram_at(struct gp_object *object, uint64_t address, Dwarf_Die *function)
{
	const struct function_range *first;
	Dwarf_Die unit, contents;
	GArray *ranges;
	size_t after;

	if (!gp_unit_at(object, address, &unit))
		return false;
	ranges = g_hash_table_lookup(index_of(object)->functions, unit.addr);
	if (!ranges) {
		ranges = g_array_new(FALSE, FALSE, sizeof(struct function_range));
		gp_unit_contents(object, &unit, &contents);
		index_functions(&contents, 0, ranges);
		remove_dropped(object, &unit, ranges);
		gp_sort_by_address(ranges);
		g_hash_table_insert(index_of(object)->functions, unit.addr, ranges);
	}
	first = (const struct function_range *)ranges->data;
	after = gp_first_from(first, ranges->len, sizeof(*first), address + 1);
	if (!after || address >= first[after - 1].end)
		return false;
	*function = first[after - 1].die;
	return true;
}

bool gp_subprogram_is_kept(struct gp_object *object, Dwarf_Die *function)
{
	Dwarf_Addr base, start, end;
	Dwarf_Die kept;

	return dwarf_ranges(function, 0, &base, &start, &end) > 0 &&
	       gp_subprogram_at(object, start, &kept) && kept.addr == function->addr;
}

/* Moves `scope` to its block or inlined copy around the address. */
static bool descend(Dwarf_Die *scope, uint64_t address)
{
	Dwarf_Die child;

	if (dwarf_child(scope, &child))
		return false;
	do {
		int tag = dwarf_tag(&child);

		if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
		    dwarf_haspc(&child, address) > 0) {
			*scope = child;
			return true;
		}
	} while (!dwarf_siblingof(&child, &child));
	return false;
}

static const char *function_name(struct gp_object *object, Dwarf_Die *die)
{
	const char *symbol = gp_die_linkage_name(die);
	g_autofree char *name = symbol ? gp_demangle(symbol) : NULL;

	return name ? gp_object_intern(object, name) : dwarf_diename(die);
}

struct gp_source_frame gp_call_site(struct gp_object *object, Dwarf_Die *copy)
{
	struct gp_source_frame frame = { 0 };
	Dwarf_Attribute attribute;
	Dwarf_Files *files;
	Dwarf_Word number;
	Dwarf_Die unit;

	if (!dwarf_formudata(dwarf_attr(copy, DW_AT_call_line, &attribute), &number))
		frame.line = number;
	if (dwarf_diecu(copy, &unit, NULL, NULL) && !dwarf_getsrcfiles(&unit, &files, NULL) &&
	    !dwarf_formudata(dwarf_attr(copy, DW_AT_call_file, &attribute), &number))
		frame.file = gp_unit_path(object, &unit, dwarf_filesrc(files, number, NULL, NULL));
	return frame;
}

size_t gp_scopes_at(struct gp_object *object, uint64_t address, Dwarf_Die scopes[GP_DEEPEST_SCOPE])
{
	size_t depth = 0;
	Dwarf_Die scope;

	if (!gp_subprogram_at(object, address, &scope))
		return 0;
	do {
		if (dwarf_tag(&scope) != DW_TAG_lexical_block)
			scopes[depth++] = scope;
	} while (depth < GP_DEEPEST_SCOPE && descend(&scope, address));
	return depth;
}

size_t gp_source_frames_at(struct gp_object *object, uint64_t address,
			   struct gp_source_frame *frames, size_t capacity)
{
	struct gp_source_frame place = { 0 };
	Dwarf_Die scopes[GP_DEEPEST_SCOPE];
	size_t depth, count = 0;

	object = described_by(object, &address);
	depth = object ? gp_scopes_at(object, address, scopes) : 0;
	if (depth)
		gp_source_line_at(object, address, &place);
	while (depth-- && count < capacity) {
		place.function = function_name(object, &scopes[depth]);
		frames[count++] = place;
		place = gp_call_site(object, &scopes[depth]);
	}
	return count;
}
