/*
 * A span follows its thread. Where a call can be suspended, the thread goes on with other work, and
 * the span's numbers belong to no single call. This file finds such calls, so that they are marked.
 */
#include "plan/yielding.h"

#include "locate/summary.h"
#include "plan/binder.h"
#include "symbols/dies.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

#include <string.h>

#define MOST_FUNCTIONS_WALKED 256

#define FIBRE_MARK                                                                                 \
	"the call can switch to another coroutine's stack, and spans follow threads: calls "       \
	"that interleave are lost or mixed"
#define COROUTINE_MARK                                                                             \
	"it is a coroutine or an async fn, and its spans hold only the call that creates it, "     \
	"not its body"

/* Of libc, Boost.Context, the two libcos, libcoro, libaco and minicoro. */
static const char *const switches[] = {
	"swapcontext", "setcontext",	"jump_fcontext", "ontop_fcontext", "co_switch",
	"coctx_swap",  "coro_transfer", "acosw",	 "mco_yield",	   NULL,
};

struct runtime {
	bool has_fibres;
	/* The symbol, and the name, of a function that may create a coroutine -> its body. */
	GHashTable *bodies;
};

static void add_cxx_body(GHashTable *bodies, struct gp_function *body)
{
	g_autofree char *stem = g_strndup(body->symbol, strcspn(body->symbol, "."));

	/* GCC names the body after its frame's type, whose name ends in the creator's symbol. */
	for (const char *symbol = stem; symbol; symbol = strstr(symbol + 1, "_Z")) {
		char *name = gp_source_name(symbol, false);

		g_hash_table_insert(bodies, g_strdup(symbol), body);
		if (name)
			g_hash_table_insert(bodies, name, body);
	}
}

static void add_rust_body(GHashTable *bodies, struct gp_function *body)
{
	static const char *const suffixes[] = { "::{{closure}}", "::{closure#0}" };
	g_autofree char *name = gp_source_name(body->symbol, false);

	for (size_t i = 0; name && i < G_N_ELEMENTS(suffixes); i++)
		if (g_str_has_suffix(name, suffixes[i]))
			g_hash_table_insert(
				bodies, g_strndup(name, strlen(name) - strlen(suffixes[i])), body);
}

static void init_runtime(struct gp_object *object, void *state)
{
	struct runtime *runtime = state;
	/* It defines the switches for others. */
	bool is_libc = gp_object_find_function(object, "gnu_get_libc_version", &(uint64_t){ 0 }) &&
		       strstr(gp_object_path(object), "libc.so");
	size_t count;
	struct gp_function *functions = gp_object_functions(object, &count);

	runtime->bodies = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	for (const char *const *name = switches; *name && !is_libc; name++)
		runtime->has_fibres |= gp_object_imports(object, *name) ||
				       gp_object_find_function(object, *name, &(uint64_t){ 0 });
	for (size_t i = 0; i < count; i++) {
		const char *symbol = functions[i].symbol;

		if (!symbol || *symbol != '_')
			continue;
		if (g_str_has_suffix(symbol, ".actor") || g_str_has_suffix(symbol, ".resume"))
			add_cxx_body(runtime->bodies, &functions[i]);
		else if (strstr(symbol, "closure$u7d$$u7d$17h") || g_str_has_prefix(symbol, "_RNC"))
			add_rust_body(runtime->bodies, &functions[i]);
	}
}

static void clear_runtime(void *state)
{
	g_hash_table_unref(((struct runtime *)state)->bodies);
}

/*
 * The body of an async fn has a closure's symbol, and only DWARF tells the two apart. Without that,
 * an async fn is known by calling nothing: it only stores its arguments in the future.
 */
static bool is_async_body(struct gp_object *object, const struct gp_function *body,
			  const struct gp_copy *creator)
{
	Dwarf_Die die;

	if (!gp_subprogram_at(object, body->address, &die))
		return creator->leaf;
	die = gp_die_origin(die);
	return dwarf_diename(&die) && g_str_has_prefix(dwarf_diename(&die), "{async_fn");
}

/* The function that runs the coroutine which this copy creates; or NULL. */
static struct gp_function *body_of(const struct runtime *runtime, struct gp_object *object,
				   const struct gp_match *match, const struct gp_copy *copy)
{
	const struct gp_function *function = gp_function_at(object, copy->address);
	const char *symbol = copy->inlined || !function ? NULL : function->symbol;
	struct gp_function *body = symbol ? g_hash_table_lookup(runtime->bodies, symbol) : NULL;

	if (body)
		return body;
	body = g_hash_table_lookup(runtime->bodies, match->name);
	/* An overload of a C++ coroutine has its name too, so a symbol decides if there is one. */
	if (body && gp_symbol_is_outlined(body->symbol))
		return symbol ? NULL : body;
	return body && is_async_body(object, body, copy) ? body : NULL;
}

