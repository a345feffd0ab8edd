/* The registers that a sample can hold. Every architecture's table is built everywhere. */
#pragma once

#include "base/error.h"

struct gp_register {
	const char *name;
	const char *alias; /* the assembler's name, where it has another; or NULL */
	int dwarf;	   /* its number in call frame information, or -1 */
	enum {
		GP_REGISTER_GENERAL,	 /* any event can capture it */
		GP_REGISTER_NOT_PRECISE, /* a precise event's hardware does not store it */
		GP_REGISTER_NEVER,	 /* a 64-bit kernel refuses to sample it */
		GP_REGISTER_OPTIONAL,	 /* only some processors have it: not in "all" */
	} capture;
	const char *description;
};

struct gp_register_set {
	const char *arch;
	/* By their bit in perf_event_attr.sample_regs_user; a gap has no name. */
	const struct gp_register *registers;
	unsigned count;
	unsigned ip, sp, fp; /* bits */
	int link; /* the bit of the register that a call leaves its return address in, or -1 */
	uint64_t unwind_mask; /* what unwinding a stack can need */
	unsigned word_bytes;
	/* The same bits, as a 32-bit process on this machine uses them; or NULL. */
	const struct gp_register_set *narrow;
};

extern const struct gp_register_set gp_registers_x86_64, gp_registers_arm64;

/* By uname's name for the machine: "x86_64", "i686", "aarch64", "armv7l". NULL if unknown. */
const struct gp_register_set *gp_registers_for(const char *machine);
const struct gp_register_set *gp_registers_native(void);

/*
 * Turns a list such as "ax, RDI,r8" into a mask. NULL, "" and "all" mean all that can be captured.
 * Refuses, by name, a register that is unknown or that cannot be captured; `precise` says that
 * the hardware stores them (--intr-regs with :p). `option` is the flag, for the caret.
 */
struct gp_error *gp_registers_parse(const struct gp_register_set *set, const char *option,
				    const char *list, bool precise, uint64_t *mask);
