/* What gateprof and its agent share about trees of calls. Freestanding. See agent/tree.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GP_MOST_CALL_DEPTH 256
#define GP_NODE_ID_BITS 22
#define GP_TICK_SHIFT 48
/* How far the calibrated cost of following a call may be from its cost in a real program. */
#define GP_CALL_COST_ERROR_PERCENT 100

/* gateprof numbers the functions of all objects from GP_FIRST_FUNCTION. */
#define GP_UNKNOWN_FUNCTION 1
#define GP_FIRST_FUNCTION 2

/* One of an object's functions. They are listed by rising address. */
struct gp_code_function {
	uint32_t start, bytes; /* `start` counts from the object's first function */
	uint32_t number;       /* 0 for a cold part or a stub, which no call enters */
};

/* The id of an inlined call has this bit, and the number of its copy. */
#define GP_INLINED_CALL (1U << (GP_NODE_ID_BITS - 1))
#define GP_ENTRIES_AT_BORDER 4

/* Where an inlined call is entered or has been left. They are listed by address, in their order. */
struct gp_inlined_border {
	uint32_t start; /* as in struct gp_code_function */
	uint32_t id : 31, is_entry : 1;
};

enum gp_node_kind {
	/* The id of these three is a function. */
	GP_NODE_CALL,
	GP_NODE_JUMP,	       /* a tail call */
	GP_NODE_UNSEEN_CALLER, /* it made calls, but was not seen to start */
	GP_NODE_SYSTEM_CALL,   /* its id is the number */
	GP_NODE_SIGNAL,
	/* The rest are boundaries: see agent/tree_spans.c. */
	GP_NODE_GROUND,
	GP_NODE_LEFT_OUT, /* by --budget */
	/* The id of these is a gate. */
	GP_NODE_OPEN,
	GP_NODE_UNDECIDED,
	GP_NODE_REJECTED,
	GP_NODE_CLOSE,
	GP_NODE_PAUSE,
	GP_NODE_RESUME,
	GP_NODE_OPEN_ROW, /* as GP_NODE_OPEN, but its id is the cell of a row of --by */
	GP_NODE_KINDS
};

enum gp_call_flags {
	GP_CALL_RECURSIVE = 1 << 0,  /* what it does counts for its function further up */
	GP_CALL_TRUNCATED = 1 << 1,  /* some of its calls found no room */
	GP_CALL_SAMPLED = 1 << 2,    /* some of its calls were not timed */
	GP_CALL_HAS_EVENTS = 1 << 3, /* some event has a cell for it */
	GP_CALL_CUT = 1 << 4,	     /* of GP_NODE_LEFT_OUT: a span was left in its middle */
	GP_CALL_UNPROBED = 1 << 5,   /* its function has lost its probes to --budget */
};

/* Amounts have GP_FRACTION_BITS. The cell of an event has only `self`. */
struct gp_node_counts {
	uint64_t calls;
	union {
		/* Of the stretches that it owned, with the calls' cost still in them. */
		struct {
			int64_t self, error;
		};
		int64_t soft[2]; /* in the cell of the soft events: by their kind, with no fraction
				  */
	};
	int64_t lent, borrowed; /* by samples: to nodes below it, and from nodes above */
	uint32_t flags;		/* enum gp_call_flags */
	union {
		uint32_t root_function; /* of a gate's root: the function of its last span, or 0 */
		uint32_t pace;		/* with GP_CALL_UNPROBED: its parent's by then, or 0 */
	};
};

/*
 * A node's *pace* tells how far its work has got, so that the unseen calls of a leaf under it can
 * be estimated. It is its followed calls and those of its children that still have probes: one call
 * may be a long loop. This is what a child adds to its parent's own calls.
 */
static inline int64_t gp_pace_of_child(unsigned kind, const struct gp_node_counts *counts)
{
	if (kind == GP_NODE_LEFT_OUT)
		return counts->flags & GP_CALL_CUT ? 0 : -(int64_t)counts->calls;
	return kind <= GP_NODE_JUMP && !(counts->flags & GP_CALL_UNPROBED) ? (int64_t)counts->calls
									   : 0;
}

/* What translations add, in nanoseconds with GP_FRACTION_BITS. */
struct gp_tree_costs {
	uint64_t call;	  /* to a call, with its entry and its return */
	uint64_t search;  /* on top of that, where the call is not a direct one */
	uint64_t jump;	  /* to an indirect jump */
	uint64_t stretch; /* from one visit to the dispatcher to the next */
};

/* The flight recorder. */

#define GP_LOG_RECORDS (1U << 21)
#define GP_LOG_RETURN (1U << 30)
#define GP_LOG_TIME (UINT64_C(1) << 63)
#define GP_FRAME_BYTES 64

struct gp_log_record {
	uint64_t ticks;
	union {
		struct {
			uint32_t
				frame; /* the low bits of its address, which rises with the depth */
			uint32_t node; /* its kind and id, or 0; and GP_LOG_RETURN */
		};
		uint64_t time; /* with GP_LOG_TIME: the thread's net time at `ticks` */
	};
};

#define GP_LOG_PIECE 0xff
#define GP_LOG_PIECE_RECORDS 4096

/* In a span ring, before the span that it belongs to. Its records follow. */
struct gp_log_piece {
	uint8_t marker; /* GP_LOG_PIECE, where a span has its outcome */
	bool is_first, is_left_out;
	uint32_t n_records;
	uint32_t first_frame; /* of the thread's stack */
	uint32_t all_records; /* in all the span's pieces */
	uint64_t lost_records;
	uint64_t opened_work; /* the thread's net time as the span opened */
	uint64_t error_work;  /* how far the span's time may be off */
};
