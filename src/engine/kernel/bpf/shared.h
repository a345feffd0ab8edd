/* What the BPF programs and the loader both know: the layout of every map. */
#pragma once

#include <linux/types.h>

#include "gate/coroutine.h"
#include "gate/operand.h"
#include "gate/other_stack.h"
#include "gate/rules.h"

/*
 * Everything that is counted is a vector of contexts x columns. A column is a clock or a counter.
 * Context 0 is all contexts together; the others, where the plan splits by context, are interrupts.
 */
#define MAX_COLUMNS 48
#define KIND_WORDS 16
#define MAX_WIDTH 1024
#define SOFTIRQ_KINDS 10
#define IRQ_CONTEXTS 32 /* context 0, each softirq, then hardirq lines as they are first seen */

enum {
	COLUMN_DURATION,
	COLUMN_CPU_TIME,
	COLUMN_SWITCHES,
	COLUMN_COUNTERS
};

/* Both only ever rise. What the target did is raw - cost. */
struct amount {
	__u64 raw, cost;
};

#define MAX_ACTIONS_AT_SITE 64
#define MAX_OPEN_SPANS 256 /* of different gates, on one thread */
#define MAX_PAUSED_SHARED 16
#define MAX_SYSTEM_CALLS 512
#define PAGE_MAKERS 64
#define MAX_HOLDS 1024
#define HOLD_PATH_BYTES 1024
#define CALIBRATION_HITS 1024
#define CLOCK_READ_BITS 10 /* of fraction, in the nanoseconds that a clock reading takes */
#define WARM_NS 5000	   /* a hit that follows another so soon finds the probes in the caches */

/* How a probe is reached. Each way has its own cost. */
enum trap {
	TRAP_EMULATED,
	TRAP_STEPPED,
	TRAP_STEPPED_RETURN,
	TRAP_LONG_NOP,	      /* stepped by older kernels, emulated by newer ones */
	TRAP_EMULATED_HIJACK, /* an entry that also plants a return probe */
	TRAP_STEPPED_HIJACK,
	TRAP_RETURN_PROBE,
	TRAP_TRACEPOINT,
	TRAP_KPROBE,
	TRAP_KPROBE_HIJACK,
	TRAP_KRETPROBE,
	TRAP_BREAKPOINT,
	TRAP_INTERRUPT, /* one reading of the counters, at an interrupt's entry or exit */
	TRAP_FREE,	/* another site at the same address has paid */
	TRAPS
};

/* What a trap adds to each column, from the end of its program to the start of the next. */
struct trap_cost {
	__s64 after[MAX_COLUMNS];
	__s64 on_second_kind[MAX_COLUMNS]; /* the same, for counters on a hybrid CPU */
	__u64 spread_ns;		   /* between the quartiles of the calibration */
};

/* Constant once loaded, so that the verifier removes what the plan does not use. */
struct config {
	__u32 columns, n_contexts, width;
	__u32 first_hard_context;
	__u32 cpus;
	__u32 max_open, max_actions;
	__u32 cell_mask, shards, rows;
	__u32 shared_scopes; /* 1 << scope, for those wider than a thread */
	__u32 whole_contexts;
	__u64 bracketed;    /* columns that advance while a program runs */
	__u64 instructions; /* columns that count user-level instructions */
	__u64 faults;	    /* columns that count the first touch of the kernel's own probe page */
	__u64 occurrences;  /* columns that reach pools one by one, not by folding */
	__u64 counters;	    /* columns that are read from perf */
	__u64 hardware;	    /* those of them that take a hardware counter */
	__u64 times;	    /* columns in nanoseconds */
	__u64 whole_columns;
	__u64 cgroup_id;
	__u8 idle_column[MAX_COLUMNS];	 /* where a counter's time off the PMU is kept, or 0 */
	__u8 absent_column[MAX_COLUMNS]; /* and the time on cores that lack it, or 0 */
	__u8 perf_clock_column;		 /* a shared counter's time enabled: see idle.h */
	__u8 pinned;			 /* the counters have room, and are never idle */
	__u8 plain_reads;		 /* the kernel refuses bpf_perf_event_read_value() here */
	__u8 machine, cpu_list, cgroup, cgroup_v1, by_tid, inherit;
	__u8 multiplexed;
	__u8 follows;	 /* user space wants to hear of forks, execs and exits */
	__u8 keep_spans; /* with few gates, how many: their state is kept while they are closed */
	__u8 guards, pauses, rules, computes, strings, selects, ticks;
	__u8 frames, hooks, coroutines;
	__u8 numbers, delivers, keys;
	__u8 by_context, by_thread, by_process, by_cpu, by_caller, by_value;
};

