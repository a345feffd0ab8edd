/*
 * arm64 instructions. Their classes are read from the encoding, which also covers the extensions
 * that Capstone does not know; Capstone supplies the text.
 */
#include "arch/instruction.h"

#include <capstone/capstone.h>
#include <dlfcn.h>
#include <glib.h>
#include <string.h>

enum {
	FP = 29,
	LR = 30,
	SP = 31,
	LENGTH = 4
};

static uint32_t field(uint32_t word, unsigned low, unsigned width)
{
	return word >> low & ((1U << width) - 1);
}

static int64_t signed_field(uint32_t word, unsigned low, unsigned width)
{
	int64_t sign = 1LL << (width - 1);

	return ((int64_t)field(word, low, width) ^ sign) - sign;
}

/* In most fields, register 31 is the zero register. */
static uint32_t bit_unless_zero(unsigned reg)
{
	return reg == SP ? 0 : 1U << reg;
}

static const struct {
	uint32_t mask, value;
	enum gp_flow flow;
	uint8_t low, width; /* of the distance, in instructions */
} direct_jumps[] = {
	{ 0xfc000000, 0x14000000, GP_FLOW_JUMP, 0, 26 },   /* b */
	{ 0xfc000000, 0x94000000, GP_FLOW_CALL, 0, 26 },   /* bl */
	{ 0xff000000, 0x54000000, GP_FLOW_BRANCH, 5, 19 }, /* b.cond */
	{ 0x7e000000, 0x34000000, GP_FLOW_BRANCH, 5, 19 }, /* cbz, cbnz */
	{ 0x7e000000, 0x36000000, GP_FLOW_BRANCH, 5, 14 }, /* tbz, tbnz */
};

static bool decode_direct_jump(uint32_t word, struct gp_instruction *out)
{
	for (size_t i = 0; i < G_N_ELEMENTS(direct_jumps); i++) {
		if ((word & direct_jumps[i].mask) != direct_jumps[i].value)
			continue;
		out->flow = direct_jumps[i].flow;
		out->target = out->address + LENGTH * signed_field(word, direct_jumps[i].low,
								   direct_jumps[i].width);
		out->writes = out->flow == GP_FLOW_CALL ? 1U << LR : 0;
		out->emulated = true;
		return true;
	}
	return false;
}

static void decode_register_jump(uint32_t word, struct gp_instruction *out)
{
	static const enum gp_flow flows[] = { GP_FLOW_JUMP_INDIRECT, GP_FLOW_CALL_INDIRECT,
					      GP_FLOW_RETURN, GP_FLOW_STOP };
	bool authenticates = field(word, 11, 1);

	out->flow = flows[field(word, 21, 2)];
	out->source = field(word, 5, 5);
	out->reads = bit_unless_zero(out->source);
	out->writes = out->flow == GP_FLOW_CALL_INDIRECT ? 1U << LR : 0;
	out->probeable = out->emulated = !authenticates;
}

static void decode_system(uint32_t word, struct gp_instruction *out)
{
	bool is_hint = (word & 0xfffff01f) == 0xd503201f;

	if (word == 0xd503201f || (word & 0xffffff3f) == 0xd503241f) { /* nop, bti */
		out->operation = GP_OP_NOP;
	} else if ((word & 0xffe0001f) == 0xd4000001) {
		out->operation = GP_OP_SYSCALL;
		out->writes = 1;
		out->may_fault = true;
		out->probeable = false;
	} else if ((word & 0xff000000) == 0xd4000000) { /* brk, hlt */
		out->flow = GP_FLOW_STOP;
		out->probeable = false;
	} else if (is_hint) {
		/* Those from 7 on sign or check the return address; the rest wait. */
		out->writes = 1U << LR;
		out->probeable = field(word, 5, 7) >= 7;
	} else {
		out->writes = bit_unless_zero(field(word, 0, 5));
		out->may_fault = true;
		/* mrs, but for the interrupt mask, and the barriers */
		out->probeable =
			((word & 0xfff00000) == 0xd5300000 && field(word, 5, 15) != 0x5a11) ||
			(word & 0xfffff09f) == 0xd503309f;
	}
}

