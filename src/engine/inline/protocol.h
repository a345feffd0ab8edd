/*
 * What gateprof and its agent share. Freestanding.
 *
 * They meet in two files in memory, which the agent maps and then closes:
 *
 *	control	 gateprof writes, and a seal keeps every target from writing: the plan, the
 *		 patches and the replies. The agent trusts it.
 *	arena	 every process of the target writes: counts, spans and requests. Nobody trusts
 *		 it, not even another agent, so it holds no pointers.
 *
 * Counts are in the arena from the moment that a span closes, so they outlast the target. The agent
 * waits for gateprof only while that shows signs of life, so the target outlasts gateprof.
 */
#pragma once

#include "arch/patch.h"
#include "engine/inline/counter_list.h"
#include "engine/inline/tree_protocol.h"
#include "gate/coroutine.h"
#include "gate/operand.h"
#include "gate/rules.h"

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#define GP_CONTROL_NAME "gateprof-control" /* in /proc/PID/maps */

#define GP_PAGE_BYTES 4096UL
#define GP_SYSCALL_BYTES 2 /* of the instruction */

#define GP_AGENT_EVENTS 24
#define GP_AGENT_GATES 131072
#define GP_FRACTION_BITS 8 /* of a count that has a cost taken off */

/* Probes. */

enum gp_action_kind {
	GP_ACTION_NONE, /* ends a site's list */
	GP_ACTION_END,
	GP_ACTION_OFF,
	GP_ACTION_ENTER,
	GP_ACTION_BEGIN,
	GP_ACTION_ON,
	GP_ACTION_TAIL, /* the span's `ret` has no probe: see agent/returns.c */
	GP_ACTION_RETURN,
	GP_ACTION_RETURNED, /* at a return address */
	GP_ACTION_LANDING,
	/* These are for coroutines: see gate/coroutine.h. */
	GP_ACTION_SUSPEND,
	GP_ACTION_RESUME,
	GP_ACTION_ABANDON,
	GP_ACTION_TURN, /* in place of ENTER or BEGIN */
	GP_ACTION_IDENTIFY,
	GP_ACTION_DESTROY,
	GP_ACTION_FREE,
	GP_ACTION_ADOPT,
	GP_ACTION_WHOLE_PROGRAM, /* opens that gate of a tree, once in each thread */
	GP_ACTION_PROCESS,	 /* from here on they concern the process, not its spans */
	GP_ACTION_THREAD_END = GP_ACTION_PROCESS,
	GP_ACTION_LOADER,
	GP_ACTION_WRAPPER, /* a function of libc that makes a system call that concerns us */
};

enum gp_wrapper {
	GP_WRAPPER_INSTRUCTION,	      /* no function, but the system call's own instruction */
	GP_WRAPPER_AFTER_SIGACTION,   /* the instruction after that call's */
	GP_WRAPPER_AFTER_MAPPING,     /* likewise, of a call that may take rights from code */
	GP_WRAPPER_SIGNAL_RETURN,     /* the code that a signal handler returns to */
	GP_WRAPPER_PREEMPTION_RETURN, /* the `ret` to where Go has preempted a goroutine */
	GP_WRAPPER_SYSCALL,
	GP_WRAPPER_EXECVE,
	GP_WRAPPER_EXECVEAT,
	GP_WRAPPER_FEXECVE,
	GP_WRAPPER_PRCTL,
	GP_WRAPPER_SIGALTSTACK,
	GP_WRAPPER_VFORK,
	GP_WRAPPER_CLONE,
	GP_WRAPPER_EXIT,
	GP_WRAPPER_LOADED, /* the loader may have mapped a program's first libraries */
	GP_WRAPPER_SETRLIMIT,
	GP_WRAPPER_GETRLIMIT,
	GP_WRAPPER_PRLIMIT,
	/* Around a system call that changes mappings: see agent/readable.h. These come last. */
	GP_WRAPPER_BEFORE_CHANGE,
	GP_WRAPPER_AFTER_CHANGE,
	GP_WRAPPER_AFTER_BREAK,
	GP_WRAPPER_UNFOLLOWED_CHANGE, /* before a call that has no probe after it */
};

