/* Writing instructions into a cache, each with its checkpoint. See translate.c. */
#pragma once

#include "cache.h"

#pragma GCC visibility push(hidden)

#define JMP 0xe9
#define LOAD_OPCODE 0x8b
#define STORE_OPCODE 0x89
#define LEA_OPCODE 0x8d
#define LOOKUP_REGISTERS (1U << AX | 1U << CX | 1U << DX)

struct emitter {
	struct soft_cache *cache;
	uint8_t *start, *at;
	struct checkpoint *checkpoints;
	union fill *fill;
	unsigned n_checkpoints, n_exits, n_requests;
	uint64_t own_entry; /* while a jump is written: that of its function, in a tree; else 0 */
	int8_t owed[GP_SOFT_EVENTS];
};

#define PUT(emitter, text) put_bytes(emitter, text, sizeof(text) - 1)

struct emitter emitter_begin(struct soft_cache *cache, bool lasting);
void emitter_commit(const struct emitter *emitter);
uint32_t here(const struct emitter *emitter);
void checkpoint(struct emitter *emitter, enum checkpoint_kind kind, uint64_t pc, unsigned spilled);
void put_bytes(struct emitter *emitter, const void *bytes, size_t size);
void put_number(struct emitter *emitter, uint64_t value, size_t size);
/* A displacement to a place in the cache, in an instruction that has `after` more bytes. */
void put_distance(struct emitter *emitter, const void *place, unsigned after);
void put_access(struct emitter *emitter, uint8_t opcode, unsigned reg, const void *place);
void put_registers(struct emitter *emitter, uint8_t opcode, unsigned mask);
void put_constant(struct emitter *emitter, unsigned reg, uint64_t value);
/* Stores a constant of 1 or 4 bytes. */
void put_setting(struct emitter *emitter, const void *place, uint32_t value, unsigned size);
void put_jump(struct emitter *emitter, uint32_t offset);
void put_exit(struct emitter *emitter, uint64_t pc, uint32_t link);
/* Another thread may undo a link while this one runs it, which is atomic only within a line. */
void align_link(struct emitter *emitter, unsigned opcode_bytes);
/* A jump's displacement. It leads to the dispatcher, until that links it to `pc`'s translation. */
void put_link(struct emitter *emitter, uint64_t pc);
void put_goto(struct emitter *emitter, uint64_t pc);
void put_exits(struct emitter *emitter);
void put_count(struct emitter *emitter, enum checkpoint_kind kind, uint64_t pc, unsigned event,
	       int8_t amount, bool keeps_flags);
uint64_t end_of(const struct step *step);
uint64_t target_of(const struct step *step);
void note_done(struct emitter *emitter, const struct step *step);
/* Loads the target of an indirect jump, an indirect call or a return into %rax. */
void put_target(struct emitter *emitter, const struct step *step);
void put_indirect(struct emitter *emitter, const struct step *step);
/* Each has a lookup of its own, so that the processor predicts each apart. */
void put_lookup(struct emitter *emitter, bool is_jump);

#pragma GCC visibility pop
