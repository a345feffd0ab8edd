/* Unwinding a copy of a thread's stack, by DWARF call frame information or by frame pointers. */
#pragma once

#include "arch/regs.h"

struct gp_object;

#define GP_UNWIND_REGISTERS 33

/*
 * A return address that a probe took off the stack for the length of a span: a uretprobe does, and
 * so does the inline engine. `slot` is the stack pointer at the function's entry.
 */
struct gp_hidden_return {
	uint64_t slot, address;
};

/* The code at an address of the process. */
struct gp_code {
	struct gp_object *object; /* NULL: generated, or from a file that is gone */
	uint64_t address;	  /* virtual, as the ELF file has it */
	bool is_probe;		  /* a probe's trampoline, which no stack should show */
	bool only_calls; /* a trampoline of Python's: it pushes one word, calls and returns */
};

struct gp_unwind_input {
	const struct gp_register_set *arch;
	uint64_t registers[GP_UNWIND_REGISTERS]; /* by DWARF number */
	uint64_t known;				 /* 1 << that number */
	const uint8_t *stack;			 /* from the stack pointer upward */
	size_t stack_size;
	uint64_t stepped; /* the instruction that a uprobe is stepping out of line, or 0 */
	const struct gp_hidden_return *returns; /* innermost first */
	size_t n_returns;

	/* False where nothing executable is mapped. */
	bool (*find_code)(void *context, uint64_t address, struct gp_code *code);
	void *context;
};

/* It remembers the rules for each address, so the objects must outlive it. Not thread-safe. */
struct gp_unwinder *gp_unwinder_new(void);
void gp_unwinder_free(struct gp_unwinder *unwinder);
GP_AUTOPTR(gp_unwinder)

/*
 * Fills `addresses` as the kernel fills a call chain: the instruction pointer, then return
 * addresses. Returns how many. `whole` says whether the outermost frame was reached.
 */
size_t gp_unwind(struct gp_unwinder *unwinder, const struct gp_unwind_input *input,
		 uint64_t *addresses, size_t max, bool *whole);
