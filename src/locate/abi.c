/*
 * Where no caller looks at a function's result, an optimiser stops computing it, and the register
 * holds whatever was last there. DWARF still gives the function its type, so the code has to tell.
 * The result is there if a caller reads it, or if the function puts something in the register that
 * it has no other use for.
 */
#include "locate/abi.h"

#include "locate/callers.h"
#include "locate/match.h"
#include "symbols/dies.h"
#include "symbols/go.h"
#include "symbols/names.h"
#include "symbols/symtab.h"

#include <dwarf.h>

enum {
	RESULT = 1U << 0, /* rax and x0 are both DWARF's register 0 */
	LONGEST_PROLOGUE = 8,
	MOST_TAIL_CALLS = 2,
	LOOK_AHEAD = 64,    /* instructions after a call */
	LOOK_THROUGH = 512, /* instructions of a function */
};

static bool is_local(struct gp_object *object, const struct gp_function *function)
{
	const GArray *symbols = gp_object_symbols(object);
	const struct gp_symbol *all = (const struct gp_symbol *)symbols->data;

	for (size_t i = gp_symbols_from(symbols, function->address);
	     i < symbols->len && all[i].address == function->address; i++)
		if (all[i].binding != STB_LOCAL)
			return false;
	return true;
}

bool gp_may_ignore_abi(struct gp_object *object, const struct gp_function *function)
{
	if (gp_is_go_function(object, function))
		return false;
	return (function->symbol && gp_symbol_is_clone(function->symbol)) ||
	       (is_local(object, function) && gp_built_by_llvm(object, function->address));
}

/* Without optimisation, a function starts by storing its first argument in its frame. */
bool gp_is_unoptimised(struct gp_object *object, const struct gp_function *function)
{
	const struct gp_isa *isa = gp_object_isa(object);
	uint64_t address = function->address;
	struct gp_instruction at;

	for (int i = 0; i < LONGEST_PROLOGUE && gp_object_decode(object, address, &at) &&
			at.flow == GP_FLOW_NEXT;
	     i++, address += at.length)
		if (at.reads & 1U << isa->arguments[0])
			return at.stores &&
			       (at.base == isa->frame_pointer || at.base == isa->stack_pointer);
	return false;
}

bool gp_keeps_abi_in_fact(struct gp_object *object, const struct gp_function *function)
{
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);

	return !(function->symbol && gp_symbol_is_clone(function->symbol)) &&
	       (gp_is_unoptimised(object, function) ||
		gp_find_callers(object, function, calls) == GP_CALLED_INDIRECTLY);
}

/* Whether the last value put in the register before this `ret` serves nothing else. */
static bool sets_result(const struct gp_body *body, const struct gp_instruction *at)
{
	while (at > body->instructions && (--at)->flow == GP_FLOW_NEXT) {
		if (at->writes & RESULT)
			return at->writes == RESULT && !at->stores &&
			       at->operation != GP_OP_SYSCALL;
		if (at->reads & RESULT)
			break;
	}
	return false;
}

/* Whether the code from `address` on reads a register, given as its bit, before it sets it. */
/* NOLINTNEXTLINE(misc-no-recursion): `budget` bounds it */
static bool reads_register(struct gp_object *object, uint32_t reg, uint64_t address,
			   unsigned *budget)
{
	uint32_t stack_pointer = 1U << gp_object_isa(object)->stack_pointer;
	struct gp_instruction at;

	while (*budget && gp_object_decode(object, address, &at)) {
		/* `xor %eax, %eax` clears it, and a `push %rax` only aligns the stack. */
		bool in_name_only = (at.writes & reg && at.source == at.destination &&
				     !at.has_memory && at.operation == GP_OP_OTHER) ||
				    (at.flow == GP_FLOW_NEXT && at.writes & stack_pointer);

		--*budget;
		if (at.reads & reg && !in_name_only && at.operation != GP_OP_NOP)
			return true;
		if (at.writes & reg ||
		    (at.flow != GP_FLOW_NEXT && !gp_instruction_jumps_directly(&at)))
			break;
		if (at.flow == GP_FLOW_BRANCH &&
		    reads_register(object, reg, gp_instruction_end(&at), budget))
			return true;
		address = at.flow == GP_FLOW_NEXT ? gp_instruction_end(&at) : at.target;
	}
	return false;
}