static bool is_switch(const struct gp_function *function)
{
	g_autofree char *name =
		function->symbol ? g_strndup(function->symbol, strcspn(function->symbol, "@."))
				 : NULL;

	return name && g_strv_contains(switches, name + strspn(name, "_"));
}

static void visit(struct gp_object *object, GPtrArray *reached, uint64_t address)
{
	struct gp_function *function = gp_function_at(object, address);

	if (function && reached->len < MOST_FUNCTIONS_WALKED &&
	    !g_ptr_array_find(reached, function, NULL))
		g_ptr_array_add(reached, function);
}

/*
 * Whether the function's calls lead to a switch. In a program, a call that cannot be followed is
 * taken to. In a library it is not: some, such as libcrypto, have fibres that few programs use.
 * Nor is it in a program with a sanitizer, which defines a switch whether or not it is used.
 */
static bool reaches_switch(struct gp_object *object, uint64_t address)
{
	g_autofree char *file = g_path_get_basename(gp_object_path(object));
	g_autoptr(GPtrArray) reached = g_ptr_array_new();
	bool is_program =
		!strstr(file, ".so") &&
		!gp_object_find_function(object, "__interceptor_swapcontext", &(uint64_t){ 0 });

	visit(object, reached, address);
	for (unsigned i = 0; i < reached->len; i++) {
		struct gp_function *function = reached->pdata[i];
		const struct gp_summary *summary;

		if (is_switch(function))
			return true;
		if (function->is_stub)
			continue;
		summary = gp_summary_of(object, function);
		if (summary->opaque && is_program)
			return true;
		GP_EACH(const uint64_t, callee, summary->callees)
			visit(object, reached, *callee);
		GP_EACH(const struct gp_exit, exit, summary->exits)
			if (exit->target)
				visit(object, reached, exit->target);
	}
	return is_program && reached->len == MOST_FUNCTIONS_WALKED;
}

static void mark_coroutine(struct gp_gate *gate, const struct gp_function *body)
{
	g_autofree char *note = g_strdup_printf(
		"its body is %s: a gate on that has a span each time that it is resumed",
		body->symbol);

	gate->mark = COROUTINE_MARK;
	gp_notes_add(&gate->notes, GP_NOTE_LAYOUT, note);
}

void gp_gate_learn_yielding(struct gp_gate *gate, struct gp_object *object,
			    const struct gp_match *match)
{
	static const struct gp_state_type type = { sizeof(struct runtime), init_runtime,
						   clear_runtime };

	for (unsigned i = 0; i < match->copies->len && !gate->mark; i++) {
		const struct gp_copy *copy = match->copies->pdata[i];
		const struct runtime *runtime = gp_object_state(object, &type);
		const struct gp_function *body = body_of(runtime, object, match, copy);
		enum gp_yielding yielding = GP_YIELDS_NEVER;

		if (copy->go)
			yielding = copy->leaf ? GP_YIELDS_PERHAPS_GOROUTINE : GP_YIELDS_GOROUTINE;
		else if (body)
			mark_coroutine(gate, body);
		else if (runtime->has_fibres && !copy->leaf &&
			 reaches_switch(object, copy->address))
			gate->mark = FIBRE_MARK;
		else if (runtime->has_fibres && !copy->leaf)
			yielding = GP_YIELDS_PERHAPS_FIBRE;
		gate->yielding = MAX(gate->yielding, yielding);
	}
}

/*
 * A goroutine that goes on in another thread always leaves a span unclosed, so with none the
 * durations are right. One that comes back to its thread leaves no sign, and its events then hold
 * those of the goroutines that ran meanwhile.
 */
const char *gp_yielding_mark(const struct gp_gate *gate, unsigned event, bool any_unclosed)
{
	if (gate->yielding == GP_YIELDS_PERHAPS_FIBRE)
		return any_unclosed ? FIBRE_MARK : NULL;
	if (gate->yielding != GP_YIELDS_NEVER && any_unclosed)
		return "spans follow threads, not goroutines, and some calls left theirs: a span "
		       "may run from one call's entry to another's return";
	if (gate->yielding == GP_YIELDS_GOROUTINE && event && gate->rules.scope == GP_SCOPE_THREAD)
		return "spans follow threads, not goroutines: it includes whatever the thread ran "
		       "while a call waited";
	return NULL;
}
