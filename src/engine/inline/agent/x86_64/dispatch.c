/*
 * The ways into and out of a thread's translations: probes, new code, system calls and signals.
 *
 * The dispatcher runs on the target's stack with signals open. A signal abandons it: the frame gets
 * the program's state from the cache, and never returns here. So each change to the cache takes
 * effect with one store, which comes last.
 */
#include "cache.h"

/* Each change to an instruction adds a jump on the way to its translation. */
#define MOST_STALE 1024
/* The dispatcher needs less stack than this. A probe in a handler that interrupts it lies deeper.
 */
#define DISPATCHER_STACK_BYTES 1600

static void drop_translations(struct soft_cache *cache, uint64_t stamp)
{
	__atomic_store_n(&cache->stamp, 0, __ATOMIC_SEQ_CST);
	while (LOAD(cache->recalling))
		__builtin_ia32_pause();
	cache_clear_keys(cache);
	stack_forget_code(&cache->forest.stack);
	cache->epoch++;
	cache->fill.word = cache->n_blocks = cache->n_stale = cache->n_links = 0;
	cache->audit.n_pages = 0;
	__atomic_store_n(&cache->stamp, stamp, __ATOMIC_SEQ_CST);
}

/* The entry for an address, or the free one that it would get. */
static struct block *find_block(struct soft_cache *cache, uint64_t pc)
{
	for (uint64_t slot = pc * 0x9e3779b97f4a7c15 >> 40;; slot++) {
		struct block *block = &cache->blocks[slot % BLOCK_SLOTS];

		if (block->epoch != cache->epoch || block->pc == pc)
			return block;
	}
}

struct addition {
	struct soft_cache *cache;
	struct block *entry;
	bool is_done;
};

static void translate_into_entry(void *argument)
{
	struct addition *addition = argument;
	struct soft_cache *cache = addition->cache;
	struct block block = translate(cache, cache->pc);

	if (!block.offset)
		return;
	cache->n_blocks++;
	STORE(addition->entry->epoch, 0);
	IN_ORDER();
	*addition->entry = block;
	STORE(addition->entry->epoch, cache->epoch);
	addition->is_done = true;
}

/* New code may be met at the very end of a small stack, and translating takes much of one. */
static bool add_block(struct soft_cache *cache, struct block *entry)
{
	struct addition addition = { cache, entry };

	on_agent_stack(cache->task, translate_into_entry, &addition);
	return addition.is_done;
}

static uint32_t way_into(const struct block *block, uint32_t link)
{
	return block->offset + (link & LINK_IS_LOOP ? block->entry_bytes : 0);
}

/* Makes the way that the thread came by lead straight to the block. */
static void link_block(struct soft_cache *cache, const struct block *block, uint32_t link)
{
	uint32_t from = link & ~(LINK_IS_STALE | LINK_IS_LOOP);
	uint16_t slot = block->pc;

	if (link & LINK_IS_STALE) {
		cache->n_stale++;
		*(volatile uint64_t *)writable(in_cache(cache, from)) =
			0xe9 | (uint64_t)(uint32_t)(block->offset - (from + 5)) << 8;
	} else if (link) {
		volatile uint32_t *field = (volatile uint32_t *)writable(in_cache(cache, from));

		cache->links[cache->n_links] = (struct link){ from, *field };
		STORE(cache->n_links, cache->n_links + 1);
		*field = way_into(block, link) - (from + 4);
		__atomic_thread_fence(__ATOMIC_SEQ_CST);
	} else {
		STORE(cache->keys[slot], !slot);
		STORE(cache->values[slot], (uintptr_t)in_cache(cache, block->offset));
		__atomic_store_n(&cache->keys[slot], -block->pc, __ATOMIC_SEQ_CST);
	}
}

/* NULL if the instruction at the cache's `pc` cannot be translated. */
static const struct block *block_to_run(struct soft_cache *cache, uint32_t link)
{
	struct block *block;

	/* The injector or another thread may change the code while it is being read. */
	do {
		uint64_t stamp = code_stamp();

		if (stamp != cache->stamp || !translate_has_room(cache) ||
		    cache->n_blocks > BLOCK_SLOTS / 2 || cache->n_stale > MOST_STALE) {
			drop_translations(cache, stamp);
			link = 0;
		}
		block = find_block(cache, cache->pc);
		if ((block->epoch != cache->epoch || link & LINK_IS_STALE) &&
		    !add_block(cache, block))
			block = NULL;
		if (block && !block->is_system_call)
			link_block(cache, block, link);
	} while (code_stamp() != cache->stamp);
	return block;
}

