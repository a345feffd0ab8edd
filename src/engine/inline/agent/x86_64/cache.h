/* A thread's cache of translations, which translate.c fills and dispatch.c runs. See ../soft.h. */
#pragma once

#include "../soft.h"
#include "../tree.h"
#include "decode.h"

#pragma GCC visibility push(hidden)

#define LOOKUP_SLOTS 65536 /* an indirect jump finds its slot by its target's low 16 bits */
#define BLOCK_SLOTS (1U << 18)
#define COUNT_STRIPES 8 /* so that neighbouring blocks do not wait for each other's additions */
#define TREE_COUNT_STRIPES 2 /* in a tree, which adds them up at each call */
#define BLOCK_STEPS 32
#define TRACE_BLOCKS 8
#define CLONE_SITES 32
#define LINK_IS_STALE (1U << 31)
#define LINK_IS_REQUEST (1U << 30)
#define LINK_IS_LOOP (1U << 29) /* it leads back to the entry of the function that it is in */
/* Two for each entry, one for the exits of inlined calls, and two for a call. */
#define TRACE_REQUESTS (2 * (2 + GP_ENTRIES_AT_BORDER) + 3)
#define LINK_SLOTS (1U << 18)
#define LASTING_CODE_BYTES (4 * GP_PAGE_BYTES)
#define CODE_VIEW_BYTES (24UL << 20)

/* The registers by the numbers that instructions use. */
enum {
	AX,
	CX,
	DX,
	BX,
	SP,
	BP,
	SI,
	DI
};

/* How to get the program's state at an instruction in the cache. It holds up to the next one. */
struct checkpoint {
	uint64_t pc;
	uint32_t offset;	     /* in the cache */
	int8_t owed[GP_SOFT_EVENTS]; /* what has run, less what has been added to the counts */
	uint8_t spilled;	     /* a bit for each register whose value is in `registers` */
	uint8_t kind;		     /* enum checkpoint_kind */
};

enum checkpoint_kind {
	AT_PC,
	AT_CACHE_PC,	   /* the address is the cache's `pc` */
	AFTER_SIGRETURN,   /* likewise, and the cache's `returning` is out of date */
	AFTER_CLONE,	   /* at `pc`; in a child, which must not touch the cache, %rax is 0 */
	CALL_IS_COUNTED,   /* at `pc`, but the rest of a tree's entry is to be done, for the node in
			      %rax */
	CALL_IS_UNCOUNTED, /* at `pc`, but a call is to be counted in the cell in %rdx */
	/* At `pc`, but a tree's node has been given a count, and that is to be noted. One for each
	 * enum gp_soft_kind. */
	INSTRUCTIONS_ARE_GIVEN,
	BRANCHES_ARE_GIVEN,
	FRAME_IS_POPPED, /* at `pc`, but a tree's frame is to be put back */
};

/* How much of an area is in use. One store changes both, since a signal may end any work. */
union fill {
	struct {
		uint32_t bytes, checkpoints;
	};
	uint64_t word;
};

struct block {
	uint64_t pc;
	uint32_t offset : 31;
	uint32_t is_system_call : 1; /* so it is entered only from the dispatcher */
	uint32_t epoch;
	uint32_t entry_bytes; /* that count a call in a tree, and that a loop passes over */
};

struct step {
	uint64_t pc;
	bool counts; /* it is the program's, and not a trampoline's own */
	struct instruction instruction;
	struct borders borders; /* in a tree */
};

/* What a translation wants of its tree. It lies among the code, and holds offsets in the cache. */
struct request {
	uint32_t kind; /* enum request_kind */
	uint32_t function;
	uint32_t retry, onward; /* see enum answer_to_request */
	uint32_t site, callee;	/* of REQUEST_SITE */
	bool is_jump;
};

struct planned_request {
	struct request request;
	uint64_t pc;
	uint32_t field; /* of the jump that leads to it */
	uint8_t spilled;
	int8_t owed[GP_SOFT_EVENTS];
};

struct soft_cache {
	uint64_t counts[GP_SOFT_EVENTS][COUNT_STRIPES];
	/* The program's state while the dispatcher runs. Translations spill registers here too. */
	uint64_t registers[REGISTERS], flags, pc;
	uint64_t next; /* where the dispatcher or an indirect jump goes on */
	/* The displacement that led to the dispatcher; a translation with LINK_IS_STALE; a struct
	 * request with LINK_IS_REQUEST; or 0. */
	uint32_t link;
	bool dispatching;
	bool inside;	   /* the thread is in the cache, or under a handler that interrupted it */
	bool disturbed;	   /* such a handler has run since the dispatcher last began */
	uint64_t probe_sp; /* of the probe that the thread has left the cache for; or 0 */
	/* The signal frame that is about to be returned from, what it held, and that system call.
	 */
	struct signal_frame *returning;
	uint64_t returning_to, returning_from;

