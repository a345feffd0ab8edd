/* x86-64's registers, in the order of the kernel's asm/perf_regs.h. 32-bit x86 has the first 16. */
#include "arch/regs.h"

static const struct gp_register registers[] = {
	{ "ax", "rax", 0, GP_REGISTER_GENERAL, "return value; system call number" },
	{ "bx", "rbx", 3, GP_REGISTER_GENERAL, "kept across calls" },
	{ "cx", "rcx", 2, GP_REGISTER_GENERAL, "arg3" },
	{ "dx", "rdx", 1, GP_REGISTER_GENERAL, "arg2" },
	{ "si", "rsi", 4, GP_REGISTER_GENERAL, "arg1" },
	{ "di", "rdi", 5, GP_REGISTER_GENERAL, "arg0" },
	{ "bp", "rbp", 6, GP_REGISTER_GENERAL, "frame pointer; kept across calls" },
	{ "sp", "rsp", 7, GP_REGISTER_GENERAL, "stack pointer" },
	{ "ip", "rip", 16, GP_REGISTER_GENERAL, "instruction pointer" },
	{ "flags", "rflags", -1, GP_REGISTER_GENERAL, "condition and control flags" },
	{ "cs", NULL, -1, GP_REGISTER_NOT_PRECISE, "code segment" },
	{ "ss", NULL, -1, GP_REGISTER_NOT_PRECISE, "stack segment" },
	{ "ds", NULL, -1, GP_REGISTER_NEVER, "data segment" },
	{ "es", NULL, -1, GP_REGISTER_NEVER, "extra segment" },
	{ "fs", NULL, -1, GP_REGISTER_NEVER, "thread-local segment" },
	{ "gs", NULL, -1, GP_REGISTER_NEVER, "per-CPU segment" },
	{ "r8", NULL, 8, GP_REGISTER_GENERAL, "arg4" },
	{ "r9", NULL, 9, GP_REGISTER_GENERAL, "arg5" },
	{ "r10", NULL, 10, GP_REGISTER_GENERAL, "scratch; a system call's arg3" },
	{ "r11", NULL, 11, GP_REGISTER_GENERAL, "scratch" },
	{ "r12", NULL, 12, GP_REGISTER_GENERAL, "kept across calls" },
	{ "r13", NULL, 13, GP_REGISTER_GENERAL, "kept across calls" },
	{ "r14", NULL, 14, GP_REGISTER_GENERAL, "kept across calls" },
	{ "r15", NULL, 15, GP_REGISTER_GENERAL, "kept across calls" },
};

/* For unwinding alone: 32-bit code numbers them differently in its call frame information. */
static const struct gp_register narrow_registers[] = {
	{ "ax", .dwarf = 0 }, { "bx", .dwarf = 3 }, { "cx", .dwarf = 1 },
	{ "dx", .dwarf = 2 }, { "si", .dwarf = 6 }, { "di", .dwarf = 7 },
	{ "bp", .dwarf = 5 }, { "sp", .dwarf = 4 }, { "ip", .dwarf = 8 },
};

static const struct gp_register_set narrow = {
	.arch = "i386",
	.registers = narrow_registers,
	.count = G_N_ELEMENTS(narrow_registers),
	.ip = 8,
	.sp = 7,
	.fp = 6,
	.link = -1,
	.unwind_mask = 0x1ff,
	.word_bytes = 4,
};

const struct gp_register_set gp_registers_x86_64 = {
	.arch = "x86-64",
	.registers = registers,
	.count = G_N_ELEMENTS(registers),
	.ip = 8,
	.sp = 7,
	.fp = 6,
	.link = -1,
	/* Hand-written code, and a prologue that realigns the stack, keep the frame in any of them.
	 */
	.unwind_mask = 0xff01ff,
	.word_bytes = 8,
	.narrow = &narrow,
};