static uint64_t clone_code(struct soft_cache *cache)
{
	unsigned i = 0;

	while (i < cache->n_clones && cache->clones[i].pc != cache->pc)
		i++;
	/* A signal can abandon one after it has taken its room. */
	if (i == cache->n_clones &&
	    (i == CLONE_SITES ||
	     cache->lasting_fill.checkpoints > COUNT(cache->lasting_checkpoints) / 2))
		return 0;
	if (i == cache->n_clones) {
		cache->clones[i].pc = cache->pc;
		cache->clones[i].code = translate_clone(cache, cache->pc);
		STORE(cache->n_clones, i + 1);
	}
	return cache->clones[i].code;
}

/* The kernel is made to return into the cache. */
static uint64_t sigreturn_code(struct soft_cache *cache)
{
	struct signal_frame *frame = as_pointer(cache->registers[SP]);

	cache->returning_from = cache->pc;
	cache->returning_to = frame->pc;
	STORE(cache->returning, frame);
	STORE(cache->pc, frame->pc);
	STORE(frame->pc, (uintptr_t)in_cache(cache, cache->glue.after_sigreturn));
	return (uintptr_t)in_cache(cache, cache->glue.sigreturn);
}

/*
 * Tells the agent of a system call, which may be one that has no probe. False if a seccomp filter
 * lets it pass only at its own address.
 */
static __attribute__((noinline)) bool prepare_system_call(struct soft_cache *cache)
{
	const uint64_t *registers = cache->registers;
	const uint64_t arguments[] = { registers[DI], registers[SI], registers[DX],
				       registers[10], registers[8],  registers[9] };
	long number = (long)registers[AX];

	code_before_call(cache->task, number, arguments);
	return !LOAD(resident->filters.n_filters) ||
	       gp_filters_allow(&resident->filters, number, (const long *)arguments,
				(uintptr_t)cache->code) ||
	       !gp_filters_allow(&resident->filters, number, (const long *)arguments,
				 cache->pc + GP_SYSCALL_BYTES);
}

/* Where to go on in the cache; or 0. */
static uint64_t code_to_run(struct soft_cache *cache, uint32_t link)
{
	const struct block *block = block_to_run(cache, link);
	uint32_t number = cache->registers[AX];

	if (!block)
		return 0;
	if (!block->is_system_call)
		return (uintptr_t)in_cache(cache, way_into(block, link));
	if (!prepare_system_call(cache))
		return 0;
	cache->made_system_call = true;
	if (control->trees && number == SYS_rt_sigreturn)
		stack_begin_signal_return(cache->task->thread, cache->registers[SP]);
	else if (control->trees)
		stack_begin_system_call(cache->task->thread, number, cache->pc);
	if (number == SYS_rt_sigreturn)
		return sigreturn_code(cache);
	if (number == SYS_clone || number == SYS_clone3 || number == SYS_fork ||
	    number == SYS_vfork)
		return clone_code(cache);
	return (uintptr_t)in_cache(cache, block->offset);
}

/* Only a system call, or the time between two spans, can have made another's write visible. */
static void catch_up_with_code(struct soft_cache *cache)
{
	code_after_call(cache->task);
	audit_if_due(cache->task, &cache->audit, &cache->stamp);
}

void dispatch(struct soft_cache *cache)
{
	uint32_t link = cache->link;

	cache->link = 0;
	cache->disturbed = cache->memo.faults = false;
	if (cache->pc == (uintptr_t)enter_counting) {
		cache->probe_sp = cache->registers[SP];
		cache->next = cache->pc;
		return;
	}
	if (cache->made_system_call && cache_is_own(cache)) {
		catch_up_with_code(cache);
		cache->made_system_call = false;
	}
	cache->next =
		LOAD(resident->leaving) || !cache_is_own(cache) ? 0 : code_to_run(cache, link);
	if (cache->next)
		return;
	/* If the fault does not come, the next probe finds that the thread has been outside. */
	cache->awaits_fault = cache->memo.faults;
	if (!cache->awaits_fault && !LOAD(resident->leaving))
		report_gap(GP_SOFT_GAP_CODE);
	cache->next = cache->pc;
	cache->inside = false;
}

