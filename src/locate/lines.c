#include "locate/lines.h"

#include "locate/calls.h"
#include "locate/graph.h"
#include "locate/region.h"
#include "symbols/dies.h"

#include <dwarf.h>

/* The lines' code in one function, or in one inlined copy of the function that they are in. */
struct group {
	GArray *ranges;
	uint64_t address;
	bool anchored; /* its statements stay where the source has them */
};

struct search {
	struct gp_object *object;
	const struct gp_point *point;
	char *absolute;
	const char *tail; /* the file as typed, without any leading "./" or "../" */
	Dwarf_Die unit;
	GHashTable *verdicts; /* a file name of the debug information -> its path, or NULL */
	GHashTable *by_scope;
	GPtrArray *groups;
	GArray *starts, *other_starts; /* of statements on these lines, and on any other */
	const char *file, *other_file;
	struct gp_nearby_lines nearby;
};

/* The file's full path if it is the one that the point names, else NULL. */
static const char *wanted_path(struct search *search, const char *file)
{
	g_autofree char *path = NULL;
	void *verdict = NULL;
	size_t before;

	if (!file || g_hash_table_lookup_extended(search->verdicts, file, NULL, &verdict))
		return verdict;
	path = g_canonicalize_filename(gp_unit_path(search->object, &search->unit, file), "/");
	before = strlen(path) - MIN(strlen(search->tail), strlen(path));
	if (g_str_equal(path, search->absolute) ||
	    (before && path[before - 1] == '/' && g_str_equal(path + before, search->tail)))
		verdict = (void *)gp_object_intern(search->object, path);
	g_hash_table_insert(search->verdicts, (void *)file, verdict);
	return verdict;
}

static bool is_wanted(struct search *search, const char *file, unsigned line)
{
	const char *path = line ? wanted_path(search, file) : NULL;

	if (!path)
		return false;
	search->nearby.has_file = true;
	if (line < search->point->first_line) {
		search->nearby.before = MAX(search->nearby.before, line);
		return false;
	}
	if (line > search->point->last_line) {
		search->nearby.after =
			search->nearby.after ? MIN(search->nearby.after, line) : line;
		return false;
	}
	if (search->file && search->file != path)
		search->other_file = path;
	else
		search->file = path;
	return true;
}

static bool is_called_here(struct search *search, Dwarf_Die *copy)
{
	struct gp_source_frame site = gp_call_site(search->object, copy);

	return is_wanted(search, site.file, site.line);
}

static void group_free(void *data)
{
	g_array_unref(((struct group *)data)->ranges);
	g_free(data);
}

/* The outermost frame on the lines decides: code inlined there is theirs. */
static void add_range(struct search *search, uint64_t start, uint64_t end)
{
	struct gp_range range = { start, end };
	Dwarf_Die scopes[GP_DEEPEST_SCOPE];
	size_t depth = gp_scopes_at(search->object, start, scopes), outermost = 1;
	const void *key = gp_function_at(search->object, start);
	struct group *group;

	if (!key || start >= end)
		return;
	while (outermost < depth && !is_called_here(search, &scopes[outermost]))
		outermost++;
	if (depth)
		key = scopes[outermost - 1].addr;
	group = g_hash_table_lookup(search->by_scope, key);
	if (!group) {
		group = g_new0(struct group, 1);
		/* GCC marks the true start of each statement; LLVM marks every change of line. */
		*group = (struct group){ gp_ranges_new(), start,
					 !gp_built_by_llvm(search->object, start) };
		g_ptr_array_add(search->groups, group);
		g_hash_table_insert(search->by_scope, (void *)key, group);
	}
	g_array_append_val(group->ranges, range);
}

