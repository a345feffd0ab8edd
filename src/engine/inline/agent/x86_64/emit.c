/* The pieces that translations are made of. See translate.c. */
#include "tree_emit.h"

#define CACHE_LINE 64

struct emitter emitter_begin(struct soft_cache *cache, bool lasting)
{
	union fill *fill = lasting ? &cache->lasting_fill : &cache->fill;
	uint8_t *start = lasting ? cache->lasting_code : cache->code;

	return (struct emitter){ cache,
				 start,
				 start + fill->bytes,
				 lasting ? cache->lasting_checkpoints : cache->checkpoints,
				 fill,
				 fill->checkpoints };
}

void emitter_commit(const struct emitter *emitter)
{
	union fill fill = { { emitter->at - emitter->start, emitter->n_checkpoints } };

	STORE(emitter->fill->word, fill.word);
}

uint32_t here(const struct emitter *emitter)
{
	return emitter->at - (uint8_t *)emitter->cache;
}

void checkpoint(struct emitter *emitter, enum checkpoint_kind kind, uint64_t pc, unsigned spilled)
{
	emitter->checkpoints[emitter->n_checkpoints++] = (struct checkpoint){
		pc, here(emitter), { emitter->owed[0], emitter->owed[1] }, spilled, kind
	};
}

void put_bytes(struct emitter *emitter, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*writable(emitter->at++) = ((const uint8_t *)bytes)[i];
}

void put_number(struct emitter *emitter, uint64_t value, size_t size)
{
	put_bytes(emitter, &value, size);
}

void put_distance(struct emitter *emitter, const void *place, unsigned after)
{
	put_number(emitter, (const uint8_t *)place - (emitter->at + 4 + after), 4);
}

void put_access(struct emitter *emitter, uint8_t opcode, unsigned reg, const void *place)
{
	put_number(emitter, 0x48 | (reg >> 3) << 2 | opcode << 8 | (5 | (reg & 7) << 3) << 16, 3);
	put_distance(emitter, place, 0);
}

void put_registers(struct emitter *emitter, uint8_t opcode, unsigned mask)
{
	for (unsigned reg = 0; reg < REGISTERS; reg++)
		if (mask >> reg & 1)
			put_access(emitter, opcode, reg, &emitter->cache->registers[reg]);
}

void put_constant(struct emitter *emitter, unsigned reg, uint64_t value)
{
	put_number(emitter, 0x48 | reg >> 3 | (0xb8 | (reg & 7)) << 8, 2);
	put_number(emitter, value, 8);
}

void put_setting(struct emitter *emitter, const void *place, uint32_t value, unsigned size)
{
	put_number(emitter, size == 1 ? 0x05c6 : 0x05c7, 2);
	put_distance(emitter, place, size);
	put_number(emitter, value, size);
}

void put_jump(struct emitter *emitter, uint32_t offset)
{
	put_number(emitter, JMP, 1);
	put_distance(emitter, in_cache(emitter->cache, offset), 0);
}

void put_exit(struct emitter *emitter, uint64_t pc, uint32_t link)
{
	struct soft_cache *cache = emitter->cache;

	checkpoint(emitter, AT_PC, pc, 0);
	put_setting(emitter, &cache->pc, pc, 4);
	put_setting(emitter, (const char *)&cache->pc + 4, pc >> 32, 4);
	put_setting(emitter, &cache->link, link, 4);
	put_jump(emitter, cache->glue.exit);
}

void align_link(struct emitter *emitter, unsigned opcode_bytes)
{
	while ((here(emitter) + opcode_bytes) % CACHE_LINE > CACHE_LINE - 4)
		PUT(emitter, "\x2e"); /* a prefix that a jump ignores */
}

void put_link(struct emitter *emitter, uint64_t pc)
{
	emitter->cache->exits[emitter->n_exits].pc = pc;
	emitter->cache->exits[emitter->n_exits].flags = pc == emitter->own_entry ? LINK_IS_LOOP : 0;
	emitter->cache->exits[emitter->n_exits++].field = here(emitter);
	put_number(emitter, 0, 4);
}

void put_goto(struct emitter *emitter, uint64_t pc)
{
	checkpoint(emitter, AT_PC, pc, 0);
	align_link(emitter, 1);
	put_number(emitter, JMP, 1);
	put_link(emitter, pc);
}

void put_exits(struct emitter *emitter)
{
	for (unsigned i = 0; i < emitter->n_exits; i++) {
		uint32_t field = emitter->cache->exits[i].field;
		uint32_t distance = here(emitter) - (field + 4);

		__builtin_memcpy(writable(in_cache(emitter->cache, field)), &distance,
				 sizeof(distance));
		put_exit(emitter, emitter->cache->exits[i].pc,
			 field | emitter->cache->exits[i].flags);
	}
}

