/* x86-64 instructions, by Zydis, and what the kernel's uprobes make of each. */
#include "arch/instruction.h"
#include "arch/x86_64/registers.h"

#include <Zydis/Zydis.h>
#include <glib.h>
#include <string.h>

static uint8_t dwarf_number(ZydisRegister reg)
{
	static const uint8_t first_eight[] = { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI };
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);

	if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15)
		return GP_NO_REGISTER;
	whole -= ZYDIS_REGISTER_RAX;
	return whole < 8 ? first_eight[whole] : whole;
}

static uint32_t bit(uint8_t reg)
{
	return reg == GP_NO_REGISTER ? 0 : 1U << reg;
}

static bool run_decoder(const uint8_t *code, size_t size, ZydisDecodedInstruction *raw,
			ZydisDecodedOperand *operands)
{
	ZydisDecoder decoder;
	ZydisDecoderContext context;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	return ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, &context, code, size, raw)) &&
	       ZYAN_SUCCESS(ZydisDecoderDecodeOperands(&decoder, &context, raw, operands,
						       raw->operand_count));
}

static enum gp_flow flow_of(const ZydisDecodedInstruction *raw)
{
	bool direct = raw->raw.imm[0].is_relative;

	switch (raw->mnemonic) {
	case ZYDIS_MNEMONIC_JMP:
		return direct ? GP_FLOW_JUMP : GP_FLOW_JUMP_INDIRECT;
	case ZYDIS_MNEMONIC_CALL:
		return direct ? GP_FLOW_CALL : GP_FLOW_CALL_INDIRECT;
	case ZYDIS_MNEMONIC_RET:
		return GP_FLOW_RETURN;
	case ZYDIS_MNEMONIC_UD0:
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
	case ZYDIS_MNEMONIC_INT3:
		return GP_FLOW_STOP;
	default:
		return direct ? GP_FLOW_BRANCH : GP_FLOW_NEXT;
	}
}

static enum gp_operation operation_of(const ZydisDecodedInstruction *raw,
				      const ZydisDecodedOperand *operands,
				      struct gp_instruction *out)
{
	if (raw->meta.category == ZYDIS_CATEGORY_SYSCALL || raw->mnemonic == ZYDIS_MNEMONIC_INT)
		return GP_OP_SYSCALL;
	if (out->destination == GP_NO_REGISTER)
		return GP_OP_OTHER;
	switch (raw->mnemonic) {
	case ZYDIS_MNEMONIC_LEA:
		return GP_OP_ADDRESS;
	case ZYDIS_MNEMONIC_MOV:
	case ZYDIS_MNEMONIC_MOVSXD:
		if (out->has_memory)
			return GP_OP_LOAD;
		if (operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
			return GP_OP_MOVE;
		/* Code at a fixed address takes addresses so. */
		out->displacement = operands[1].imm.value.s;
		return GP_OP_ADDRESS;
	case ZYDIS_MNEMONIC_ADD:
		if (out->source == GP_NO_REGISTER)
			return GP_OP_OTHER;
		out->index = out->destination;
		return GP_OP_ADD;
	default:
		return GP_OP_OTHER;
	}
}

static void read_memory_operand(const ZydisDecodedOperand *operand, struct gp_instruction *out)
{
	uint8_t base = dwarf_number(operand->mem.base);
	uint8_t index = dwarf_number(operand->mem.index);

	out->reads |= bit(base) | bit(index);
	out->may_fault |= operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN;
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN ||
	    operand->mem.segment == ZYDIS_REGISTER_FS || operand->mem.segment == ZYDIS_REGISTER_GS)
		return;
	out->has_memory = true;
	out->stores = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
	out->base = base;
	out->index = index;
	out->scale = operand->mem.scale;
	out->access_size = MIN(operand->size / 8, UINT8_MAX);
	out->displacement = operand->mem.disp.value;
	out->pc_relative = operand->mem.base == ZYDIS_REGISTER_RIP;
	if (out->pc_relative)
		out->displacement = (int64_t)(gp_instruction_end(out) + out->displacement);
}

static void read_register_operand(const ZydisDecodedOperand *operand, struct gp_instruction *out)
{
	uint8_t reg = dwarf_number(operand->reg.value);
	bool written = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;

	if (operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ)
		out->reads |= bit(reg);
	if (written)
		out->writes |= bit(reg);
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN)
		return;
	if (written && operand->id == 0)
		out->destination = reg;
	else
		out->source = reg;
}

