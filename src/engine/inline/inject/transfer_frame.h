/* Where the transfer code of ../embedded.S finds the fields of transfers.c's struct frame. */
#pragma once

#define FRAME_RIP 8
#define FRAME_DONE 16
#define FRAME_RSI 24
#define FRAME_RDX 32
#define FRAME_R10 40
#define FRAME_NUMBER 48
#define FRAME_FIRST_BYTES 56
#define FRAME_SECOND_RSI 64
#define FRAME_SECOND_RDX 72
#define FRAME_PLAIN_CONTROL 80
#define FRAME_FATAL_RESULT 88
#define FRAME_BYTES 232

/* The same, for struct msghdr. */
#define MESSAGE_CONTROL_BYTES 40
#define MESSAGE_FLAGS 48
