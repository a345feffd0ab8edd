/* What the assembly needs to know of the agent's structures. quick.c checks it. */
#pragma once

/* The red zone, the site and the return address. */
#define TRAMPOLINE_BYTES 144
/* struct hit, up to `resume`. */
#define HIT_BYTES 136

#define THREAD_STATE 0
#define THREAD_TOKEN 8
#define THREAD_OPEN 16
#define THREAD_SPANS 24
#define THREAD_N_SPANS 32
#define QUICK_SPAN 56
#define QUICK_FRAME 64
#define QUICK_RETURN 72
#define QUICK_TICKS 80
#define QUICK_KEY 88
#define QUICK_HEADS_SUM 96
#define QUICK_N_HEADS 104
#define QUICK_SHORT 128
#define QUICK_HEADS 144
#define THREAD_LAST_TICKS 208
#define SPAN_QUIET 0
#define SPAN_OUTCOMES 8
#define SPAN_FENCED 16
#define ACTION_SPAN_INDEX 12
#define CONTROL_ENABLED 24
#define CELL_KEY 8
#define CELL_OPEN 16
#define CELL_COUNT 16
#define CELL_SUM 24
#define CELL_MIN 32
#define CELL_MAX 40

/* So many short spans in a row, and the fences go. */
#define FENCED_SPANS 16

#define QUIET_BITS 8
/* Added to a key. It also moves the key within the cache. */
#define QUIET_FENCED 0x10080
#define QUIET_EXACT (1 << QUIET_BITS)
