#include "symbols/function.h"

#include "symbols/eh_frame.h"
#include "symbols/names.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#include <string.h>

enum {
	DEEPEST_NESTING = 8
};

/* Among aliases: with a size, not weak, global, with the fewest leading underscores, longest. */
static bool is_better(const struct gp_symbol *a, const struct gp_symbol *b)
{
	size_t a_underscores = strspn(a->name, "_"), b_underscores = strspn(b->name, "_");

	if (!a->size != !b->size)
		return a->size;
	if ((a->binding == STB_WEAK) != (b->binding == STB_WEAK))
		return b->binding == STB_WEAK;
	if ((a->binding == STB_GLOBAL) != (b->binding == STB_GLOBAL))
		return a->binding == STB_GLOBAL;
	if (a_underscores != b_underscores)
		return a_underscores < b_underscores;
	return strlen(a->name) > strlen(b->name);
}

static void add_symbols(const GArray *symbols, bool is_go, GArray *functions)
{
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;
	uint64_t covered = 0;

	for (size_t i = 0; i < symbols->len;) {
		const struct gp_symbol *best = &all[i];
		struct gp_function function = { .address = best->address };

		for (; i < symbols->len && all[i].address == function.address; i++) {
			function.size = MAX(function.size, all[i].size);
			if (is_better(&all[i], best))
				best = &all[i];
		}
		if (!function.size && function.address < covered)
			continue; /* a label inside a function */
		function.symbol = best->name;
		function.is_cold = !is_go && gp_symbol_is_cold(best->name);
		covered = MAX(covered, function.address + function.size);
		g_array_append_val(functions, function);
	}
}

/* At one address the first wins, and takes from the others what it lacks. */
static void merge(GArray *functions)
{
	struct gp_function *all = (struct gp_function *)functions->data;
	unsigned kept = 0;

	GP_EACH(const struct gp_function, next, functions) {
		struct gp_function *last = kept ? &all[kept - 1] : NULL;

		if (last && last->address == next->address) {
			last->size = last->size ? last->size : next->size;
			last->lsda = last->lsda ? last->lsda : next->lsda;
		} else if (!last || next->symbol || !gp_function_holds(last, next->address)) {
			all[kept++] = *next;
		}
	}
	g_array_set_size(functions, kept);
}

static uint64_t end_of_section(struct gp_object *object, uint64_t address)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;

	while ((section = elf_nextscn(gp_object_elf(object), section)))
		if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR &&
		    address - header.sh_addr < header.sh_size)
			return header.sh_addr + header.sh_size;
	return UINT64_MAX;
}

/* A symbol of no size reaches to the next function, and none reaches past its segment. */
static void settle_sizes(struct gp_object *object, GArray *functions)
{
	uint64_t next = UINT64_MAX;

	for (size_t i = functions->len; i--;) {
		struct gp_function *function = &g_array_index(functions, struct gp_function, i);
		const struct gp_segment *segment = gp_object_segment_at(object, function->address);
		uint64_t room = segment ? segment->address + segment->size - function->address
					: UINT64_MAX - function->address;

		if (!function->size && (segment || next != UINT64_MAX))
			function->size = MIN(next, end_of_section(object, function->address)) -
					 function->address;
		function->size = MIN(function->size, room);
		next = function->address;
	}
}

static void clear_function(void *function)
{
	g_free(((struct gp_function *)function)->name);
}

static void list_functions(struct gp_object *object, void *state)
{
	GArray *functions = *(GArray **)state =
		g_array_new(FALSE, FALSE, sizeof(struct gp_function));

	add_symbols(gp_object_symbols(object), gp_object_is_go(object), functions);
	gp_add_stubs(object, functions);
	gp_add_fdes(object, functions);
	gp_sort_by_address(functions);
	merge(functions);
	g_array_set_clear_func(functions, clear_function);
	settle_sizes(object, functions);
}

struct gp_function *gp_object_functions(struct gp_object *object, size_t *count)
{
	static const struct gp_state_type type = { sizeof(GArray *), list_functions,
						   gp_array_clear };
	const GArray *functions = *(GArray **)gp_object_state(object, &type);

	*count = functions->len;
	return (struct gp_function *)functions->data;
}

struct gp_function *gp_function_at(struct gp_object *object, uint64_t address)
{
	size_t count;
	struct gp_function *functions = gp_object_functions(object, &count);
	size_t after = gp_first_from(functions, count, sizeof(*functions), address + 1);

	/* In assembly, one function can lie inside another. */
	for (size_t i = after; i > 0 && after - i < DEEPEST_NESTING; i--)
		if (gp_function_holds(&functions[i - 1], address))
			return &functions[i - 1];
	return NULL;
}

const char *gp_function_name(struct gp_function *function)
{
	if (!function->name && function->symbol)
		function->name = gp_demangle(function->symbol);
	return function->name ? function->name : function->symbol;
}

const char *gp_object_function_at(struct gp_object *object, uint64_t address, uint64_t *start)
{
	struct gp_function *function = gp_function_at(object, address);

	if (function && start)
		*start = function->address;
	return function ? gp_function_name(function) : NULL;
}
