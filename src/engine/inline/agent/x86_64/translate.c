/*
 * Copies of the program's code that count themselves.
 *
 * A *block* is a run of instructions up to a branch, and adds its length to the counts once. A
 * *trace* is the blocks that follow one another when no conditional branch is taken. Nothing here
 * changes a flag that the program will read, or writes to its stack where it would not.
 *
 * Each instruction that is written has a checkpoint. Where several stand for one of the program's,
 * a single one of them makes the change that cannot be undone. The checkpoints before it lead back
 * to the program's instruction, and those after it lead on to the next.
 */
#include "../patched_code.h"
#include "tree_emit.h"

#define MOST_TRACE_BYTES 32768
#define MOST_TRACE_CHECKPOINTS 2048
#define PROBE_BYTES 31 /* in a trampoline */

/* No instruction with a memory operand uses %rbp, %rsi or %rdi without naming it. */
static void put_far_relative(struct emitter *emitter, const struct step *step)
{
	const struct instruction *instruction = &step->instruction;
	unsigned named = instruction->bytes[instruction->modrm_at] >> 3 & 7, base = BP;
	uint8_t *copy;

	while (base == named || base == instruction->vex_register)
		base++;
	put_registers(emitter, STORE_OPCODE, 1U << base);
	checkpoint(emitter, AT_PC, step->pc, 1U << base);
	put_constant(emitter, base, end_of(step));
	copy = writable(emitter->at);
	put_bytes(emitter, instruction->bytes, instruction->length);
	copy[instruction->modrm_at] = 0x80 | named << 3 | base;
	if (instruction->rex)
		copy[instruction->rex_at] &= ~1;
	if (instruction->vex_b_at)
		copy[instruction->vex_b_at] |= 0x20;
	note_done(emitter, step);
	checkpoint(emitter, AT_PC, end_of(step), 1U << base);
	put_registers(emitter, LOAD_OPCODE, 1U << base);
}

static __attribute__((noinline)) void put_plain(struct emitter *emitter, const struct step *step)
{
	const struct instruction *instruction = &step->instruction;
	int64_t distance =
		(int64_t)(target_of(step) - (uintptr_t)emitter->at - instruction->length);
	unsigned named = instruction->bytes[instruction->modrm_at] >> 3 & 7;
	uint8_t *copy = writable(emitter->at);

	if (!instruction->is_relative || distance == (int32_t)distance) {
		put_bytes(emitter, instruction->bytes, instruction->length);
		if (instruction->is_relative)
			__builtin_memcpy(copy + instruction->modrm_at + 1, &distance, 4);
	} else if (instruction->is_lea && instruction->rex & 8) {
		put_constant(emitter, named | (instruction->rex & 4) << 1, target_of(step));
	} else {
		put_far_relative(emitter, step);
		return;
	}
	note_done(emitter, step);
}