void dispatch_afresh(struct soft_cache *cache)
{
	cache->n_stale = MOST_STALE + 1;
}

static void make_cache(void *argument)
{
	struct task *task = argument;
	struct soft_cache *cache = task->cache ? NULL : cache_new();

	if (!cache)
		return;
	cache->dispatch = control->trees ? tree_dispatch : dispatch;
	cache->task = task;
	translate_glue(cache);
	task->cache = cache;
}

struct soft_cache *cache_of(struct task *task)
{
	if (!task->cache)
		on_agent_stack(task, make_cache, task);
	return task->cache;
}

static void add_to_spans(struct thread *thread, unsigned kind, uint64_t amount)
{
	remember_starts(thread);
	if (thread->task->cache)
		thread->task->cache->collected[kind] += amount;
	for (uint32_t events = control->soft_events[kind]; events; events &= events - 1) {
		thread->events[__builtin_ctz(events)].raw += amount << GP_FRACTION_BITS;
		thread->events[__builtin_ctz(events)].net += amount << GP_FRACTION_BITS;
	}
}

/* --budget leaves some of a tree's time to the program's own code. */
static bool is_to_be_followed(const struct thread *thread)
{
	return thread->measuring && !(thread->forest && thread->forest->budget.is_leaving_out);
}

void soft_collect(struct thread *thread, const struct hit *hit)
{
	struct soft_cache *cache = thread->outer ? NULL : thread->task->cache;

	if (!cache || cache->probe_sp != (uintptr_t)&hit->resume) {
		if (is_to_be_followed(thread))
			report_gap(GP_SOFT_GAP_SIGNAL);
	} else {
		cache->probe_sp = 0;
		cache->inside = false;
	}
	for (unsigned kind = 0; cache && kind < GP_SOFT_EVENTS; kind++)
		add_to_spans(thread, kind, cache_count(cache, kind) - cache->collected[kind]);
}

const uint64_t *soft_collected(const struct thread *thread)
{
	return thread->task->cache->collected;
}

/* It is taken off again by the next soft_collect(), which finds that it has run. */
void soft_count_return(struct thread *thread)
{
	for (unsigned kind = 0; !thread->outer && kind < GP_SOFT_EVENTS; kind++)
		add_to_spans(thread, kind, 1);
}

static uint64_t flags_at(const struct hit *hit)
{
	uint64_t flags;

	__asm__ volatile("lea -128(%%rsp), %%rsp; pushf; pop %0; lea 128(%%rsp), %%rsp"
			 : "=r"(flags));
	return hit_flags(hit, flags);
}

void soft_resume(struct thread *thread, const struct hit *hit)
{
	static const uint8_t low_registers[] = { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI };
	struct task *task = thread->task;
	struct soft_cache *cache;

	if (!is_to_be_followed(thread) || thread->outer || LOAD(resident->leaving) ||
	    !gateprof_lives())
		return;
	cache = cache_of(task);
	if (!cache || (control->trees && !thread->forest)) {
		report_gap(GP_SOFT_GAP_MEMORY);
		return;
	}
	/* An earlier thread may have ended in it. */
	if (cache->tid != task->tid) {
		cache->inside = cache->dispatching = false;
		cache->tid = task->tid;
	}
	if (cache->inside || cache->dispatching || !cache_is_own(cache)) {
		report_gap(GP_SOFT_GAP_SIGNAL);
		return;
	}
	catch_up_with_code(cache);
	cache->awaits_fault = false;
	STORE(cache->inside, true);
	IN_ORDER();
	for (unsigned i = 0; i < REGISTERS; i++)
		cache->registers[i] =
			hit->registers[i < COUNT(low_registers) ? low_registers[i] : i];
	cache->registers[SP] = (uintptr_t)(&hit->resume + 1);
	cache->flags = flags_at(hit);
	cache->pc = hit->resume;
	STORE(cache->dispatching, true);
	__asm__ volatile("jmp *%0" : : "r"(in_cache(cache, cache->glue.start)) : "memory");
	__builtin_unreachable();
}