/* The calls that can make a page unreadable, and those that let others do so at any later time. */
#define GP_MAPPING_CALLS                                                                           \
	SYS_mmap, SYS_munmap, SYS_mprotect, SYS_pkey_mprotect, SYS_mremap, SYS_madvise, SYS_brk,   \
		SYS_shmat
#define GP_INDIRECT_MAPPING_CALLS SYS_process_madvise, SYS_io_uring_setup, SYS_userfaultfd

/* Every `uint32_t` that names a structure is its offset in the control file; 0 is none. */
struct gp_action {
	uint8_t kind;
	union {
		uint8_t wrapper; /* enum gp_wrapper */
		uint8_t turn;	 /* TURN: enum gp_turn */
		uint8_t popped;	 /* LANDING: by the jump itself, in bytes */
	};
	bool rejoined;	   /* see struct gp_site */
	bool shows_caller; /* the return address is on top of the stack: at an entry, or a `ret` */
	uint32_t gate;
	uint32_t operands;
	/* Of an ENTER that is alone at its site, for a gate with no options: its span_index. Else
	 * 0. */
	uint32_t routine_span;
};

struct gp_agent_gate {
	uint32_t span_index;   /* its place in each thread's table, from 1 */
	uint32_t index;	       /* in the plan */
	bool delivers;	       /* its spans go to the sink */
	bool closes_routinely; /* it only has to add a span to its one row: see agent/routine.h */
	bool finds_row_early;  /* it would close routinely but for --by values, all read as it opens
				*/
	bool sends_keys;       /* it has no spans, only hits: see agent/keys.c */
	bool closes_keys;
	bool has_closing_values;
	uint8_t key_slot;
	uint16_t hashed_strings[2], shown_strings[2]; /* by `at_close`: a bit for each slot */
	uint32_t events;
	uint32_t rules;
	uint64_t guard, needs, paused_by;
	/* FUNC%return as a switch: this gate only follows FUNC, and then does `then` to `target`.
	 */
	uint8_t then;
	uint32_t target;
};

enum gp_libc {
	GP_LIBC_NONE,
	GP_LIBC_GLIBC,
	GP_LIBC_MUSL,
	GP_LIBC_GO, /* Go's runtime makes its own threads, unless the program has a libc too */
};

/* What the agent needs to know of an object, since it reads no symbols. */
struct gp_object_facts {
	uint8_t libc;		 /* enum gp_libc, if the object holds one */
	bool hides_system_calls; /* it may make some that the agent does not watch */
	/* The addresses of a program's pointer to the loader's struct r_debug, and of that; or 0.
	 */
	uint64_t debug_entry, loader_list;
	bool has_gates;
	bool watches_mappings; /* each of its system calls that changes one has a probe */
	uint64_t rseq_offset;  /* the address of glibc's __rseq_offset; or 0 */
	bool has_restartable_sequences;
	bool needs_one_mapping; /* its code must stay one line of /proc/PID/maps */
	bool has_go_runtime, has_go_gates;
	/* uint64_t: the addresses of USDT semaphores, which are raised while it is patched. */
	uint32_t semaphores, n_semaphores;
	uint32_t functions, n_functions; /* struct gp_code_function, for trees */
	uint32_t borders, n_borders;	 /* struct gp_inlined_border */
	uint64_t first_function;	 /* the address that they count from */
};

#define GP_CODE_SEGMENTS 4

/*
 * All that the agent does to one object. Displacements between the object and its trampolines are
 * written as if both lay at address 0.
 *
 * An object's patches only grow. Each later set adds to the same trampolines, from whose start
 * all its offsets count.
 */