void put_count(struct emitter *emitter, enum checkpoint_kind kind, uint64_t pc, unsigned event,
	       int8_t amount, bool keeps_flags)
{
	uint64_t *count =
		&emitter->cache
			 ->counts[event][emitter->n_checkpoints %
					 (control->trees ? TREE_COUNT_STRIPES : COUNT_STRIPES)];

	checkpoint(emitter, kind, pc, 0);
	if (!amount || !control->soft_events[event]) {
		emitter->owed[event] = (int8_t)(emitter->owed[event] - amount);
		return;
	}
	if (keeps_flags) {
		put_registers(emitter, STORE_OPCODE, 1U << AX);
		checkpoint(emitter, kind, pc, 1U << AX);
		put_access(emitter, LOAD_OPCODE, AX, count);
		PUT(emitter, "\x48\x8d\x40"); /* lea AMOUNT(%rax), %rax */
		put_number(emitter, amount, 1);
		put_access(emitter, STORE_OPCODE, AX, count);
	} else {
		PUT(emitter, "\x48\x83\x05"); /* addq $AMOUNT, COUNT(%rip) */
		put_distance(emitter, count, 1);
		put_number(emitter, amount, 1);
	}
	emitter->owed[event] = (int8_t)(emitter->owed[event] - amount);
	if (keeps_flags) {
		checkpoint(emitter, kind, pc, 1U << AX);
		put_registers(emitter, LOAD_OPCODE, 1U << AX);
	}
}

uint64_t end_of(const struct step *step)
{
	return step->pc + step->instruction.length;
}

uint64_t target_of(const struct step *step)
{
	return end_of(step) + step->instruction.operand;
}

void note_done(struct emitter *emitter, const struct step *step)
{
	if (!step->counts)
		return;
	emitter->owed[GP_SOFT_INSTRUCTIONS]++;
	if (step->instruction.flow >= FLOW_BRANCH)
		emitter->owed[GP_SOFT_BRANCHES]++;
}

void put_target(struct emitter *emitter, const struct step *step)
{
	const struct instruction *instruction = &step->instruction;
	unsigned after = instruction->modrm_at + 1;

	if (instruction->flow == FLOW_RETURN) {
		PUT(emitter, "\x48\x8b\x04\x24"); /* mov (%rsp), %rax */
		return;
	}
	if (instruction->is_relative)
		put_constant(emitter, AX, target_of(step));
	put_number(emitter, instruction->segment, instruction->segment != 0);
	put_number(emitter, 0x67, instruction->short_address);
	if (instruction->is_relative) {
		PUT(emitter, "\x48\x8b\x00"); /* mov (%rax), %rax */
		return;
	}
	put_number(emitter, 0x48 | (instruction->rex & 3) | LOAD_OPCODE << 8, 2);
	put_number(emitter, instruction->bytes[instruction->modrm_at] & 0xc7, 1);
	put_bytes(emitter, instruction->bytes + after, instruction->length - after);
}

void put_indirect(struct emitter *emitter, const struct step *step)
{
	struct soft_cache *cache = emitter->cache;

	put_registers(emitter, STORE_OPCODE, LOOKUP_REGISTERS);
	checkpoint(emitter, AT_PC, step->pc, LOOKUP_REGISTERS);
	put_target(emitter, step);
	put_access(emitter, STORE_OPCODE, AX, &cache->pc);
	if (step->instruction.flow == FLOW_CALL_INDIRECT) {
		put_constant(emitter, CX, end_of(step));
		PUT(emitter, "\x51"); /* push %rcx */
	} else if (step->instruction.flow == FLOW_RETURN) {
		PUT(emitter, "\x48\x8d\xa4\x24"); /* lea POPPED(%rsp), %rsp */
		put_number(emitter, 8 + step->instruction.operand, 4);
	}
	note_done(emitter, step);
	checkpoint(emitter, AT_CACHE_PC, 0, LOOKUP_REGISTERS);
	put_lookup(emitter, step->instruction.flow != FLOW_RETURN);
}

void put_lookup(struct emitter *emitter, bool is_jump)
{
	struct soft_cache *cache = emitter->cache;

	if (control->trees && is_jump)
		put_tree_jump_count(emitter);
	put_access(emitter, LEA_OPCODE, DX, cache->keys);
	PUT(emitter, "\x0f\xb7\xc8"	/* movzwl %ax, %ecx */
		     "\x48\x8d\x14\xca" /* lea (%rdx,%rcx,8), %rdx */
		     "\x48\x8b\x0a"	/* mov (%rdx), %rcx */
		     "\x48\x8d\x0c\x01" /* lea (%rcx,%rax), %rcx */
		     "\xe3\x05");	/* jrcxz over the next jump */
	put_jump(emitter, cache->glue.miss);
	PUT(emitter, "\x48\x8b\x8a"); /* mov VALUES(%rdx), %rcx */
	put_number(emitter, sizeof(cache->keys), 4);
	put_access(emitter, STORE_OPCODE, CX, &cache->next);
	put_registers(emitter, LOAD_OPCODE, LOOKUP_REGISTERS);
	PUT(emitter, "\xff\x25"); /* jmp *NEXT(%rip) */
	put_distance(emitter, &cache->next, 0);
}