static void read_rows(struct search *search)
{
	Dwarf_Lines *lines;
	size_t count = 0;

	dwarf_getsrclines(&search->unit, &lines, &count);
	for (size_t i = 0; i + 1 < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(lines, i);
		bool ends, is_statement, wanted;
		Dwarf_Addr start, end;
		Dwarf_Die owner;
		int line;

		if (dwarf_lineendsequence(row, &ends) || ends || dwarf_lineaddr(row, &start) ||
		    dwarf_lineaddr(dwarf_onesrcline(lines, i + 1), &end) ||
		    dwarf_lineno(row, &line) || dwarf_linebeginstatement(row, &is_statement) ||
		    !gp_unit_at(search->object, start, &owner) || owner.addr != search->unit.addr)
			continue;
		wanted = is_wanted(search, dwarf_linesrc(row, NULL, NULL), line);
		if (wanted)
			add_range(search, start, end);
		if (is_statement && line)
			gp_addresses_add(wanted ? search->starts : search->other_starts, start);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): GP_DEEPEST_SCOPE bounds it */
static void read_inlined_calls(struct search *search, Dwarf_Die *parent, bool kept, unsigned depth)
{
	Dwarf_Die die;

	if (depth > GP_DEEPEST_SCOPE || dwarf_child(parent, &die))
		return;
	do {
		Dwarf_Addr base, start, end;

		if (dwarf_tag(&die) == DW_TAG_subprogram) {
			read_inlined_calls(search, &die,
					   gp_subprogram_is_kept(search->object, &die), depth + 1);
			continue;
		}
		if (dwarf_tag(&die) != DW_TAG_inlined_subroutine || !kept ||
		    !is_called_here(search, &die)) {
			read_inlined_calls(search, &die, kept, depth + 1);
			continue;
		}
		for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &start, &end)) > 0;)
			add_range(search, start, end);
	} while (!dwarf_siblingof(&die, &die));
}

static bool unit_has_file(struct search *search)
{
	Dwarf_Files *files;
	size_t count = 0;

	dwarf_getsrcfiles(&search->unit, &files, &count);
	for (size_t i = 0; i < count; i++)
		if (wanted_path(search, dwarf_filesrc(files, i, NULL, NULL)))
			return true;
	return false;
}

static void search_clear(struct search *search)
{
	g_free(search->absolute);
	g_hash_table_unref(search->verdicts);
	g_hash_table_unref(search->by_scope);
	g_ptr_array_unref(search->groups);
	g_array_unref(search->starts);
	g_array_unref(search->other_starts);
}

static void search_lines(struct search *search, struct gp_object *object,
			 const struct gp_point *point)
{
	Dwarf *dwarf = gp_object_dwarf(object);
	Dwarf_CU *next = NULL;
	Dwarf_Die contents;

	*search = (struct search){
		.object = object,
		.point = point,
		.absolute = g_canonicalize_filename(point->name, NULL),
		.tail = point->name,
		.verdicts = g_hash_table_new(NULL, NULL),
		.by_scope = g_hash_table_new(NULL, NULL),
		.groups = g_ptr_array_new_with_free_func(group_free),
		.starts = gp_addresses_new(),
		.other_starts = gp_addresses_new(),
	};
	while (g_str_has_prefix(search->tail, "./") || g_str_has_prefix(search->tail, "../"))
		search->tail = strchr(search->tail, '/') + 1;
	while (!dwarf_get_units(dwarf, next, &next, NULL, NULL, &search->unit, NULL)) {
		if (!unit_has_file(search))
			continue;
		read_rows(search);
		gp_unit_contents(object, &search->unit, &contents);
		read_inlined_calls(search, &contents, false, 0);
	}
	gp_addresses_sort(search->starts);
	gp_addresses_sort(search->other_starts);
}

struct gp_nearby_lines gp_nearby_lines(struct gp_object *object, const struct gp_point *point)
{
	struct search search;

	search_lines(&search, object, point);
	search.nearby.has_statement = search.starts->len || search.groups->len;
	search_clear(&search);
	return search.nearby;
}