/* Whether the straight-line code before a call puts something in a register. */
static bool sets_for_call(struct gp_object *object, uint32_t reg, uint64_t address)
{
	struct gp_function *caller = gp_function_at(object, address);
	g_autoptr(gp_body) body = caller ? gp_body_new(object, caller) : NULL;
	const struct gp_instruction *at = body ? gp_body_find(body, address) : NULL;

	while (at && at > body->instructions && gp_instruction_falls_through(--at) &&
	       !gp_instruction_is_call(at))
		if (at->writes & reg)
			return true;
	return false;
}

bool gp_is_passed(struct gp_object *object, struct gp_function *function, uint8_t number)
{
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);
	uint32_t reg = 1U << number;

	if (reads_register(object, reg, function->address, &(unsigned){ LOOK_THROUGH }))
		return true;
	gp_find_callers(object, function, calls);
	GP_EACH(const struct gp_instruction, call, calls)
		if (!sets_for_call(object, reg, call->address))
			return false;
	return true;
}

/* Whether DWARF gives the function a result. */
static bool has_result(struct gp_object *object, const struct gp_function *function)
{
	Dwarf_Die die;

	return gp_subprogram_at(object, function->address, &die) &&
	       dwarf_hasattr_integrate(&die, DW_AT_type);
}

/* NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it */
static bool returns_result(struct gp_object *object, struct gp_function *function, unsigned depth)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	g_autoptr(GArray) calls = GP_ARRAY_OF(struct gp_instruction);
	bool may_set = false;

	for (const struct gp_instruction *at = body->instructions;
	     at < body->instructions + body->count; at++) {
		if (at->flow == GP_FLOW_RETURN && sets_result(body, at))
			return true;
		may_set |= at->writes & RESULT || gp_instruction_is_call(at) ||
			   at->flow == GP_FLOW_JUMP_INDIRECT ||
			   (at->target && !gp_function_holds(function, at->target));
	}
	/* GCC's callers keep their own values in registers that they know a callee leaves alone. */
	if (!may_set && gp_object_isa(object)->arguments[0] != 0)
		return false;
	gp_find_callers(object, function, calls);
	GP_EACH(const struct gp_instruction, call, calls) {
		struct gp_function *caller = gp_function_at(object, call->address);

		if (call->flow == GP_FLOW_CALL &&
		    reads_register(object, RESULT, gp_instruction_end(call),
				   &(unsigned){ LOOK_AHEAD }))
			return true;
		/* A tail call hands the result on. */
		if (call->flow != GP_FLOW_CALL && depth && caller && has_result(object, caller) &&
		    (!gp_may_ignore_abi(object, caller) ||
		     returns_result(object, caller, depth - 1)))
			return true;
	}
	return gp_keeps_abi_in_fact(object, function);
}

struct gp_error *gp_locate_check_result(struct gp_object *object, const char *name,
					const struct gp_copy *copy)
{
	struct gp_function *function = gp_function_at(object, copy->address);
	g_autofree char *place = gp_place_name(object, copy->address);

	if (copy->is_coroutine)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED, "read the value in a function that it is passed to",
			"%s is a coroutine or an async fn, whose result is in no register", name);
	if (copy->instance)
		return gp_error_new(
			GP_ERROR_UNSUPPORTED,
			"keep the function out of line, with __attribute__((noinline))",
			"the compiler left no ret to read at %s: it was inlined into %s", name,
			place);
	if (copy->inlined)
		return gp_error_new(GP_ERROR_UNSUPPORTED, "gate a function",
				    "there is no ret to read at %s", name);
	/* A `.part` returns through the rest of its function, which is a copy of its own. */
	if (!function || !gp_may_ignore_abi(object, function) ||
	    returns_result(object, function, MOST_TAIL_CALLS) ||
	    (function->symbol && gp_symbol_is_part(function->symbol) && gp_debug_exists(object)))
		return NULL;
	return gp_error_new(
		GP_ERROR_UNSUPPORTED,
		"use the result in a caller, or give the function __attribute__((used, noinline))",
		"the compiler left no ret to read at %s: no caller uses it", name);
}