static uint64_t *saved_register(struct signal_frame *frame, unsigned number)
{
	static const uint8_t places[] = { 13, 14, 12, 11, 0, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7 };

	return number == SP ? &frame->sp : &frame->other_registers[places[number]];
}

static const struct checkpoint *checkpoint_at(struct soft_cache *cache, uint64_t pc)
{
	bool lasting = pc < (uintptr_t)cache->code;
	const struct checkpoint *list = lasting ? cache->lasting_checkpoints : cache->checkpoints;
	unsigned low = 0, high = (lasting ? cache->lasting_fill : cache->fill).checkpoints;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (list[middle].offset <= pc - (uintptr_t)cache)
			low = middle + 1;
		else
			high = middle;
	}
	return &list[low - 1];
}

/*
 * For a signal that arrived outside any cache. It may also have interrupted a probe, or the start
 * of another handler. Its own handler then runs uncounted, and returns to there.
 */
static struct soft_cache *interrupted_dispatcher(struct signal_frame *frame)
{
	struct hit hit = { .registers[STACK_POINTER] = frame->sp };
	struct task *task = caches_exist() ? task_find(&hit) : NULL;
	struct soft_cache *cache = task ? task->cache : NULL;

	if (!cache || cache->tid != task->tid)
		return NULL;
	if (cache->awaits_fault && frame->pc == cache->pc && frame->sp == cache->registers[SP])
		return cache;
	if (cache->dispatching && !cache->disturbed &&
	    cache->registers[SP] - frame->sp < DISPATCHER_STACK_BYTES &&
	    frame->pc - (uintptr_t)__ehdr_start < GP_AGENT_BYTES)
		return cache;
	cache->disturbed = true;
	if (task->is_set_up && is_to_be_followed(task->thread))
		report_gap(GP_SOFT_GAP_SIGNAL);
	return NULL;
}

struct soft_cache *soft_interrupt(siginfo_t *info, struct signal_frame *frame)
{
	struct soft_cache *cache = cache_holding(frame->pc);
	const struct checkpoint *point = cache ? checkpoint_at(cache, frame->pc) : NULL;
	enum checkpoint_kind kind = AT_CACHE_PC;
	uint64_t pc,
		held = *saved_register(frame, point && point->kind == CALL_IS_UNCOUNTED ? DX : AX);
	unsigned spilled = UINT16_MAX;

	audit_note_signal();
	if (point && point->kind == AFTER_CLONE && !*saved_register(frame, AX)) {
		frame->pc = point->pc;
		return NULL;
	}
	if (!cache && !(cache = interrupted_dispatcher(frame)))
		return NULL;
	pc = cache->pc;
	if (point && !cache->dispatching) {
		spilled = point->spilled;
		kind = point->kind;
		pc = kind == AT_CACHE_PC || kind == AFTER_SIGRETURN ? pc : point->pc;
		for (unsigned event = 0; event < GP_SOFT_EVENTS; event++)
			cache->counts[event][0] += point->owed[event];
	} else {
		frame->flags = cache->flags;
	}
	for (unsigned number = 0; number < REGISTERS; number++)
		if (spilled >> number & 1)
			*saved_register(frame, number) = cache->registers[number];
	if (cache->returning && !(point && point->kind == AFTER_SIGRETURN)) {
		cache->returning->pc = cache->returning_to;
		pc = cache->returning_from;
	}
	if (info->si_addr == as_pointer(frame->pc))
		info->si_addr = as_pointer(pc);
	frame->pc = pc;
	cache->returning = NULL;
	cache->awaits_fault = false;
	cache->link = cache->probe_sp = 0;
	cache->inside = true;
	STORE(cache->dispatching, false);
	if (control->trees)
		tree_interrupt(cache, kind == AT_CACHE_PC ? NULL : point, held, frame);
	return cache;
}

uint64_t soft_enter_handler(struct soft_cache *cache, uint64_t handler)
{
	cache->pc = handler;
	return (uintptr_t)in_cache(cache, cache->glue.exit);
}