	struct forest forest;
	void (*dispatch)(struct soft_cache *cache);
	struct task *task;
	uint32_t tid;
	uint32_t index;	       /* in the resident's `soft_caches` */
	uint32_t recalling;    /* so many other threads are undoing its links */
	bool made_system_call; /* since the dispatcher last began */
	bool awaits_fault;     /* the thread has left for `pc`, which cannot be executed */
	uint64_t collected[GP_SOFT_EVENTS];
	uint64_t stamp;	  /* code_stamp() of the translations; 0 while they are being dropped */
	uint32_t n_sites; /* see tree_direct.c */
	bool has_unbound_calls; /* through the PLT, which were translated before their first run */
	uint64_t retranslated_at; /* for their sake, in the work that had been measured by then */
	uint32_t epoch, n_blocks, n_stale, n_clones, n_links;
	struct {
		uint32_t exit, miss, start, sigreturn, after_sigreturn;
	} glue;
	struct {
		uint64_t pc, code;
	} clones[CLONE_SITES];
	union fill lasting_fill, fill;
	struct mapping_memo memo;
	/* The translator's, which are too large for the target's stack. */
	struct step steps[BLOCK_STEPS];
	struct {
		uint64_t pc;
		uint32_t field, flags;
	} exits[TRACE_BLOCKS + 3];
	struct planned_request requests[TRACE_REQUESTS];
	struct function_range function;
	struct instruction looked_at;

	/* The negated address of each slot's target, and its translation. */
	uint64_t keys[LOOKUP_SLOTS], values[LOOKUP_SLOTS];
	struct block blocks[BLOCK_SLOTS];
	/* The jumps that lead straight to another trace. No displacement crosses a cache line. */
	struct link {
		uint32_t field, to_dispatcher;
	} links[LINK_SLOTS];
	struct audit audit;
	struct checkpoint lasting_checkpoints[512], checkpoints[1U << 20];
	/* What lasts is the glue and the system calls that start tasks. The rest can be dropped. */
	uint8_t lasting_code[LASTING_CODE_BYTES] __attribute__((aligned(GP_PAGE_BYTES)));
	uint8_t code[CODE_VIEW_BYTES - LASTING_CODE_BYTES];
	uint8_t writable_view[CODE_VIEW_BYTES]; /* of those two, which are read-only */
};

_Static_assert(sizeof(struct soft_cache) <= GP_SOFT_CACHE_BYTES, "it fits");

HOT uint8_t *in_cache(struct soft_cache *cache, uint32_t offset)
{
	return (uint8_t *)cache + offset;
}

/* Where a byte of the cache's code is written. */
HOT uint8_t *writable(uint8_t *code)
{
	return as_pointer((uintptr_t)code + CODE_VIEW_BYTES);
}

/* False in a forked child, for a cache of its parent's. */
HOT bool cache_is_own(const struct soft_cache *cache)
{
	return process->owns_cache[cache->index];
}

HOT uint64_t cache_count(const struct soft_cache *cache, enum gp_soft_kind kind)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < COUNT_STRIPES; i++)
		total += cache->counts[kind][i];
	return total;
}

/* dispatch.c */
/* The task's cache, which is made if it has none; or NULL. */
struct soft_cache *cache_of(struct task *task);
/* Sets `next` to where the thread goes on from `pc`. */
void dispatch(struct soft_cache *cache);
/* The next dispatch() drops all translations. */
void dispatch_afresh(struct soft_cache *cache);

/* tree_dispatch.c */
/* Stands in for dispatch(). */
void tree_dispatch(struct soft_cache *cache);
/* A signal's frame has been given the program's state. `held` is the register that `point`, which
 * may be NULL, names. */
void tree_interrupt(struct soft_cache *cache, const struct checkpoint *point, uint64_t held,
		    struct signal_frame *frame);

/* tree_leaves.c */
/* Now and then, under --budget. True if some lost them: the next dispatch() translates anew. */
bool take_probes_from_leaves(struct soft_cache *cache);
bool has_lost_probes(const struct soft_cache *cache, uint32_t function);

/* caches.c */
/* Its code is still empty. NULL if it cannot be had. Call it from on_agent_stack(). */
struct soft_cache *cache_new(void);
bool caches_exist(void);
/* The cache whose code has this address; or NULL. */
struct soft_cache *cache_holding(uint64_t pc);
void cache_clear_keys(struct soft_cache *cache);

/* translate.c */
/* Writes the ways into and out of the dispatcher. */
void translate_glue(struct soft_cache *cache);
bool translate_has_room(const struct soft_cache *cache);
/* The offset is 0 if the instruction at `pc` cannot be translated. */
struct block translate(struct soft_cache *cache, uint64_t pc);
/* The address of a system call that the parent goes on from in the cache, and the child outside. */
uint64_t translate_clone(struct soft_cache *cache, uint64_t pc);

#pragma GCC visibility pop