static bool is_short_nop(const ZydisDecodedInstruction *raw)
{
	return raw->mnemonic == ZYDIS_MNEMONIC_NOP && raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT;
}

static bool is_emulated(const ZydisDecodedInstruction *raw, enum gp_flow flow)
{
	bool plain = raw->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT;

	if (flow == GP_FLOW_JUMP || flow == GP_FLOW_CALL || is_short_nop(raw))
		return true;
	if (flow == GP_FLOW_BRANCH)
		return (raw->opcode & 0xf0) == (plain ? 0x70 : 0x80);
	return plain && (raw->opcode & 0xf8) == 0x50 &&
	       (raw->length == 1 || (raw->length == 2 && raw->raw.prefixes[0].value == 0x41));
}

static bool has_refused_prefix(const ZydisDecodedInstruction *raw, enum gp_flow flow)
{
	for (unsigned i = 0; i < raw->raw.prefix_count; i++) {
		uint8_t prefix = raw->raw.prefixes[i].value;

		if (prefix == 0x26 || prefix == 0x2e || prefix == 0x36 || prefix == 0x3e ||
		    prefix == 0xf0 || (prefix == 0x66 && flow != GP_FLOW_NEXT))
			return true;
	}
	return false;
}

static bool is_probeable(const uint8_t *code, const ZydisDecodedInstruction *raw, enum gp_flow flow)
{
	static const uint8_t nop5[] = { 0x0f, 0x1f, 0x44, 0x00, 0x00 };

	/* The kernel looks at a vector opcode without its map, and so emulates some as jumps. */
	if (raw->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
		return false;
	/* Newer kernels turn a probe on this nop into a call, which writes into the red zone. */
	if (raw->length == sizeof(nop5) && !memcmp(code, nop5, sizeof(nop5)))
		return false;
	/* Stepping a repeated instruction hits the probe once for each repetition. */
	if (raw->attributes & (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE |
			       ZYDIS_ATTRIB_HAS_REPNE | ZYDIS_ATTRIB_IS_PRIVILEGED))
		return false;
	/* xchg with r8 shares the opcode of nop, and would be skipped. */
	if (raw->mnemonic == ZYDIS_MNEMONIC_XCHG && raw->opcode == 0x90)
		return false;
	switch (raw->meta.category) {
	case ZYDIS_CATEGORY_SYSCALL: /* signals are held back while an instruction is stepped */
	case ZYDIS_CATEGORY_INTERRUPT:
	case ZYDIS_CATEGORY_IO:
	case ZYDIS_CATEGORY_IOSTRINGOP:
		return false;
	default:
		return flow != GP_FLOW_STOP && !has_refused_prefix(raw, flow) &&
		       raw->mnemonic != ZYDIS_MNEMONIC_PUSHFQ && /* it would keep the trap flag */
		       raw->mnemonic != ZYDIS_MNEMONIC_XBEGIN;
	}
}

/* Compilers also use vector registers to copy and clear memory, and for single floats. */
static bool computes_vector(const ZydisDecodedInstruction *raw, const ZydisDecodedOperand *result)
{
	return raw->operand_count && result->type == ZYDIS_OPERAND_TYPE_REGISTER &&
	       result->size >= 128 && result->element_count > 1 &&
	       raw->meta.category != ZYDIS_CATEGORY_DATAXFER &&
	       raw->meta.category != ZYDIS_CATEGORY_LOGICAL &&
	       raw->meta.category != ZYDIS_CATEGORY_LOGICAL_FP &&
	       raw->meta.exception_class != ZYDIS_EXCEPTION_CLASS_AVX3;
}

static bool decode(const uint8_t *code, size_t size, uint64_t address, struct gp_instruction *out)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction raw;

	if (!run_decoder(code, size, &raw, operands))
		return false;
	*out = (struct gp_instruction){
		.address = address,
		.length = raw.length,
		.flow = flow_of(&raw),
		.destination = GP_NO_REGISTER,
		.source = GP_NO_REGISTER,
		.base = GP_NO_REGISTER,
		.index = GP_NO_REGISTER,
	};
	out->probeable = is_probeable(code, &raw, out->flow);
	out->emulated = out->probeable && is_emulated(&raw, out->flow);
	if (raw.raw.imm[0].is_relative)
		out->target = gp_instruction_end(out) + raw.raw.imm[0].value.s;
	if (raw.mnemonic == ZYDIS_MNEMONIC_NOP || raw.mnemonic == ZYDIS_MNEMONIC_ENDBR64) {
		out->operation = GP_OP_NOP;
		return true;
	}
	for (unsigned i = 0; i < raw.operand_count; i++) {
		if (operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
			read_memory_operand(&operands[i], out);
		else if (operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER)
			read_register_operand(&operands[i], out);
	}
	out->is_vector = computes_vector(&raw, operands);
	out->operation = operation_of(&raw, operands, out);
	out->may_fault |= raw.mnemonic == ZYDIS_MNEMONIC_DIV ||
			  raw.mnemonic == ZYDIS_MNEMONIC_IDIV ||
			  raw.meta.category == ZYDIS_CATEGORY_SYSTEM ||
			  raw.mnemonic == ZYDIS_MNEMONIC_CPUID || out->operation == GP_OP_SYSCALL;
	return true;
}

static void format(const uint8_t *code, size_t size, uint64_t address, char *text, size_t text_size)
{
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecodedInstruction raw;
	ZydisFormatter formatter;

	ZydisFormatterInit(&formatter, ZYDIS_FORMATTER_STYLE_ATT);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
				  ZYDIS_PADDING_DISABLED);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_DISP_PADDING,
				  ZYDIS_PADDING_DISABLED);
	ZydisFormatterSetProperty(&formatter, ZYDIS_FORMATTER_PROP_IMM_PADDING,
				  ZYDIS_PADDING_DISABLED);
	if (!run_decoder(code, size, &raw, operands) ||
	    ZYAN_FAILED(ZydisFormatterFormatInstruction(&formatter, &raw, operands,
							raw.operand_count_visible, text, text_size,
							address, NULL)))
		g_strlcpy(text, "(bad)", text_size);
}