struct gp_patch_set {
	uint32_t object;	       /* gateprof's number for it, from 1 */
	uint64_t start, end;	       /* of its segments */
	uint64_t text_start, text_end; /* of those that are executable */
	uint32_t next;		       /* gateprof fills this in when it adds a set */
	uint32_t reserved_bytes;       /* for the trampolines of all the sets */
	uint32_t code, code_bytes, code_offset;
	uint32_t fixups, n_fixups; /* uint32_t: where in the code a displacement to the object is */
	uint32_t patches, n_patches;
	uint32_t moved, n_moved; /* struct gp_moved */
	struct gp_object_facts facts;
	unsigned n_segments;
	struct gp_code_segment {
		uint64_t start, bytes; /* whole pages */
		int protection;
	} segments[GP_CODE_SEGMENTS];
};

/* Events. */

enum gp_meter_kind {
	GP_METER_NONE,
	GP_METER_RING,	   /* each occurrence moves a ring's head by one empty record */
	GP_METER_SWITCHES, /* from the thread's switch records */
	GP_METER_CLOCK,	   /* time, less the time switched out */
	GP_METER_COUNTER,  /* one of the control file's `counters` */
	GP_METER_SOFT,	   /* by translating the code: see agent/soft.h */
};

#define GP_SOFT_LIBRARIES 1024

/* In the order of gp_soft_events. */
enum gp_soft_kind {
	GP_SOFT_INSTRUCTIONS,
	GP_SOFT_BRANCHES,
	GP_SOFT_EVENTS
};

/* Why soft counts are not exact. An earlier cause also brings about the later ones. */
enum gp_soft_gap {
	GP_SOFT_GAP_MEMORY,
	GP_SOFT_GAP_WRITTEN,
	GP_SOFT_GAP_CODE,
	GP_SOFT_GAP_DEPTH,
	GP_SOFT_GAP_SIGNAL,
	GP_SOFT_GAP_LATE_END,
	GP_SOFT_GAP_OVERLAP, /* of trees alone */
	GP_SOFT_GAPS
};

/* The attributes of the event that gives a thread its switch records. */
#define GP_SWITCH_RECORDS                                                                          \
	{                                                                                          \
		.size = sizeof(struct perf_event_attr), .type = PERF_TYPE_SOFTWARE,                \
		.config = PERF_COUNT_SW_DUMMY, .sample_type = PERF_SAMPLE_TIME,                    \
		.read_format = PERF_FORMAT_TOTAL_TIME_RUNNING, .exclude_kernel = 1,                \
		.exclude_hv = 1, .sample_id_all = 1, .context_switch = 1, .use_clockid = 1,        \
		.clockid = CLOCK_MONOTONIC,                                                        \
	}

struct gp_meter {
	enum gp_meter_kind kind;
	uint32_t filter; /* these two are for GP_METER_RING */
	struct perf_event_attr attr;
};

/* Requests. */

#define GP_MAILBOXES 64
#define GP_BATCH 64

enum gp_request_kind {
	GP_ASK_IDENTITY,
	GP_ASK_PATCHES, /* for `count` objects; with none, for all that are mapped */
	GP_ASK_SYNC,	/* for the injector to make the patches that the agent may not */
	/* For a probe at the return address in biases[0], given as a cell's caller; with biases[1],
	 * also a sync. */
	GP_ASK_RETURN,
	GP_ASK_FILES,	/* which memory could be taken away from outside the process */
	GP_ASK_EXEC,	/* the agent lies at biases[0] */
	GP_ASK_UNPATCH, /* a thread has turned Syscall User Dispatch on, or is about to */
	GP_ASK_RECALL,	/* a thread is about to open another process's memory for writing */
	GP_TELL_EXEC_FAILED,
	GP_TELL_CODE_MAPPED, /* biases[1] bytes of the file `fd`, from the offset biases[0] */
	GP_TELL_COUNTERS,    /* `biases` are the descriptors of the thread's counters */
	GP_TELL_OWN_CODE,    /* `biases` hold a struct gp_own_code */
};

