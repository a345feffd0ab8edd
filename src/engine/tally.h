/* What an engine has counted so far, in the plan's own numbering. */
#pragma once

#include "base/histogram.h"
#include "plan/plan.h"

#define GP_WHOLE UINT32_MAX /* as a gate: the ungated run */
/* As reasons of a count. */
#define GP_SPANS_UNSEEN "some spans may have gone unseen"

struct gp_tally_count {
	bool counted;	     /* false: nothing is known, and `reason` may say why */
	const char *reason;  /* static; with `counted`, why it is only an estimate */
	uint64_t raw, total; /* before and after the probes' cost; neither is scaled */
	double uncertainty;  /* how far `total` may be off; past a tenth of it, the result marks it
			      */
	/* Both 0 where the event cannot be multiplexed. */
	uint64_t enabled_ns, running_ns;
	uint64_t skew_ns;
	struct gp_histogram *per_span; /* like `total`, of spans counted throughout; or NULL */
	uint64_t largest_partial;      /* the most that was counted of any other span */
};

/* One value of each key that the plan splits by; the rest are 0. */
struct gp_tally_key {
	uint32_t context; /* enum gp_context; set with GP_BY_IRQ too */
	uint32_t pid, tid, cpu;
	uint64_t values[GP_MAX_BY_VALUES];
	uint32_t unreadable;		     /* a bit for each of `values` */
	const char *texts[GP_MAX_BY_VALUES]; /* interned: the strings whose hashes `values` are */
	/* Interned with g_intern_string(). `comm` only describes the thread or process. */
	const char *irq, *caller, *comm;
};

struct gp_tally_row {
	uint32_t gate;
	bool keyed; /* one of its --by rows */
	struct gp_tally_key key;
	uint64_t spans, unclosed, missed, rejected;
	uint64_t overlapped;  /* --on points that fired while the gate was open */
	uint64_t undelivered; /* spans that the sink should have had */
	const char *mark;     /* static; why `spans` may be wrong, or NULL */
	/* What the probes add to one span of this gate, and was taken off, for each event. */
	double *cost;
	const struct gp_call_tree *tree; /* one of the tally's `trees`; or NULL */
	unsigned n_counts; /* GP_MAX_EVENTS, or in a keyed row the tally's `n_events` */
	struct gp_tally_count counts[];
};

struct gp_tally_note {
	uint32_t gate;
	enum gp_note_code code;
	char *text;
};

struct gp_tally {
	GPtrArray *rows;      /* struct gp_tally_row, as they were first asked for */
	GArray *notes;	      /* struct gp_tally_note */
	uint64_t overhead_ns; /* CPU time that the engines added to the target, traps included */
	/* What events added at context switches. It is not in `overhead_ns`, as no budget saves it.
	 */
	uint64_t switch_cost_ns;
	uint64_t target_cpu_ns; /* the target's, with that overhead in it; 0 if it is not known */
	bool saw_other_stack;	/* a thread switched stacks unseen: see gate/other_stack.h */
	unsigned n_events;	/* the plan's, which keeps many keyed rows small */
	bool is_last;	  /* no snapshot follows it, so an engine need not keep its own counts */
	GPtrArray *trees; /* owns those of the rows, once a tree's run has stopped; or NULL */
	GHashTable *index, *noted;
};

struct gp_tally *gp_tally_new(const struct gp_plan *plan);
void gp_tally_free(struct gp_tally *tally);
GP_AUTOPTR(gp_tally)

/* A gate's row, made on first use: its own with a NULL key, else one of its --by rows. */
struct gp_tally_row *gp_tally_row(struct gp_tally *tally, uint32_t gate,
				  const struct gp_tally_key *key);

/* The same, but NULL where there is none. */
struct gp_tally_row *gp_tally_find(const struct gp_tally *tally, uint32_t gate,
				   const struct gp_tally_key *key);

/* Gives a row of zeros to each gate that has none, so that it can be marked like the rest. */
void gp_tally_add_unopened(struct gp_tally *tally, const struct gp_plan *plan);

/*
 * Calls `take` with each row, and frees each keyed one at once, so that what is made of them can
 * have their memory.
 */
void gp_tally_drain(struct gp_tally *tally,
		    void (*take)(void *context, const struct gp_tally_row *row), void *context);

/* Adds every figure of `from` to `into`. */
void gp_tally_row_add(struct gp_tally_row *into, const struct gp_tally_row *from);
/* Adds another engine's notes, and its gates' rows that saw any span. Marks of either stay. */
void gp_tally_add_gates(struct gp_tally *into, const struct gp_tally *from);

/* Something that the reader of a gate's numbers, or of GP_WHOLE's, must know. Said once. */
void gp_tally_note(struct gp_tally *tally, uint32_t gate, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* The same, for a note that code acts on. */
void gp_tally_note_as(struct gp_tally *tally, uint32_t gate, enum gp_note_code code,
		      const char *text);
/* Adds every note of `from`. */
void gp_tally_add_notes(struct gp_tally *into, const struct gp_tally *from);
