/*
 * Which memory holds code that may be translated, and for how long a translation holds.
 *
 * An object's code is *fixed*: it is translated once and then trusted. All other code is
 * *changeable*: each time that it runs, its translation checks that the bytes are the same and that
 * the page may still be executed. An object becomes changeable as soon as the process gets a way to
 * write to it: mprotect(), a mapping over it, a shared mapping of its file, or /proc/PID/mem.
 *
 * A measured process also says when it is about to open another's memory: GP_ASK_RECALL. An *audit*
 * finds the writes that nobody announced, by reading the translated pages again when a span opens
 * and after a system call. A lease would announce writes to a library's file, but it makes an
 * open() with O_NONBLOCK fail, in any process.
 */
#pragma once

#include "task.h"

#pragma GCC visibility push(hidden)

#define REMEMBERED_MAPPINGS 8
#define RUNNABLE_SLOTS 16384
#define AUDITED_PAGES 16384

struct code_range {
	uint64_t start, end;
	enum {
		CODE_UNUSABLE,
		CODE_FIXED,	  /* it changes only when code_stamp() does */
		CODE_TRAMPOLINES, /* likewise */
		CODE_CHANGEABLE,  /* the program may write it at any time */
	} kind;
};

/* What a thread remembers of /proc/self/maps. */
struct mapping_memo {
	uint64_t changes; /* the number of changes to the mappings that it holds for */
	unsigned next;
	struct code_range ranges[REMEMBERED_MAPPINGS];
	bool faults; /* the last address that was looked up in vain cannot be executed at all */
};

/* soft_code.c */
/* The executable memory around an address. */
struct code_range code_around(struct task *task, struct mapping_memo *memo, uint64_t address);
/* Never 0, and different after each change to the patches or to the loaded objects. */
uint64_t code_stamp(void);
void code_stamp_advance(void);

/*
 * Whether the instruction at `pc`, which loads `address`, is about to start a restartable sequence.
 * The kernel restarts such a sequence only at its own address, so it must not be translated.
 */
bool code_describes_sequence(struct task *task, uint64_t address, uint64_t pc);

/* The word at `place` has `value` for as long as a page of changeable code may be executed. */
struct runnable_word {
	const uint32_t *place;
	uint32_t value;
};

/* For an address that code_around() has just found, with the same memo, to be changeable. */
struct runnable_word code_runnable_word(const struct mapping_memo *memo, uint64_t address);

/* The target is about to make a system call, which may change code or its rights. */
void code_before_call(struct task *task, uint64_t number, const uint64_t arguments[6]);
/* The task has come back from that call, if there was one. */
void code_after_call(struct task *task);
/* The objects that have code in this range are changeable from here on. */
void code_may_be_written(struct task *task, uint64_t start, uint64_t bytes);

/* The pages of fixed code that a thread has translated. */
struct audit {
	uint32_t n_pages;
	uint64_t allowed_from; /* in ticks: audits may take only a small share of the time */
	struct audited_page {
		uint64_t address, digest;
		uint32_t slot;
	} pages[AUDITED_PAGES];
	uint16_t slots[2 * AUDITED_PAGES]; /* a hash table of places in `pages` */
	uint64_t copy[GP_PAGE_BYTES / sizeof(uint64_t)];
};

/* soft_audit.c */
/* Fixed code at this address is being translated. */
void audit_add(struct audit *audit, uint64_t address);
/* A signal handler is about to run, so audits may not come in a burst. */
void audit_note_signal(void);
/* `stamp` is where the audit's owner keeps the code_stamp() of its translations. */
void audit_if_due(struct task *task, struct audit *audit, const uint64_t *stamp);
/* The program ends. The audit may be another thread's. */
void audit_finally(struct task *task, const struct audit *audit, const uint64_t *stamp);

#pragma GCC visibility pop