/* Where the agent lies in a process, or an object's trampolines do. */
struct gp_own_code {
	uint64_t start, bytes;
	uint64_t object, bias; /* the object's number and place; 0 for the agent */
};

struct gp_request {
	uint32_t kind;	      /* enum gp_request_kind */
	uint32_t tid;	      /* as the asking thread knows it */
	uint8_t first;	      /* from this process */
	uint8_t at_start;     /* PATCHES: the program's first libraries; it has one thread */
	uint8_t shadow_stack; /* EXEC: the environment asks for one */
	int fd;		      /* EXEC: the new program, or -1 */
	uint32_t count;
	uint64_t biases[GP_BATCH]; /* PATCHES: where the loader put each object */
};

struct gp_placed_set {
	uint64_t bias;
	uint32_t patch_set; /* 0 if there is none */
};

struct gp_range {
	uint64_t start, end;
};

struct gp_reply {
	uint32_t pid, tid; /* as gateprof knows them; 0 if it cannot find the thread */
	uint32_t filters;  /* seccomp filters on the thread, beyond those on gateprof */
	bool follow;	   /* EXEC: the new program will get an agent */
	bool patched;	   /* RETURN */
	int16_t distance;  /* RETURN: from the address to the jump that leads to its probe */
	uint32_t count;	   /* PATCHES; FILES, where 0 means that no memory can be trusted */
	uint64_t anonymous_code_bytes; /* FILES */
	union {
		uint64_t selector; /* UNPATCH: as in struct gp_job_report */
		struct gp_placed_set sets[GP_BATCH];
		struct gp_range files[GP_BATCH];
	};
};

/* `ticket` is 0 while it is free, GP_CLAIMED while it is being filled, then the peer's own. */
#define GP_CLAIMED 1
struct gp_mailbox {
	uint32_t ticket;
	struct gp_request request;
};

struct gp_answer_box {
	uint32_t ticket;
	struct gp_reply reply;
};

/* Counts. A cell has one writer, and says itself what it holds. */

enum gp_cell_kind {
	GP_CELL_FREE,
	GP_CELL_ROW,	  /* a gate, and the keys of --by */
	GP_CELL_OUTCOMES, /* of a row's spans that did not simply close */
	GP_CELL_BUCKET,	  /* of a row's histogram of one event */
	GP_CELL_QUIET,	  /* a bucket of every event: of spans in which only the clocks moved */
	GP_CELL_TEXT,	  /* a piece of a string that a row is split by */
	GP_CELL_CALL, /* a node of a tree, under the cell `row`; with an event, its count of that */
	GP_CELL_REST, /* what else is known of a row's event */
};

/* The key of the GP_CELL_OUTCOMES whose `open` counts parked spans. Any thread may lower that. */
#define GP_PARKED_KEY 1

#define GP_CALLER_OBJECT_SHIFT 48

struct gp_cell {
	union {
		struct {
			uint32_t kind : 4, event : 8, gate : 20;
			uint32_t row; /* the index of that cell */
		};
		uint64_t head; /* written last */
	};
	uint64_t key; /* a bucket's floor; a row's hash */
	union {
		struct {
			uint64_t values[2];
			uint64_t caller; /* an object's number, and an address in its file */
			uint32_t pid, tid;
			uint32_t keyless;   /* its keys are not known: it adds to the gate only */
			uint8_t unreadable; /* a bit for each of `values` */
			/* Each value's text is in this many cells, just before the row's own. */
			uint8_t text_cells[2];
			uint16_t cpu;
		} identity;
		char text[48];
		struct {
			uint64_t open, unclosed, missed, rejected, undelivered;
			uint64_t error; /* of all its spans' times, with GP_FRACTION_BITS */
		} outcomes;
		struct {
			uint64_t count, sum, min, max;
			int64_t raw, net; /* with GP_FRACTION_BITS; a span's net can be below 0 */
		} bucket;
		struct {
			uint64_t enabled_ns, idle_ns, unmeasured;
			uint64_t largest_partial; /* of the spans that were counted only in part */
			int64_t raw, net;
		} rest;
		struct gp_node_counts call; /* its `key` holds the node's kind and id */
	};
};