static void put_step(struct emitter *emitter, const struct step *step)
{
	const struct instruction *instruction = &step->instruction;
	const struct function_range *around = &emitter->cache->function;
	uint8_t *after;

	checkpoint(emitter, AT_PC, step->pc, 0);
	if (step->borders.count)
		put_tree_borders(emitter, step);
	if (control->trees && put_tree_step(emitter, step))
		return;
	if (instruction->flow >= FLOW_BRANCH && instruction->flow <= FLOW_JUMP &&
	    step->pc - around->start < around->end - around->start &&
	    is_entry_of(*around, target_of(step)))
		emitter->own_entry = target_of(step);
	switch (instruction->flow) {
	case FLOW_ON:
		put_plain(emitter, step);
		break;
	case FLOW_SYSTEM_CALL:
		put_plain(emitter, step);
		checkpoint(emitter, AT_PC, end_of(step), 0);
		put_constant(emitter, CX, end_of(step)); /* the injector reads this: see jobs.c */
		put_exit(emitter, end_of(step), 0);
		break;
	case FLOW_BRANCH:
		align_link(emitter, 2);
		put_number(emitter, 0x0f | (0x80 | (instruction->opcode & 0xf)) << 8, 2);
		put_link(emitter, target_of(step));
		note_done(emitter, step);
		break;
	case FLOW_LOOP:
		put_bytes(emitter, instruction->bytes, instruction->length - 1);
		PUT(emitter, "\x02"); /* over the next jump */
		note_done(emitter, step);
		checkpoint(emitter, AT_PC, end_of(step), 0);
		PUT(emitter, "\xeb\x00"); /* jmp over the next jump */
		after = emitter->at;
		put_goto(emitter, target_of(step));
		writable(after)[-1] = emitter->at - after;
		break;
	case FLOW_JUMP:
		note_done(emitter, step);
		put_goto(emitter, target_of(step));
		break;
	case FLOW_CALL:
		PUT(emitter, "\xff\x35\0\0\0\0"); /* push the word after the next jump */
		after = emitter->at;
		note_done(emitter, step);
		put_goto(emitter, target_of(step));
		put_number(emitter, 0, -here(emitter) % 8); /* the program may check alignment */
		writable(after)[-4] = emitter->at - after;
		put_number(emitter, end_of(step), 8);
		break;
	default:
		put_indirect(emitter, step);
	}
	emitter->own_entry = 0;
}

/* The counts are added before an instruction that overwrites the flags, if there is one. */
static __attribute__((noinline)) void put_block(struct emitter *emitter, const struct step *steps,
						unsigned count)
{
	int8_t instructions = 0, branches = 0;
	unsigned place = 0;

	for (unsigned i = 0; i < count; i++) {
		if (steps[i].counts)
			instructions++;
		if (steps[i].counts && steps[i].instruction.flow >= FLOW_BRANCH)
			branches++;
		if (steps[i].instruction.sets_flags)
			place = i;
	}
	for (unsigned i = 0; i < count; i++) {
		bool keeps_flags = !steps[i].instruction.sets_flags;

		if (i == place) {
			put_count(emitter, AT_PC, steps[i].pc, GP_SOFT_INSTRUCTIONS, instructions,
				  keeps_flags);
			put_count(emitter, AT_PC, steps[i].pc, GP_SOFT_BRANCHES, branches,
				  keeps_flags);
		}
		put_step(emitter, &steps[i]);
	}
}

/* Jumps to `otherwise` unless the 1, 2 or 4 bytes at an address are as expected. It takes %rcx. */
static void put_check(struct emitter *emitter, uint64_t address, unsigned size, uint32_t expected,
		      uint32_t otherwise)
{
	put_constant(emitter, CX, address);
	if (size == 1)
		PUT(emitter, "\x0f\xb6\x09"); /* movzbl (%rcx), %ecx */
	else if (size == 2)
		PUT(emitter, "\x0f\xb7\x09"); /* movzwl (%rcx), %ecx */
	else
		PUT(emitter, "\x8b\x09"); /* mov (%rcx), %ecx */
	PUT(emitter, "\x8d\x89");	  /* lea -EXPECTED(%rcx), %ecx */
	put_number(emitter, -expected, 4);
	PUT(emitter, "\xe3\x05"); /* jrcxz over the next jump */
	put_jump(emitter, otherwise);
}

