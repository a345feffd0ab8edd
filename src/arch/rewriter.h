/*
 * Putting calls into a program's code: all that the inline engine's host side knows of an
 * architecture. A rewriter works on decoded functions, so unlike the rest of arch/ it uses locate/.
 */
#pragma once

#include "arch/patch.h"
#include "symbols/function.h"

/*
 * One object's trampolines, and the patches that lead to them. Displacements between the two are
 * written as if both lay at address 0.
 */
struct gp_machine_code {
	GByteArray *bytes;
	GArray *fixups;	 /* uint32_t: where in `bytes` a displacement to the object is */
	GArray *patches; /* struct gp_patch */
	GArray *moved;	 /* struct gp_moved, by rising offset */
};

struct gp_machine_code *gp_machine_code_new(void);
void gp_machine_code_free(struct gp_machine_code *code);
GP_AUTOPTR(gp_machine_code)

/* A call into the agent, just before the instruction at `address`. */
struct gp_call {
	uint64_t address;
	enum gp_entry entry;
	uint32_t site;
};

#define GP_NO_MORE_CALLS (-1)
/* As a system call's number: one that is worked out at run time. */
#define GP_COMPUTED_CALL (-2)
/* Likewise: bytes that may be a system call, in code that cannot be decoded. */
#define GP_POSSIBLE_CALL (-3)

struct gp_system_call {
	long number;
	uint64_t address,
		loaded_at; /* of the call, and of the instruction that gives it its number */
	uint64_t after;	   /* the next instruction, if nothing else leads there; or 0 */
};

/* Which instructions of one function move to a trampoline. */
struct gp_layout;

struct gp_rewriter {
	const struct gp_isa *isa;

	struct gp_layout *(*layout_new)(struct gp_object *object, struct gp_function *function);
	void (*layout_free)(struct gp_layout *layout);
	/*
	 * Makes room for probes at `addresses` (uint64_t), in place of any earlier solution.
	 * Returns why there is none, or NULL. `before` is the last layout that was solved at a
	 * lower address, or NULL: the padding that it leaves may be used.
	 */
	const char *(*solve)(struct gp_layout *layout, const GArray *addresses,
			     const struct gp_layout *before);
	/* Adds a solved function. `calls` (struct gp_call) are by rising address. */
	void (*emit)(struct gp_machine_code *code, const struct gp_layout *layout,
		     const GArray *calls);
	/*
	 * Adds a call at a return address, whatever `code` has done to that function already.
	 * Returns the address of the long jump that leads to it, or 0 if there is no call or no
	 * room there.
	 */
	uint64_t (*emit_at_return)(struct gp_machine_code *code, struct gp_object *object,
				   const struct gp_call *call);

	/*
	 * The instructions (struct gp_system_call) that are given one of `numbers`, a list that
	 * ends with GP_NO_MORE_CALLS. Other code may still jump to them with another number.
	 */
	GArray *(*find_system_calls)(struct gp_object *object, const long *numbers);

	/* The clock that the agent reads, and whether it can be read and keeps its pace. */
	uint64_t (*read_ticks)(void);
	bool (*has_steady_ticks)(void);
};

/* This machine's. It exists only where the inline engine is built. */
extern const struct gp_rewriter gp_rewriter;