/*
 * The fields that the programs read as `shape`, and their values for the commonest plan: functions,
 * clocks and at most one software counter. That plan has a build of its own, in which the compiler
 * knows them, and can unroll and fold what the verifier could only prune.
 */
/* clang-format off */
#define PLAIN_SHAPE(X) \
	X(columns, 4) X(n_contexts, 1) X(width, 4) X(first_hard_context, 2) X(frames, 1) X(hooks, 0) \
	X(times, 3) X(bracketed, 3) X(instructions, 0) X(multiplexed, 0) X(shared_scopes, 0) \
	X(guards, 0) X(pauses, 0) X(rules, 0) X(computes, 0) X(strings, 0) X(selects, 0) X(ticks, 0) \
	X(numbers, 0) X(delivers, 0) X(by_context, 0) X(by_thread, 0) X(by_process, 0) X(by_cpu, 0) \
	X(by_caller, 0) X(by_value, 0) X(coroutines, 0) X(keys, 0)
/* clang-format on */

/* ---- Gates, and the sites that drive them. User space appends to these while the target runs. */

#define NO_GATE 0xffffffffu

enum gate_kind {
	GATE_MEASURED,
	GATE_GUARD,
	GATE_TRACKER, /* follows a function through its tail calls, to fire FUNC%return */
};

struct gate {
	__u64 needs, paused_by, guard_bit;
	__u64 columns;
	struct gp_selection selection;
	__u64 deliver_from_ns; /* shorter spans are not sent to user space */
	__u32 rules;	       /* 1 + its place in the table; or 0 */
	__u32 then_gate;
	__u8 then_verb;
	__u8 kind, scope, contexts;
	__u8 opens_keys,
		closes_keys;   /* its record has the hit's first, or last, moment: plan/keyed.c */
	__u8 off_ticks_always; /* event:EVENT@N counts towards closing while it is closed, too */

	__u64 opened __attribute__((aligned(64)));
	struct gp_selection_state selected;
	__u64 missed, rejected, undelivered;
	__u64 overlapped;
	__u64 cold;	      /* spans that opened long after their thread's last hit */
	__u64 lost;	      /* unclosed spans whose cut no probe saw */
	__u64 unparked;	      /* spans that were missed for want of room to park them */
	__u64 held;	      /* times that an open span waited for gateprof */
	__u8 lost_returns;    /* a tail call of its own returns to code that got no probe */
	__u8 saw_other_stack; /* see gate/other_stack.h */
};

enum verb {
	VERB_ON,
	VERB_OFF,
	VERB_ENTER, /* a function: its frame tells recursion from a new call */
	VERB_BEGIN, /* a range in a frame */
	VERB_END,
	VERB_PUSH, /* markers and kernel functions, which nest by count */
	VERB_POP,
	VERB_CALL, /* a system call, which never nests */
	/* As the sites of these names: see locate/site.h. */
	VERB_IDENTIFY,
	VERB_DESTROY,
	VERB_FREE,
	VERB_ADOPT,
};

struct action {
	__u32 gate;
	__u32 operands;
	__u64 every; /* acts on every Nth hit; 0 for each */
	__u8 verb;
	__u8 rejoined;
	__u8 turn;   /* enum gp_turn, of an ENTER or a BEGIN */
	__u8 inside; /* not at a function's entry, so the function around it is the caller */
	__s16 shift; /* instructions from the site to the point that it stands for */
};

/* What a site does to whichever spans its stack pointer concerns, beside its actions. */
enum step {
	STEP_NONE,
	STEP_RETURN,   /* at a `ret` */
	STEP_EPILOGUE, /* at a jump that may lead to one, and to nothing else */
	STEP_RESUME,   /* just after one: at a return address, or in a return probe */
	STEP_LAND,
	STEP_EXIT, /* at exit(), which returns to no frame */
	STEP_CALIBRATE,
};

/* Why a thread waits for gateprof. */
enum hold {
	HOLD_NONE,
	HOLD_LOAD,
	HOLD_FORK,
	HOLD_CLONE,
	HOLD_EXEC,
	HOLD_TAIL,
	HOLD_EXIT,
	HOLD_DISCARD,  /* madvise() */
	HOLD_MAP,      /* mmap() */
	HOLD_MOVE,     /* mremap() */
	HOLD_PROTECT,  /* mprotect() */
	HOLD_COMPUTED, /* any of those four: the last operand is the system call's number */
};

#define HOLD_CHANGES_MEMORY(hold) ((hold) >= HOLD_DISCARD)
/* A thread that did not wait would die of a copied breakpoint, so it waits however long it takes.
 */