/* Sets arrives[node] where a statement of the line starts and the one before was another's. */
static void find_arrivals(const struct search *search, const struct gp_graph *graph, bool *arrives)
{
	g_autofree bool *from_elsewhere = g_new0(bool, graph->count);

	from_elsewhere[graph->entry] = true;
	/* The second round takes in the edges that close loops. */
	for (unsigned step = 0; step < 2 * graph->count; step++) {
		unsigned node = graph->order[step % graph->count];
		bool starts = gp_addresses_contain(search->starts, graph->nodes[node].address);
		bool other = gp_addresses_contain(search->other_starts, graph->nodes[node].address);

		arrives[node] = starts && (from_elsewhere[node] || other);
		GP_EACH_SUCCESSOR(next, graph, node)
			from_elsewhere[*next] |= other || (!starts && from_elsewhere[node]);
	}
}

static void add_hit(struct gp_object *object, const struct gp_graph *graph, unsigned node,
		    struct gp_match *match)
{
	const struct gp_node *at = &graph->nodes[node];
	const struct gp_instruction *instruction =
		gp_next_probeable(object, at->body, at->instruction);
	g_autofree char *place = gp_place_name(object, at->address);
	struct gp_site site;

	if (!instruction) {
		gp_match_mark(match, "some of its code cannot be probed",
			      "its code at %s cannot be probed, and does not fire", place);
		return;
	}
	site = gp_site_at(object, GP_SITE_HIT, instruction);
	g_array_append_val(gp_match_add_copy(match, object, graph->function)->sites, site);
}

static void add_hits(struct search *search, struct gp_match *match)
{
	g_autoptr(GHashTable) done = g_hash_table_new(NULL, NULL);

	/* With Clang, a line that only calls an inlined function has no statement. */
	for (unsigned i = 0, none = !search->starts->len; none && i < search->groups->len; i++)
		gp_addresses_add(search->starts,
				 ((const struct group *)search->groups->pdata[i])->address);
	gp_addresses_sort(search->starts);
	GP_EACH(const uint64_t, start, search->starts) {
		const struct gp_graph *graph = gp_graph_at(search->object, *start);
		g_autofree bool *arrives = NULL;

		if (!graph || !g_hash_table_add(done, graph->function))
			continue;
		arrives = g_new0(bool, graph->count);
		find_arrivals(search, graph, arrives);
		for (unsigned node = 0; node < graph->count; node++)
			if (arrives[node])
				add_hit(search->object, graph, node, match);
	}
}

static struct gp_error *add_matches(struct search *search, unsigned flags, GPtrArray *matches)
{
	g_autoptr(gp_match) match = gp_match_new(search->point->text);
	g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);

	if (search->other_file)
		return gp_error_new(GP_ERROR_USAGE, "write more of its path",
				    "%s could be %s or %s", search->point->name, search->file,
				    search->other_file);
	if (!(flags & GP_LOCATE_SPAN))
		add_hits(search, match);
	for (unsigned i = 0; flags & GP_LOCATE_SPAN && i < search->groups->len; i++) {
		const struct group *group = search->groups->pdata[i];
		struct gp_region region = { group->ranges, group->anchored ? search->starts : NULL,
					    claimed };

		gp_add_region(search->object, &region, flags, match);
	}
	if (!match->copies->len && match->note)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "choose another line",
				    "cannot probe %s: %s", match->name, match->note);
	if (match->copies->len)
		g_ptr_array_add(matches, g_steal_pointer(&match));
	return NULL;
}

struct gp_error *gp_locate_lines(struct gp_object *object, const struct gp_point *point,
				 unsigned flags, GPtrArray *matches)
{
	struct gp_error *error;
	struct search search;

	/* libc has a main.c and a loop.c too. */
	if (!point->object && gp_is_system_library(object))
		return NULL;
	search_lines(&search, object, point);
	error = add_matches(&search, flags, matches);
	search_clear(&search);
	return error;
}
