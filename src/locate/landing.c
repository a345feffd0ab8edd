/*
 * Where longjmp and the unwinders leave for a frame further up: an indirect jump or a return, just
 * after the stack pointer was given a value from elsewhere. The functions that do it are internal,
 * and so have no names in a stripped library; they are found from the exported ones.
 */
#include "locate/match.h"
#include "locate/summary.h"
#include "symbols/symtab.h"

enum {
	DEEPEST_CALL = 3,
	LARGEST_SEARCHED_WHOLE = 512 /* functions */
};

static const struct root {
	const char *name;
	unsigned depth; /* of calls, down to the function that jumps */
} roots[] = {
	{ "longjmp", DEEPEST_CALL },
	{ "_longjmp", DEEPEST_CALL },
	{ "siglongjmp", DEEPEST_CALL },
	{ "__longjmp_chk", DEEPEST_CALL },
	{ "__longjmp", 0 },
	{ "____longjmp_chk", 0 },
	{ "_Unwind_RaiseException", 0 },
	{ "_Unwind_Resume", 0 },
	{ "_Unwind_Resume_or_Rethrow", 0 },
	{ "_Unwind_ForcedUnwind", 0 },
	{ "__libunwind_Registers_x86_64_jumpto", 0 },
	{ "__libunwind_Registers_arm64_jumpto", 0 },
	{ "_Ux86_64_setcontext", 0 },
};

/* Signs of LLVM's libunwind and of the other one, which reach their last jump through pointers. */
static const char *const resumers[] = { "unw_resume", "_ULx86_64_resume", "_ULaarch64_resume" };

static void add_landings(struct gp_object *object, struct gp_function *function, GArray *sites)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	bool switched = false;

	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];
		struct gp_site site = gp_site_at(object, GP_SITE_LANDING, at);

		switched |= gp_switches_stack(gp_object_isa(object), at);
		if (at->flow == GP_FLOW_NEXT || at->flow == GP_FLOW_BRANCH)
			continue;
		site.frame = (struct gp_operand){
			.kind = GP_OPERAND_REGISTER,
			.reg = gp_object_isa(object)->stack_pointer,
			.size = 8,
			.offset = at->flow == GP_FLOW_RETURN ? gp_object_isa(object)->pushed_by_call
							     : 0,
		};
		if (switched && at->probeable &&
		    (at->flow == GP_FLOW_JUMP_INDIRECT || at->flow == GP_FLOW_RETURN))
			g_array_append_val(sites, site);
		switched = false;
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static void search(struct gp_object *object, uint64_t address, unsigned depth, GHashTable *seen,
		   GArray *sites)
{
	struct gp_function *function = gp_function_at(object, address);
	const struct gp_summary *summary;

	if (!function || function->is_stub || !g_hash_table_add(seen, function))
		return;
	add_landings(object, function, sites);
	if (!depth)
		return;
	summary = gp_summary_of(object, function);
	GP_EACH(const uint64_t, callee, summary->callees)
		search(object, *callee, depth - 1, seen, sites);
	GP_EACH(const struct gp_exit, exit, summary->exits)
		if (exit->target)
			search(object, exit->target, depth - 1, seen, sites);
}

static void search_whole(struct gp_object *object, GHashTable *seen, GArray *sites)
{
	size_t count;
	const struct gp_function *functions = gp_object_functions(object, &count);

	for (size_t i = 0; count <= LARGEST_SEARCHED_WHOLE && i < count; i++) {
		/* Its assembly has no unwinding table, and so lies between the known functions. */
		struct gp_function gap = { functions[i].address + functions[i].size };
		const struct gp_segment *segment = gp_object_segment_at(object, gap.address);

		search(object, functions[i].address, 0, seen, sites);
		if (!segment || !segment->executable ||
		    (i + 1 < count && functions[i + 1].address <= gap.address))
			continue;
		gap.size = (i + 1 < count ? functions[i + 1].address
					  : segment->address + segment->size) -
			   gap.address;
		add_landings(object, &gap, sites);
	}
}

void gp_locate_landings(struct gp_object *object, GArray *sites)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);

	if (!gp_object_isa(object))
		return;
	GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object)) {
		for (size_t i = 0; i < G_N_ELEMENTS(roots); i++)
			if (*symbol->name == *roots[i].name &&
			    g_str_equal(symbol->name, roots[i].name))
				search(object, symbol->address, roots[i].depth, seen, sites);
		for (size_t i = 0; gp_object_is_stripped(object) && i < G_N_ELEMENTS(resumers); i++)
			if (g_str_equal(symbol->name, resumers[i]))
				search_whole(object, seen, sites);
	}
}