#define HOLD_IS_VITAL(hold) ((hold) >= HOLD_MAP)

/* Where a process has probes. A process with no entry may have them anywhere. */
#define MAX_CODE_RANGES 32
struct probed_code {
	__u32 has_gates, count;
	struct {
		__u64 start, end;
	} ranges[MAX_CODE_RANGES];
};

/* Names one uprobe, whichever site and link it has at the moment. Objects are numbered from 1. */
#define UPROBE_ID(object, offset, at_return)                                                       \
	((__u64)(object) << 41 | (__u64)(offset) << 1 | (at_return))
#define UPROBE_OBJECT(id) ((id) >> 41)
#define UPROBE_OFFSET(id) ((id) >> 1 & ((1ull << 40) - 1))

struct site {
	__u64 uprobe_id;
	__u32 crowd_ns; /* what the links of other processes add to a hit */
	__u32 first_action;
	__u32 operands;			   /* of STEP_LAND, STEP_EPILOGUE and a hold */
	__u32 abandons, suspends, resumes; /* each 1 + the operands that name a coroutine; or 0 */
	__u32 typical_ns, times_timed;	   /* how long its program runs: see time_hit() */
	__u8 actions, trap, step, hold;
	__u8 condition, instructions; /* of STEP_EPILOGUE: see struct gp_epilogue_entry */
	__u8 go, reads_caller;
	__u8 system_call; /* its tracepoint's fields are a program's values */
	__u8 shared;	  /* a hold whose address has a site of the other program too */
	__u8 own_column;  /* a column that is about to count this very hit; or 0 */
};

/*
 * A link's cookie holds the site, the process that the link was made for (0: any), and the link's
 * generation (0: it is never replaced). Outside uprobes it is the site alone.
 */
#define GENERATIONS (1u << 20)
#define COOKIE(pid, generation, site) ((__u64)(pid) << 42 | (__u64)(generation) << 22 | (site))
#define COOKIE_PID(cookie) ((cookie) >> 42)
#define COOKIE_GENERATION(cookie) ((cookie) >> 22 & (GENERATIONS - 1))
#define COOKIE_SITE(cookie) ((cookie) & ((1u << 22) - 1))

/* ---- The target's state. */

struct target {
	__u64 code_pages; /* when its objects were last looked at */
	__u32 counting;	  /* 0 until a command has exec'd */
};

/* For --by caller: an address in the caller, and a site whose address in the process is known. */
struct caller {
	__u64 address, site_ip, site;
};

struct span_key {
	__u32 owner; /* a thread's key, a pool's id, or a number with PARKED_OWNER */
	__u32 gate;  /* with SHARED_SPAN for a pool's */
};
#define SHARED_SPAN 0x80000000u
#define PARKED_OWNER 0x80000000u

/* Finds the first of a coroutine's parked spans. The gate is NO_GATE for a stackful one. */
struct coroutine_key {
	__u64 id;
	__u32 program, gate;
};
/* A process keeps its pid when it execs, but not its coroutines. */
#define PROGRAM(pid, execs) ((pid) | (__u32)(execs) << 22)
#define PROGRAM_PID(program) ((program) & ((1u << 22) - 1))

/* The hit that a thread is in. */
struct hit {
	__u64 ctx; /* struct pt_regs, or a tracepoint's record */
	__u64 ip, frame, return_address, caller, result;
	__u64 stack_top; /* of a goroutine's stack; else 0 */
	__u64 coroutine;
	struct span_key parked; /* the first of that coroutine's parked spans */
	__u32 site, cpu, operands;
	__s32 shift;
	__u8 trap, may_open, inside, in_system_call;
	__u8 follows_return; /* a tracker is switching its gate */
	__u8 passed;	     /* a return closed a span that had later ones still open above it */
};

/* Rows 0 to config.rows - 1 are the gates' own, the last being the whole run's; keyed ones follow.
 */
struct row_key {
	__u64 caller, values[2];
	__u32 gate, context, pid, tid, cpu;
	__u32 unreadable; /* a bit for each of `values` */
};

/* One account in the making: a span's counts, or a stretch of the whole run. */
struct entry {
	struct row_key key;
	__u64 columns;
	__u64 site_ip;
	__u32 site, pid, cpu;
	__u8 kind, contexts;
};

#define MAX_DEFERRED 4
#define MAX_DISPLACED 16 /* gates on one C++ coroutine that calls itself */

