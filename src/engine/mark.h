/* What the kernel engine says about a sample. Freestanding: BPF includes it. */
#pragma once

#define GP_MARK_SPANS 32     /* of one sample: the innermost */
#define GP_MARK_PAYLOAD 4096 /* bytes of a tracepoint's record */
#define GP_MARKS_IN_HAND 4   /* on one CPU: a task's, a softirq's, a hardirq's and an NMI's */

struct gp_mark_span {
	unsigned gate, reserved;
	unsigned long long number;
};

/* Only `n_spans` of the spans are written. Then comes the record of a tracepoint, if it has one. */
struct gp_mark {
	unsigned long long stepped;  /* the probed instruction being stepped out of line, or 0 */
	unsigned long long just_hit; /* the probe that the thread was in a moment ago, or 0 */
	unsigned char wanted;	     /* 0: the sample is outside every gate */
	unsigned char knows_context, in_softirq, in_hardirq;
	unsigned char after_breakpoint; /* the user's instruction pointer follows one */
	unsigned char n_spans;
	unsigned short payload_size;
	struct gp_mark_span spans[GP_MARK_SPANS];
};

#define GP_MARK_HEAD __builtin_offsetof(struct gp_mark, spans)

/* How to copy a tracepoint's record. */
#define GP_MARK_LOCATORS 8
struct gp_mark_layout {
	unsigned short size; /* of its fixed part */
	unsigned short n_locators;
	/* The offsets of its __data_loc fields; those of __rel_loc ones have GP_MARK_RELATIVE. */
	unsigned short locators[GP_MARK_LOCATORS];
};
#define GP_MARK_RELATIVE 0x8000

/* Slot 0 takes the marks of overflows; each sampled tracepoint has another. */
#define GP_MARK_SLOTS 64