static void decode_immediate(uint32_t word, struct gp_instruction *out)
{
	uint8_t rd = field(word, 0, 5), rn = field(word, 5, 5);

	out->destination = rd;
	out->writes = bit_unless_zero(rd);
	if ((word & 0x1f000000) == 0x10000000) { /* adr, adrp */
		int64_t distance = signed_field(word, 5, 19) * 4 + field(word, 29, 2);

		out->operation = GP_OP_ADDRESS;
		out->is_page = word >> 31;
		out->has_memory = out->pc_relative = out->emulated = true;
		out->displacement =
			(int64_t)(out->is_page ? (out->address & ~0xfffULL) + distance * 4096
					       : out->address + distance);
	} else if ((word & 0x3f800000) ==
		   0x11000000) { /* add, sub: these reach the stack pointer */
		int64_t amount = (int64_t)field(word, 10, 12) << 12 * field(word, 22, 1);

		out->operation = amount ? GP_OP_ADDRESS : GP_OP_MOVE;
		out->has_memory = amount;
		out->base = out->source = rn;
		out->displacement = field(word, 30, 1) ? -amount : amount;
		out->reads = 1U << rn;
		out->writes = 1U << rd;
	} else if ((word & 0x1f800000) != 0x12800000) { /* all but movz and its kin */
		out->reads = bit_unless_zero(rn);
		if ((word & 0x1f800000) == 0x12000000 && field(word, 29, 2) != 3)
			out->writes = 1U << rd;
	}
}

static void decode_registers(uint32_t word, struct gp_instruction *out)
{
	uint8_t rd = field(word, 0, 5), rn = field(word, 5, 5), rm = field(word, 16, 5);
	bool reaches_sp = (word & 0x3fe00000) == 0x0b200000;

	out->destination = rd;
	out->writes = reaches_sp ? 1U << rd : bit_unless_zero(rd);
	out->reads = (reaches_sp ? 1U << rn : bit_unless_zero(rn)) | bit_unless_zero(rm);
	if ((word & 0xffe0ffe0) == 0xaa0003e0) {
		out->operation = GP_OP_MOVE;
		out->source = rm;
	} else if ((word & 0xff000000) == 0x8b000000) {
		out->operation = GP_OP_ADD;
		out->source = rn;
		out->index = rm;
		out->scale = 1U << (field(word, 10, reaches_sp ? 3 : 6) & 7);
	}
}

static void decode_single_access(uint32_t word, struct gp_instruction *out)
{
	out->access_size = 1U << field(word, 30, 2);
	if (field(word, 24, 1)) {
		out->displacement = (int64_t)field(word, 10, 12) * out->access_size;
	} else if (!field(word, 21, 1)) {
		out->displacement = field(word, 10, 2) == 1 ? 0 : signed_field(word, 12, 9);
		out->writes |= field(word, 10, 1) << out->base;
	} else if (field(word, 10, 2) == 2) {
		out->index = field(word, 16, 5);
		out->scale = field(word, 12, 1) ? out->access_size : 1;
		out->reads |= bit_unless_zero(out->index);
	}
	if (!field(word, 26, 1) && field(word, 22, 2)) {
		out->operation = GP_OP_LOAD;
		out->destination = field(word, 0, 5);
	}
}

/* The width of one register of a pair. */
static unsigned pair_width(uint32_t word)
{
	return 4U << (field(word, 26, 1) ? field(word, 30, 2) : field(word, 31, 1));
}

static void decode_access(uint32_t word, struct gp_instruction *out)
{
	uint32_t rt = field(word, 26, 1) ? 0 : bit_unless_zero(field(word, 0, 5));
	bool loads = field(word, 22, 1);

	out->may_fault = out->has_memory = true;
	if ((word & 0x3b000000) == 0x18000000) { /* a literal */
		out->pc_relative = true;
		out->probeable = false;
		out->displacement = (int64_t)(out->address + LENGTH * signed_field(word, 5, 19));
		out->writes = rt;
		return;
	}
	out->stores = !loads;
	out->base = field(word, 5, 5);
	out->reads = 1U << out->base;
	if ((word & 0x3a000000) == 0x38000000) {
		decode_single_access(word, out);
		out->writes |= field(word, 21, 3) ? rt : 0;
	} else if ((word & 0x3a000000) == 0x28000000) { /* a pair */
		out->access_size = pair_width(word);
		if (field(word, 23, 2) != 1) /* else the offset is added afterwards */
			out->displacement = signed_field(word, 15, 7) * out->access_size;
		out->writes = field(word, 23, 1) << out->base;
		if (loads && !field(word, 26, 1))
			out->writes |= rt | bit_unless_zero(field(word, 10, 5));
	} else {
		out->writes = rt | bit_unless_zero(out->base) | bit_unless_zero(field(word, 16, 5));
		if ((word & 0x3f800000) == 0x08000000 && (word >> 31 || !field(word, 21, 1))) {
			out->operation = loads ? GP_OP_LOAD_EXCLUSIVE : GP_OP_STORE_EXCLUSIVE;
			out->probeable = false;
		}
	}
	if (out->stores && rt && out->operation != GP_OP_LOAD)
		out->source = field(word, 0, 5);
}