/* The loader cuts each `vectors` down to the plan's width: see fit_vectors(). */
enum {
	THREAD_TOTAL,
	THREAD_NOW,
	THREAD_SPARE,
	THREAD_VECTORS
};
/* The gates whose spans a tail call leaves. `count` may be more than there is room for. */
#define MAX_TAIL_GATES 32
struct tail_gates {
	__u32 count, gates[MAX_TAIL_GATES];
};

struct thread {
	__u64 guards;
	__u64 suspended_guards; /* futures whose last poll here left them pending */
	__u64 served_uprobe;	/* of its last hit, and by which generation of link */
	__u32 served_generation;
	__u32 epoch; /* the board's, as of its last hit */
	__u32 key, pid, tid;
	__u32 top; /* its most recent open span's gate */
	__u32 busy;
	__u8 calibrating;
	__u8 probe_page; /* see bill_probe_page() */
	__u32 seq;	 /* the CPU's, when THREAD_NOW was read */
	__u32 n_deferred, deferred[MAX_DEFERRED];
	__u32 program; /* see PROGRAM() */
	__u32 n_displaced;
	struct span_key displaced[MAX_DISPLACED]; /* see forget_turn() */
	__u32 hits, timed_hits;
	__u64 last_hit_ns, traced_since_ns;
	__u64 entered_ns; /* with keys: when this hit's program began, if it is a uprobe's; else 0
			   */
	__u64 preempted_since_ns, preempted_at, preempted_ns; /* see preemption.h */
	struct gp_stack_watch watch;
	struct tail_gates tail_gates;
	struct hit hit;
	struct caller returned_to; /* of the tracker that closed last */
	struct entry entry;	   /* too big for what is left of the stack */
	struct amount vectors[THREAD_VECTORS * MAX_WIDTH];
};

enum {
	CPU_PENDING, /* since the last fold: costs, and what interrupts counted */
	CPU_LAST,    /* the counters at the last fold */
	CPU_READ,
	CPU_HARD_START,
	CPU_HARD_READ,
	CPU_HARD_SUM,
	CPU_SOFT_START,
	CPU_SOFT_READ,
	CPU_VECTORS
};
struct cpu {
	__u64 switches;
	__u64 task; /* the running thread, as of the last switch that was seen */
	__u32 seq; /* rises whenever the vectors change, so that a reader that was cut in on retries
		    */
	__u32 measured; /* whether the running thread is part of the target */
	__u32 key, pid, tid;
	__u32 hard_context, soft_context, soft_busy;
	__u32 hard_depth, folding;
	__u32 clock_read;	 /* how long one has taken lately; 0 at first */
	__u64 idle[MAX_COLUMNS]; /* as last read by a witness: see idle.h */
	struct amount vectors[CPU_VECTORS * MAX_WIDTH];
};

/* The counts of a whole process, CPU or target. */
struct pool_key {
	__u32 scope, id;
};
#define POOL_THREAD_BITS 12
struct pool {
	__u64 clock; /* see pool_clock() */
	struct amount vectors[MAX_WIDTH];
};

enum span_state {
	SPAN_IDLE,
	SPAN_MEASURED,
	SPAN_IGNORED
};

struct span {
	__u64 frame, return_address;
	__u64 number, open_ns;
	struct caller caller;
	__u64 ticks[2];
	/* These serve coroutines: see parking.h. */
	__u64 left_ns, suspended_ns;
	__u64 coroutine, body, ended_ns, present_ns;
	__u32 call, displaced; /* owners of parked spans; or 0 */
	__u32 holds, outcome, program;
	__u8 turn, left_paused;
	__u32 below, above; /* in its thread's list */
	__u32 depth;
	__u32 epoch;
	__u32 trap_ns; /* with keys: the way in and out of the trap that opened it */
	__u32 pid, tid, cpu;
	__u32 pool;		      /* whose shared span this thread holds open */
	__u32 lock, holders, pausers; /* of a shared span */
	__u8 state, verb, paused, listed, hijacked, sampled;
	__u8 unwound; /* of --on: the frame that it opened in was left by a jump or an exception */
	__u8 tail_called; /* it has left by a jump, which may lead back to its own entry */
	struct amount vectors[MAX_WIDTH]; /* at the opening; while paused, the sum so far */
};

struct resume_key {
	__u64 address;
	__u64 pid;
};
enum {
	RESUME_PROBED = 1,
	RESUME_REFUSED
};

/* ---- Results. */

enum cell_kind {
	CELL_SPAN,    /* a bucket of a histogram, which adds to the total */
	CELL_TOTAL,   /* adds to the total only */
	CELL_PARTIAL, /* spans that a shared counter did not count throughout */
	CELL_CUT,     /* adds to the total, and counts unclosed spans */
};