/* Changeable code must still be executable, and be what was translated, each time that it runs. */
static __attribute__((noinline)) void put_comparison(struct emitter *emitter,
						     const struct step *step)
{
	uint32_t start = here(emitter), stale;
	unsigned length = step->instruction.length, size;
	uint8_t *skip;

	checkpoint(emitter, AT_PC, step->pc, 0);
	put_registers(emitter, STORE_OPCODE, 1U << CX);
	PUT(emitter, "\xeb\x00"); /* jmp over the way out */
	skip = emitter->at;
	stale = here(emitter);
	checkpoint(emitter, AT_PC, step->pc, 1U << CX);
	put_registers(emitter, LOAD_OPCODE, 1U << CX);
	put_exit(emitter, step->pc, start | LINK_IS_STALE);
	writable(skip)[-1] = emitter->at - skip;
	checkpoint(emitter, AT_PC, step->pc, 1U << CX);
	for (uint64_t page = step->pc & -GP_PAGE_BYTES; page < end_of(step);
	     page += GP_PAGE_BYTES) {
		struct runnable_word word = code_runnable_word(&emitter->cache->memo, page);

		put_check(emitter, (uintptr_t)word.place, sizeof(*word.place), word.value, stale);
	}
	/* Each load is aligned, since the program may have turned the alignment check on. */
	for (unsigned at = 0; at < length; at += size) {
		uint32_t expected = 0;

		for (size = 4; size > length - at || (step->pc + at) % size;)
			size /= 2;
		memcpy(&expected, step->instruction.bytes + at, size);
		put_check(emitter, step->pc + at, size, expected, stale);
	}
	if (control->trees)
		put_tree_jump_count(emitter);
	put_registers(emitter, LOAD_OPCODE, 1U << CX);
}

/*
 * A moved call counts at its jump, after the instructions that push its return address. A later
 * probe at a moved instruction has a jump to the first copy, which stands for nothing.
 */
static bool stands_for_moved(uint64_t pc)
{
	struct moved moved = moved_to(pc);

	return moved.original && pc == moved.copy + moved.pushed_at &&
	       moved_from(moved.original).copy == moved.copy;
}

/* Inside a span, a probe that can only open the whole program's gate has nothing to do. */
static bool is_idle_probe(uint64_t pc, uint64_t end)
{
	static const uint8_t start[] = { 0x48, 0x8d, 0x64, 0x24, 0x80, 0x68 }; /* see entry.S */
	const uint8_t *code = as_pointer(pc);
	const struct gp_action *action;
	uint32_t site;

	if (!control->whole_program || end - pc < PROBE_BYTES || moved_to(pc).original)
		return false;
	for (unsigned i = 0; i < sizeof(start); i++)
		if (code[i] != start[i])
			return false;
	__builtin_memcpy(&site, code + sizeof(start), sizeof(site));
	action = in_control(site);
	return action->kind == GP_ACTION_WHOLE_PROGRAM && !action[1].kind;
}

/* A moved instruction has its borders with it, so that they come after a gate's probe. */
static struct borders borders_before(uint64_t pc, unsigned kind)
{
	struct moved moved = kind == CODE_TRAMPOLINES ? moved_to(pc) : (struct moved){ 0 };

	if (moved.original && pc == moved.copy && moved_from(moved.original).copy == pc)
		pc = moved.original;
	return borders_at(pc);
}

/* `around` remembers the last answer. */
static bool is_function_entry(struct function_range *around, uint64_t pc)
{
	if (control->trees && (pc < around->start || pc >= around->end))
		*around = function_around(pc);
	return is_entry_of(*around, pc);
}

/* The address that a `lea` relative to %rip gives, or the constant that a `mov` does; else 0. */
static uint64_t address_loaded(const struct step *step)
{
	const struct instruction *instruction = &step->instruction;
	bool to_register = instruction->opcode >> 3 == 0xb8 >> 3 && !instruction->modrm_at;
	unsigned size = to_register && instruction->rex & 8 ? 8 : 4;
	uint64_t constant = 0;

	if (instruction->is_lea)
		return instruction->is_relative ? target_of(step) : 0;
	if ((to_register || instruction->opcode == 0xc7) && instruction->length > size)
		memcpy(&constant, instruction->bytes + instruction->length - size, size);
	return constant;
}

/*
 * Decodes a block into the cache's `steps`, and advances `*pc`. A system call, changeable code and
 * in a tree a function only ever start a trace, so they end a block unless they are at `first`.
 */