#define GP_CHUNK_CELLS 64
#define GP_CHUNKS 32768
#define GP_UNKNOWN_OWNER UINT32_MAX

/* Spans on their way to the sink. */

/* The counts follow, then the captured values after their `unreadable`, then the strings. */
struct gp_span_head {
	uint8_t outcome; /* enum gp_outcome */
	uint8_t n_counts, n_captures, n_strings;
	uint32_t gate : 20, cpu : 12;
	uint32_t pid, tid;
	uint32_t missing; /* events that the thread could not count */
	uint64_t span, open_ticks, close_ticks;
	uint64_t suspended_ns;
};

static inline unsigned gp_span_words(const struct gp_span_head *head)
{
	return sizeof(*head) / 8 + head->n_counts + !!head->n_captures + head->n_captures +
	       head->n_strings * (sizeof(struct gp_string) / 8);
}

/* In a ring, these words can stand in the place of a head. Nothing follows them. */
enum gp_key_word {
	GP_KEY_HEAD,   /* GP_KEY_RECORD and GP_KEY_UNREADABLE; above 32 bits, the gate */
	GP_KEY_THREAD, /* the tid; above 32 bits, the pid */
	GP_KEY_TICKS,
	GP_KEY_VALUE,
	GP_KEY_WORDS
};
#define GP_KEY_RECORD 0xfe /* in the byte where a head has its `outcome` */
#define GP_KEY_UNREADABLE 0x100

#define GP_RINGS 256
#define GP_RING_WORDS 32768

/*
 * One thread writes, and gateprof reads. The thread may take its last record back, unless gateprof
 * has set GP_HEAD_SEEN since it was written.
 */
#define GP_HEAD_SEEN (UINT64_C(1) << 63)
struct gp_span_ring {
	uint64_t head __attribute__((aligned(64)));
	uint64_t tail __attribute__((aligned(64)));
	uint64_t words[GP_RING_WORDS] __attribute__((aligned(64)));
};

/* What an agent could not do, for gateprof to mark. */
enum gp_trouble {
	GP_TROUBLE_PATCH,
	GP_TROUBLE_PATCH_GONE,
	GP_TROUBLE_NO_ANSWER,
	GP_TROUBLE_NO_CLOCK,
	GP_TROUBLE_FORK_IN_PROBE,
	GP_TROUBLE_ROWS,
	GP_TROUBLES
};

struct gp_shared_gate {
	struct gp_selection_state selected;
	uint64_t numbered, overlapped;
	uint64_t missed;      /* by threads that have no cells to say so in */
	bool parking_full;    /* a span was missed, as there was no room to park it */
	bool lost_returns;    /* a span had to be given up, as its return address got no probe */
	bool saw_other_stack; /* see gate/other_stack.h */
} __attribute__((aligned(64)));

/* What the agent has added to the whole run. */
struct gp_overhead {
	uint64_t cpu_ns, faults, switches;
};