struct cell {
	__u64 tag;
	__u32 row;
	__u16 column, kind;
	__u64 count, sum, cost, inverted_min, max;
	__u64 cuts; /* of a spill cell, whose count is of closed spans */
};

enum message_kind {
	MESSAGE_SPAN,
	MESSAGE_ROW,
	MESSAGE_FORK,
	MESSAGE_EXEC,
	MESSAGE_EXIT,
	MESSAGE_TRACED, /* `pid` is a thread that another's ptrace has stopped */
};

struct process_message {
	__u32 kind, pid, parent;
	/* A fork that a hold is seeing to; an exec by the first thread; a tracee of the target's.
	 */
	__u32 in_hand;
};

struct row_message {
	__u32 kind, row, site, pid;
	__u64 site_ip;
	struct row_key key;
	char comm[16];
};

/* Followed by a count for each column, and then by a struct gp_captured where the plan has rules.
 */
struct span_message {
	__u32 kind, outcome, gate, pid, tid, cpu;
	__u64 number, open_ns, close_ns, suspended_ns, trap_ns;
	__u64 counts[];
};

struct hold_request {
	__u32 hold, ticket, pid, tid;
	__u64 address, size;
	__u64 source;	 /* where the memory of HOLD_MOVE comes from */
	__u32 by_signal; /* SIGSTOP holds the thread, and only after its call: see
			    unheld_remaps.h */
	char path[HOLD_PATH_BYTES];
	struct tail_gates tail_gates; /* of a HOLD_TAIL */
};

/* Shared by every CPU, and with user space. */
struct board {
	__u32 self, pid_level; /* gateprof's own process, and the depth of its pid namespace */
	__u64 pid_namespace;
	__u32 enabled, stopped, gone;
	__u32 tells_openings; /* a recording places its samples by time, for lack of marks */
	/* No span opens while the probes are out, and one from an earlier epoch is dropped. */
	__u32 probes_out, epoch;
	__u32 calibrator; /* a thread's key */
	__u64 started_ns; /* when the command exec'd */
	__u64 kernel_trampoline;
	__u64 tracer;  /* the task that holds threads: see hold.c */
	__u32 stalled; /* gateprof is not coming, so no thread is to wait for it */
	__u32 remaps;  /* under way: probed code may be in other memory until their jobs are done */
	__u32 last_remapper; /* the thread that a probe last held for one, unless it was seized */
	__u32 copied_by_injector; /* a process where another gateprof has replaced probed code */
	__u32 shares_links;	  /* a process outside the target may have probes */
	__u32 paused_shared[MAX_PAUSED_SHARED], n_paused_shared;
	__u32 hard_sources[IRQ_CONTEXTS]; /* 1 + a line's number, or HARD_VECTOR | a vector's */
	__u32 system_call_sites[2][MAX_SYSTEM_CALLS]; /* 1 + the site of its entry, of its exit */
	struct trap_cost costs[TRAPS];
	__u64 second_kind[KIND_WORDS]; /* a bit for each CPU */
	__u64 instructions[2];	       /* of config.instructions, those that each kind does count */
	__u32 clock_read; /* how long a reading of the clock took while those were learnt */

	__u32 next_row __attribute__((aligned(64)));
	__u32 next_owner;
	__u32 next_ticket, calibration_hits, traced_threads, preempted_threads;
	__u64 lost_threads, lost_rows, lost_messages, timeouts;
	/* Sums of samples of a clock reading: in the calibration, themselves; then, their drift. */
	__u64 clock_samples, clock_sum;
	__u64 bystander_uprobe;	   /* where a process outside the target last trapped, or 0 */
	__u64 last_traced;	   /* which tracer and tracee were last told of, or 0 */
	__u64 headless;		   /* processes whose first thread ended before the others */
	__u32 released[MAX_HOLDS]; /* the last ticket let go, at ticket % MAX_HOLDS */
	__u64 page_makers[PAGE_MAKERS], doubtful_faults; /* see swap_page_maker() */
};
#define HARD_VECTOR 0x80000000u

/* What user space asks of on_task. 0 and 1 are a tracepoint's. */
enum command {
	COMMAND_REFRESH = 2,
	COMMAND_INTRODUCE,
	COMMAND_INTRODUCE_TRACER,
	COMMAND_CUT_THREAD,
	COMMAND_CUT_SHARED,
	COMMAND_CUT_PARKED,
	COMMAND_TIME_READ,
};

struct calibration_hit {
	__u64 counts[MAX_COLUMNS]; /* since the hit before, less the programs' own run time */
};
