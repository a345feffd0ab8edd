/*
 * Which task is running? The agent has no slot of thread-local storage, since no loader knows of
 * it.
 *
 * The answer that always holds is gettid(). But libc keeps each thread's id in its control block,
 * where one load finds it. Once the agent has seen that this is so, a probe needs no system call:
 *
 *	thread_table[recorded_tid() % THREAD_SLOTS]->state == recorded_tid()
 *
 * The table is only a cache, and fork() wipes it. A task is left out of it, and so asks the
 * kernel at each probe, while another task shares its control block: after vfork(), or clone()
 * with CLONE_VM.
 */
#pragma once

#include "agent.h"
#include "gate/frame.h"

#pragma GCC visibility push(hidden)

#define THREAD_SLOTS 65536

/* A thread, or a child that runs in its parent's memory. Records are used again and again. */
struct task {
	uint32_t tid;	      /* in its own pid namespace */
	bool owns_tls;	      /* its control block is its own, and has its id */
	bool shares_for_good; /* with a child of clone() */
	bool is_left_out;     /* by -t or --no-inherit */
	bool is_set_up;	      /* `thread` is this task's, and not an earlier one's */
	uint8_t dropping;     /* enum gp_dropping: what it has yet to forget */
	bool on_agent_stack;
	bool owes_preemption; /* these two: see preemption.c */
	const struct hit *offered_hit;
	struct thread *thread;	/* from its first span on */
	uint64_t control_block; /* while it owns that */
	uint64_t ended_ticks;	/* when libc began to end it; or 0 */
	uint64_t vfork_sp;	/* while it lends its memory to a child of vfork() */
	struct task *borrower;	/* that child, once it has met a probe */
	struct gp_signal_stack signal_stack;
	char *agent_stack;
	struct soft_cache *cache;		 /* see soft.h; or NULL */
	uint64_t remapped_start, remapped_end;	 /* by its last system call: see soft_code.c */
	uint64_t limit_given[2], limit_asked[2]; /* see limits.c */
	uint64_t page_in_hand;			 /* these two: see readable.h */
	unsigned mapping_calls;
	struct task *next;
};

/* What fork() wipes, however it was called. */
struct process {
	uint32_t local_pid;
	uint32_t pid;	/* as gateprof knows it; 0 until that is known */
	uint32_t owner; /* of chunks and rings */
	struct task *tasks, *next_to_check;
	struct parking *parking;	 /* see parking.c */
	struct task *by_tid[512];	 /* a cache */
	bool owns_cache[GP_SOFT_CACHES]; /* of translations: it did not inherit it */
} __attribute__((aligned(GP_PAGE_BYTES)));

extern struct process process[1];
extern struct thread *thread_table[THREAD_SLOTS];
/* Of the id in a control block; 0 while that cannot be relied on. */
extern uint64_t tid_offset;

/* Go's own threads each write their id before the thread pointer, and have no control block. */
HOT bool has_go_threads(void)
{
	return (int64_t)LOAD(tid_offset) < 0;
}

/* `pid` is what gateprof calls the process. */
bool tasks_start(uint32_t pid);
/* The process has this libc, whose control blocks can be read once a thread has one. */
void tasks_expect_libc(enum gp_libc libc);
/* Some task may have a control block that is not libc's, or none. */
void tasks_distrust_tls(void);
/* gateprof knows this process as `pid`. */
void process_set_pid(uint32_t pid);
/* Where Yama lets only ancestors trace a process, makes an exception for the injector. */
void process_admit_injector(void);

/* The running task; NULL if there is no memory for it. */
struct task *task_find(const struct hit *hit);
uint32_t own_tid(void);
/* Puts the task's thread in the table, if it can be found there. */
void task_publish(struct task *task);
void task_withdraw(struct task *task);
/* The task is about to start a child that shares its memory and its control block. */
void task_expect_child(struct task *task, uint64_t sp, bool for_good);
void task_expect_end(struct task *task);

/* lineage.c */
bool lineage_leaves_out(uint32_t tid);
/* The task is about to make another, with that control block; or with 0, with its own. */
void lineage_expect_child(const struct task *maker, uint64_t block);

/*
 * Runs slow work on a stack of the agent's, since the target's may be tiny. Signals are blocked
 * meanwhile: a handler, or a garbage collector that it serves, must never see a foreign stack.
 */
void on_agent_stack(struct task *task, void (*work)(void *), void *argument);

#pragma GCC visibility pop