static bool decode(const uint8_t *code, size_t size, uint64_t address, struct gp_instruction *out)
{
	uint32_t word;

	if (size < LENGTH || address % LENGTH)
		return false;
	memcpy(&word, code, LENGTH);
	*out = (struct gp_instruction){
		.address = address,
		.length = LENGTH,
		.destination = GP_NO_REGISTER,
		.source = GP_NO_REGISTER,
		.base = GP_NO_REGISTER,
		.index = GP_NO_REGISTER,
		.probeable = true,
	};
	if (decode_direct_jump(word, out))
		return true;
	if ((word & 0xfe800000) == 0xd6000000) {
		decode_register_jump(word, out);
	} else if ((word & 0xfe000000) == 0xd4000000) {
		decode_system(word, out);
	} else if ((word & 0x1c000000) == 0x10000000) {
		decode_immediate(word, out);
	} else if ((word & 0x0e000000) == 0x0a000000) {
		decode_registers(word, out);
	} else if ((word & 0x0a000000) == 0x08000000) {
		decode_access(word, out);
	} else if ((word & 0x1e000000) == 0) { /* udf, and padding */
		out->flow = GP_FLOW_STOP;
		out->probeable = false;
	} else { /* vectors and floating point: assume the worst */
		out->writes = bit_unless_zero(field(word, 0, 5));
		out->may_fault = true;
	}
	return true;
}

static struct {
	typeof(cs_open) *open;
	typeof(cs_disasm) *disasm;
	typeof(cs_free) *free;
	typeof(cs_close) *close;
} capstone;

/* Only a listing needs it, and relocating its tables would slow every run's start. */
static void *load_capstone(void *unused)
{
	void *library = dlopen("libcapstone.so." G_STRINGIFY(CS_API_MAJOR), RTLD_NOW);

	if (library) {
		capstone.open = dlsym(library, "cs_open");
		capstone.disasm = dlsym(library, "cs_disasm");
		capstone.free = dlsym(library, "cs_free");
		capstone.close = dlsym(library, "cs_close");
	}
	return library;
}

static void format(const uint8_t *code, size_t size, uint64_t address, char *text, size_t text_size)
{
	static GOnce loaded = G_ONCE_INIT;
	cs_insn *decoded = NULL;
	uint32_t word = 0;
	csh handle;

	memcpy(&word, code, MIN(size, LENGTH));
	g_snprintf(text, text_size, ".inst 0x%08x", word);
	if (!g_once(&loaded, load_capstone, NULL) ||
	    capstone.open(CS_ARCH_ARM64, CS_MODE_ARM, &handle) != CS_ERR_OK)
		return;
	if (capstone.disasm(handle, code, size, address, 1, &decoded)) {
		g_snprintf(text, text_size, "%s %s", decoded->mnemonic, decoded->op_str);
		g_strchomp(text);
		capstone.free(decoded, 1);
	}
	capstone.close(&handle);
}

static void scan_far_jumps(const uint8_t *code, size_t size, uint64_t address,
			   void (*found)(void *context, uint64_t target), void *context)
{
	for (size_t i = -address % LENGTH; i + LENGTH <= size; i += LENGTH) {
		struct gp_instruction jump = { .address = address + i };
		uint32_t word;

		memcpy(&word, code + i, LENGTH);
		if (decode_direct_jump(word, &jump))
			found(context, jump.target);
	}
}

static uint8_t register_named(const char *name)
{
	guint64 number;

	if (g_str_equal(name, "sp"))
		return SP;
	if ((*name == 'x' || *name == 'w') &&
	    g_ascii_string_to_unsigned(name + 1, 10, 0, LR, &number, NULL))
		return number;
	return GP_NO_REGISTER;
}

const struct gp_isa gp_isa_arm64 = {
	.name = "arm64",
	.registers = 32,
	.stack_pointer = SP,
	.frame_pointer = FP,
	.link_register = LR,
	.pages = true,
	.arguments = { 0, 1, 2, 3, 4, 5 },
	.go_arguments = { 0, 1, 2, 3, 4, 5 },
	.go_descriptor = 28,
	.decode = decode,
	.format = format,
	.scan_far_jumps = scan_far_jumps,
	.register_named = register_named,
};