struct gp_arena {
	uint32_t doorbell; /* a futex */
	uint32_t tickets;
	uint32_t known_stall;  /* that some agent has waited out, so that no other need */
	uint32_t narrowed;     /* events that some thread could count only at user level */
	uint32_t uncalibrated; /* and that some thread counted without knowing their cost */
	uint32_t troubles;     /* 1 << enum gp_trouble */
	uint64_t costs[GP_AGENT_EVENTS]; /* of one span, with GP_FRACTION_BITS */
	/* Of one reading of the counters, in whole counts; 0 where no thread has measured it. */
	uint32_t reading_costs[GP_CORE_KINDS][GP_AGENT_EVENTS];
	struct gp_overhead overhead __attribute__((aligned(64)));
	uint32_t threads;     /* that have met a gate */
	uint32_t soft_gaps;   /* 1 << enum gp_soft_gap */
	uint32_t wants_ticks; /* a futex: some thread has a tree */
	struct gp_tree_costs tree_costs;
	uint8_t soft_libraries[GP_SOFT_LIBRARIES]; /* by object: some of it was translated */
	uint32_t readings_used;
	struct gp_reading_count readings[GP_READING_COUNTS]; /* of the threads' counters */
	uint8_t untouched[256]; /* stays 0, unless the target writes at random */
	struct gp_mailbox mailboxes[GP_MAILBOXES] __attribute__((aligned(64)));
	/* Processes, by pid; 0 is free. Owners are taken from the front. */
	uint32_t chunks_used, rings_used;
	uint32_t ring_owners[GP_RINGS], chunk_owners[GP_CHUNKS];
	struct gp_shared_gate gates[GP_AGENT_GATES];
	struct gp_cell cells[GP_CHUNKS * GP_CHUNK_CELLS] __attribute__((aligned(GP_PAGE_BYTES)));
	struct gp_span_ring rings[GP_RINGS]; /* mapped only where spans are delivered */
};

#define GP_CONTROL_BYTES (64u << 20)

enum gp_shared_file {

	GP_FILE_CONTROL,
	GP_FILE_ARENA,
	GP_FILES
};

enum gp_service {
	GP_SERVICE_IDLE,
	GP_SERVICE_WANTED, /* an agent has rung, and the run has been woken */
	GP_SERVICE_BUSY,
};

struct gp_control_file {
	struct gp_action nothing; /* site 0, for calibration */
	uint64_t ns_per_tick;	  /* with 32 bits of fraction */
	bool enabled;
	bool stopped; /* for good: no library gets patches any more */
	bool by_thread, by_process, by_caller, by_value, by_cpu;
	bool delivers, delivers_all_outcomes;
	bool trees;
	bool splits_trees;	 /* each row of --by has a tree too */
	bool times_all_calls;	 /* a tree has events that cannot be sampled */
	bool logs_calls;	 /* for --top */
	uint8_t soft_cell_event; /* the event whose cells hold all of a node's soft counts; or 0 */
	uint32_t budget_share;	 /* of a tree, with 16 bits of fraction; or 0 */
	bool watches_mappings, has_protection_keys; /* see agent/readable.h */
	uint32_t whole_program; /* the gate that opens at a thread's first call; or 0 */
	uint64_t too_short_ns;	/* for a sample to fall in: such a span need not be delivered */
	unsigned n_events;
	uint32_t only_tids; /* a list of the threads that are measured, ending in 0; or 0 for all */
	bool inherits;	    /* and so are the tasks that they make */
	uint32_t injector;  /* its pid, if Yama needs a process to admit it; else 0 */
	uint32_t used_bytes; /* of this file */
	uint64_t arena_bytes;
	uint32_t clocks;       /* 1 << each event that is a time */
	uint64_t surcharge_ns; /* of one record in a ring */
	struct gp_meter meters[GP_AGENT_EVENTS];
	struct gp_agent_counters counters;
	uint32_t soft_events[GP_SOFT_EVENTS]; /* 1 << each event of that kind */
	bool all_code_is_writable;	      /* since a GP_ASK_RECALL */

	/* See agent/tree_clock.h. The first counts from GP_TICK_SHIFT up; the second is its time.
	 */
	uint64_t tick __attribute__((aligned(64)));
	uint64_t tick_ticks;

	/* A robust futex, which the kernel marks when gateprof dies. */
	uint32_t life __attribute__((aligned(64)));
	uint32_t heartbeat;
	uint32_t service; /* enum gp_service */
	int32_t held;	/* a process that the injector holds; negated once gateprof has taken it */
	uint32_t stall; /* nonzero, and new each time, while gateprof is stopped or stuck */
	struct gp_answer_box answers[GP_MAILBOXES];
	bool removed[GP_AGENT_GATES];		  /* while the target ran */
	uint64_t deliver_from_ns[GP_AGENT_GATES]; /* --top: shorter spans cannot make the list */
};