static __attribute__((noinline)) unsigned read_block(struct soft_cache *cache, uint64_t *pc,
						     uint64_t first, bool *changeable)
{
	struct code_range range = { 0 };
	unsigned count = 0;

	while (count < BLOCK_STEPS) {
		struct step *step = &cache->steps[count];

		if (*pc != first && is_function_entry(&cache->function, *pc))
			break;
		*pc = moved_from(*pc).probes ?: *pc;
		if (*pc < range.start || *pc >= range.end)
			range = code_around(cache->task, &cache->memo, *pc);
		if (range.kind == CODE_TRAMPOLINES && is_idle_probe(*pc, range.end))
			*pc += PROBE_BYTES;
		if (range.kind == CODE_UNUSABLE ||
		    (range.kind == CODE_CHANGEABLE && *pc != first) ||
		    !decode(as_pointer(*pc), range.end - *pc, &step->instruction) ||
		    (step->instruction.flow == FLOW_SYSTEM_CALL && *pc != first))
			break;
		step->pc = *pc;
		if (code_describes_sequence(cache->task, address_loaded(step), *pc))
			break;
		if (range.kind == CODE_FIXED) {
			audit_add(&cache->audit, *pc);
			audit_add(&cache->audit, end_of(step) - 1);
		}
		step->counts = range.kind != CODE_TRAMPOLINES || stands_for_moved(*pc);
		step->borders =
			control->trees ? borders_before(*pc, range.kind) : (struct borders){ 0 };
		if (step->borders.count && (count || !first))
			break;
		*pc = end_of(step);
		*changeable = range.kind == CODE_CHANGEABLE;
		count++;
		if (step->instruction.flow != FLOW_ON || *changeable)
			break;
	}
	return count;
}

bool translate_has_room(const struct soft_cache *cache)
{
	return cache->n_links < LINK_SLOTS &&
	       cache->fill.bytes + MOST_TRACE_BYTES < sizeof(cache->code) &&
	       cache->fill.checkpoints + MOST_TRACE_CHECKPOINTS < COUNT(cache->checkpoints);
}

struct block translate(struct soft_cache *cache, uint64_t pc)
{
	struct emitter emitter = emitter_begin(cache, false);
	struct block block = { pc, here(&emitter) };
	bool changeable = false, goes_on = true;
	uint32_t entered;

	cache->function = (struct function_range){ 0 };
	entered = is_function_entry(&cache->function, pc) ? cache->function.number : 0;
	if (has_lost_probes(cache, entered))
		entered = 0;
	for (unsigned i = 0; i < TRACE_BLOCKS && goes_on && !changeable; i++) {
		unsigned count = read_block(cache, &pc, i ? 0 : block.pc, &changeable);

		if (!count && !i && pc == block.pc)
			return (struct block){ 0 };
		if (changeable)
			put_comparison(&emitter, cache->steps);
		if (entered && !i)
			put_tree_entry(&emitter, block.pc, entered);
		if (!i && !changeable)
			block.entry_bytes = here(&emitter) - block.offset;
		if (!count)
			break;
		put_block(&emitter, cache->steps, count);
		block.is_system_call |= cache->steps[0].instruction.flow == FLOW_SYSTEM_CALL;
		goes_on = cache->steps[count - 1].instruction.flow < FLOW_JUMP &&
			  !block.is_system_call;
	}
	if (goes_on)
		put_goto(&emitter, pc);
	put_exits(&emitter);
	put_tree_requests(&emitter);
	emitter_commit(&emitter);
	return block;
}

/* A new thread may first run long after its parent has dropped its translations. */
uint64_t translate_clone(struct soft_cache *cache, uint64_t pc)
{
	struct emitter emitter = emitter_begin(cache, true);
	uint64_t code = (uintptr_t)emitter.at, next = pc + GP_SYSCALL_BYTES;

	checkpoint(&emitter, AT_PC, pc, 0);
	PUT(&emitter, "\x0f\x05"); /* syscall */
	emitter.owed[GP_SOFT_INSTRUCTIONS] = 1;
	checkpoint(&emitter, AFTER_CLONE, next, 0);
	PUT(&emitter, "\x48\x89\xc1" /* mov %rax, %rcx */
		      "\xe3\x02"     /* jrcxz over the next jump */
		      "\xeb\x0c");   /* jmp over the child's two instructions */
	put_constant(&emitter, CX, next);
	PUT(&emitter, "\xff\xe1"); /* jmp *%rcx */
	put_constant(&emitter, CX, next);
	put_count(&emitter, AT_PC, next, GP_SOFT_INSTRUCTIONS, 1, true);
	put_exit(&emitter, next, 0);
	emitter_commit(&emitter);
	return code;
}

