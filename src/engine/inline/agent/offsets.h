/* What the assembly needs to know of the agent's structures. quick.c checks it. */
#pragma once

/* The red zone, the site and the return address. */
#define TRAMPOLINE_BYTES 144
/* struct hit, up to `resume`. */
#define HIT_BYTES 136

#define STUBS 2048
#define STUB_BYTES 16

#define THREAD_STATE 0
#define THREAD_TOKEN 8
#define THREAD_OPEN 16
#define THREAD_TRACKS 24
#define THREAD_N_TRACKS 32
#define QUICK_TRACK 56
#define QUICK_FRAME 64
#define QUICK_RETURN 72
#define QUICK_TICKS 80
#define QUICK_KEY 88
#define QUICK_HEADS_SUM 96
#define QUICK_N_HEADS 104
#define QUICK_HEADS 120
#define THREAD_LAST_TICKS 184
#define TRACK_QUIET 0
#define TRACK_OUTCOMES 8
#define ACTION_TRACK 12
#define CONTROL_ENABLED 24
#define CELL_KEY 8
#define CELL_OPEN 16
#define CELL_COUNT 16
#define CELL_SUM 24
#define CELL_MIN 32
#define CELL_MAX 40

#define QUIET_BITS 8
#define QUIET_EXACT (1 << QUIET_BITS)