typedef uint8_t block __attribute__((vector_size(16)));

/* One bit of each byte that is a call, a jmp, or the second byte of a long conditional jump. */
static void find_opcodes(const uint8_t *code, uint64_t halves[2])
{
	block before, bytes, hits;

	memcpy(&before, code - 1, sizeof(before));
	memcpy(&bytes, code, sizeof(bytes));
	hits = (block)(((bytes & 0xfe) == 0xe8) | ((before == 0x0f) & ((bytes & 0xf0) == 0x80))) &
	       1;
	memcpy(halves, &hits, sizeof(hits));
}

static void scan_far_jumps(const uint8_t *code, size_t size, uint64_t address,
			   void (*found)(void *context, uint64_t target), void *context)
{
	for (size_t start = 0; start < size; start += sizeof(block)) {
		uint8_t edge[1 + sizeof(block)] = { start ? code[start - 1] : 0 };
		bool at_edge = !start || size - start < sizeof(block);
		uint64_t halves[2];

		if (at_edge)
			memcpy(edge + 1, code + start, MIN(sizeof(block), size - start));
		find_opcodes(at_edge ? edge + 1 : code + start, halves);
		for (size_t half = 0; half < 2; half++) {
			for (uint64_t hits = halves[half]; hits; hits &= hits - 1) {
				size_t end = start + half * 8 + __builtin_ctzll(hits) / 8 + 5;
				int32_t distance;

				if (end > size)
					return;
				memcpy(&distance, code + end - sizeof(distance), sizeof(distance));
				found(context, address + end + distance);
			}
		}
	}
}

static uint8_t register_named(const char *name)
{
	for (ZydisRegister reg = ZYDIS_REGISTER_AL; reg <= ZYDIS_REGISTER_R15; reg++)
		if (g_str_equal(ZydisRegisterGetString(reg), name))
			return reg >= ZYDIS_REGISTER_AH && reg <= ZYDIS_REGISTER_BH
				       ? GP_NO_REGISTER
				       : dwarf_number(reg);
	return GP_NO_REGISTER;
}

const struct gp_isa gp_isa_x86_64 = {
	.name = "x86-64",
	.registers = 16,
	.stack_pointer = RSP,
	.frame_pointer = RBP,
	.link_register = GP_NO_REGISTER,
	.pushed_by_call = 8,
	.arguments = { RDI, RSI, RDX, RCX, R8, R9 },
	.go_arguments = { RAX, RBX, RCX, RDI, RSI, R8 },
	.go_descriptor = 14,
	.decode = decode,
	.format = format,
	.scan_far_jumps = scan_far_jumps,
	.near_reach = 128 + GP_LONGEST_INSTRUCTION,
	.register_named = register_named,
};