/* While `dispatching` is set, the program's whole state is in the cache. */
static void put_dispatch(struct emitter *emitter)
{
	struct soft_cache *cache = emitter->cache;

	cache->glue.exit = here(emitter);
	checkpoint(emitter, AT_CACHE_PC, 0, 0);
	put_registers(emitter, STORE_OPCODE, UINT16_MAX);
	checkpoint(emitter, AT_CACHE_PC, 0, 1U << SP);
	PUT(emitter, "\x48\x8d\x64\x24\x80" /* lea -128(%rsp), %rsp */
		     "\x9c\x8f\x05");	    /* pushf; pop FLAGS(%rip) */
	put_distance(emitter, &cache->flags, 0);
	put_setting(emitter, &cache->dispatching, true, 1);
	cache->glue.start = here(emitter);
	put_registers(emitter, LOAD_OPCODE, 1U << SP);
	PUT(emitter, "\x48\x8d\x64\x24\x80" /* lea -128(%rsp), %rsp */
		     "\x48\x83\xe4\xf0"	    /* and $-16, %rsp */
		     "\xfc");		    /* cld */
	/* A JVM turns the alignment check on for a moment, to tell a 386 from a 486. */
	PUT(emitter, "\xf6\x05"); /* testb $4, FLAGS+2(%rip) */
	put_distance(emitter, (const char *)&cache->flags + 2, 1);
	PUT(emitter, "\x04"
		     "\x74\x03"	      /* jz over the next two */
		     "\x6a\x02\x9d"); /* push $2; popf */
	put_access(emitter, LEA_OPCODE, DI, cache);
	PUT(emitter, "\xff\x15"); /* call *DISPATCH(%rip) */
	put_distance(emitter, (const void *)&cache->dispatch, 0);
	PUT(emitter, "\xff\x35"); /* push FLAGS(%rip) */
	put_distance(emitter, &cache->flags, 0);
	PUT(emitter, "\x9d"); /* popf */
	put_registers(emitter, LOAD_OPCODE, UINT16_MAX);
	put_setting(emitter, &cache->dispatching, false, 1);
	PUT(emitter, "\xff\x25"); /* jmp *NEXT(%rip) */
	put_distance(emitter, &cache->next, 0);
}

void translate_glue(struct soft_cache *cache)
{
	struct emitter emitter = emitter_begin(cache, true);

	cache->glue.miss = here(&emitter);
	checkpoint(&emitter, AT_CACHE_PC, 0, LOOKUP_REGISTERS);
	put_registers(&emitter, LOAD_OPCODE, LOOKUP_REGISTERS);
	put_dispatch(&emitter);

	cache->glue.sigreturn = here(&emitter);
	checkpoint(&emitter, AT_CACHE_PC, 0, 0);
	PUT(&emitter, "\x0f\x05"); /* syscall */
	cache->glue.after_sigreturn = here(&emitter);
	emitter.owed[GP_SOFT_INSTRUCTIONS] = 1;
	checkpoint(&emitter, AFTER_SIGRETURN, 0, 0);
	PUT(&emitter, "\x48"); /* the next store is of 8 bytes */
	put_setting(&emitter, (const void *)&cache->returning, 0, 4);
	put_count(&emitter, AT_CACHE_PC, 0, GP_SOFT_INSTRUCTIONS, 1, true);
	put_jump(&emitter, cache->glue.exit);
	emitter_commit(&emitter);
}
