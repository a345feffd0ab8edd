/* The small pieces that tree_emit.c and tree_direct.c write their instructions with. */
#pragma once

#include "tree_emit.h"

#define CALL_REGISTERS (1U << AX | 1U << CX | 1U << SP)
#define FRAME_BYTES ((int32_t)sizeof(struct frame))
#define IN_FRAME(field) ((int32_t)offsetof(struct frame, field))
#define IN_NEXT_FRAME(field) (FRAME_BYTES + IN_FRAME(field))
#define IN_NODE(field) ((int32_t)offsetof(struct node, field))
#define IN_RECORD(field) ((int32_t)offsetof(struct gp_log_record, field))
#define JRCXZ 0xe3
#define JMP_SHORT 0xeb
#define NO_INDEX SP

/* An instruction on OFFSET(BASE,INDEX), for the first eight registers. */
static inline void put_operation(struct emitter *emitter, bool is_wide, uint8_t opcode,
				 unsigned reg, int32_t offset, unsigned base, unsigned index)
{
	unsigned size = !offset ? 0 : offset == (int8_t)offset ? 1 : 4;
	bool has_index_byte = index != NO_INDEX || base == SP;

	put_number(emitter, 0x48, is_wide);
	put_number(emitter, opcode, 1);
	put_number(emitter, (size == 4 ? 2 : size) << 6 | reg << 3 | (has_index_byte ? 4 : base),
		   1);
	put_number(emitter, index << 3 | base, has_index_byte);
	put_number(emitter, (uint32_t)offset, size);
}

static inline void load(struct emitter *emitter, unsigned reg, int32_t offset, unsigned base)
{
	put_operation(emitter, true, LOAD_OPCODE, reg, offset, base, NO_INDEX);
}

static inline void store(struct emitter *emitter, unsigned reg, int32_t offset, unsigned base)
{
	put_operation(emitter, true, STORE_OPCODE, reg, offset, base, NO_INDEX);
}

static inline void store_constant(struct emitter *emitter, uint32_t value, int32_t offset,
				  unsigned base)
{
	put_operation(emitter, true, 0xc7, 0, offset, base, NO_INDEX);
	put_number(emitter, value, 4);
}

static inline void add(struct emitter *emitter, unsigned reg, int32_t amount, unsigned other)
{
	put_operation(emitter, true, LEA_OPCODE, reg, amount, reg, other);
}

static inline void on_32_bits(struct emitter *emitter, uint8_t opcode, unsigned reg, int32_t offset,
			      unsigned base)
{
	put_operation(emitter, false, opcode, reg, offset, base, NO_INDEX);
}

static inline void increment(struct emitter *emitter, uint64_t *counter)
{
	put_access(emitter, LOAD_OPCODE, CX, counter);
	add(emitter, CX, 1, NO_INDEX);
	put_access(emitter, STORE_OPCODE, CX, counter);
}

/* A short jump forwards, for land(). */
static inline uint8_t *leap(struct emitter *emitter, uint8_t opcode)
{
	put_number(emitter, opcode, 2);
	return emitter->at;
}

static inline void land(struct emitter *emitter, uint8_t *after_leap)
{
	if (after_leap)
		writable(after_leap)[-1] = emitter->at - after_leap;
}

static inline void leap_back(struct emitter *emitter, uint8_t opcode, const uint8_t *target)
{
	put_number(emitter, opcode | (uint8_t)(target - (emitter->at + 2)) << 8, 2);
}

/* Returns where to try again from. */
static inline uint32_t spill(struct emitter *emitter, uint64_t pc, unsigned registers)
{
	uint32_t start = here(emitter);

	checkpoint(emitter, AT_PC, pc, 0);
	put_registers(emitter, STORE_OPCODE, registers);
	checkpoint(emitter, AT_PC, pc, registers);
	return start;
}

static inline void restore(struct emitter *emitter, unsigned registers)
{
	put_registers(emitter, LOAD_OPCODE, registers & ~(1U << SP));
}

/* Jumps to a request, which is written at the trace's end. The caller fills in `onward`. */
static inline struct request *put_request(struct emitter *emitter, uint64_t pc, unsigned spilled,
					  struct request request)
{
	struct planned_request *planned = &emitter->cache->requests[emitter->n_requests++];

	put_number(emitter, JMP, 1);
	*planned = (struct planned_request){
		request, pc, here(emitter), spilled, { emitter->owed[0], emitter->owed[1] }
	};
	put_number(emitter, 0, 4);
	return &planned->request;
}

/* The record is at %rcx. It takes %rax and %rdx. */
static inline void put_record_time(struct emitter *emitter)
{
	PUT(emitter, "\x0f\x31"); /* rdtsc */
	on_32_bits(emitter, STORE_OPCODE, AX, IN_RECORD(ticks), CX);
	on_32_bits(emitter, STORE_OPCODE, DX, IN_RECORD(ticks) + 4, CX);
}

/* Writes the time into the next record. Returns the jump that is taken if there is none. */
static inline uint8_t *begin_record(struct emitter *emitter)
{
	struct tree_log *log = &emitter->cache->forest.log;
	uint8_t *is_full;

	if (!control->logs_calls)
		return NULL;
	put_access(emitter, LOAD_OPCODE, AX, (const void *)&log->head);
	put_access(emitter, LOAD_OPCODE, CX, &log->inverted_limit);
	add(emitter, CX, 1, AX);
	is_full = leap(emitter, JRCXZ);
	PUT(emitter, "\x48\x89\xc1"); /* mov %rax, %rcx */
	put_record_time(emitter);
	return is_full;
}

/* The record's `node` is in %ecx, and its frame is the top one. It takes %rdx. */
static inline void end_record(struct emitter *emitter)
{
	struct forest *forest = &emitter->cache->forest;

	put_access(emitter, LOAD_OPCODE, DX, (const void *)&forest->log.head);
	on_32_bits(emitter, STORE_OPCODE, CX, IN_RECORD(node), DX);
	put_access(emitter, LOAD_OPCODE, CX, (const void *)&forest->stack.top);
	on_32_bits(emitter, STORE_OPCODE, CX, IN_RECORD(frame), DX);
	add(emitter, DX, sizeof(struct gp_log_record), NO_INDEX);
	put_access(emitter, STORE_OPCODE, DX, (const void *)&forest->log.head);
}
