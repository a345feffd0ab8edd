/* The helper process that holds threads with ptrace. hold.c starts it, and explains it. */
#pragma once

#include "engine/kernel/hold.h"

/* The helper moves a slot from each state to the next, except that the engine serves it. */
enum slot_state {
	SLOT_FREE,
	SLOT_STOPPING,	/* the thread has been asked to stop */
	SLOT_TO_FORK,	/* it runs until it has made a child */
	SLOT_TO_RETURN, /* it runs until its system call has returned */
	SLOT_QUEUED,	/* the engine is to do the job */
	SLOT_SERVED,
};

struct hold_slot {
	int state; /* atomic: enum slot_state. The engine may touch `job` only while it is queued.
		    */
	struct hold_job job;

	/* The helper's own. */
	pid_t tracee; /* 0 once it is let go, or if it could not be seized */
	int status;   /* of the stop that it is in */
	unsigned stops;
	bool in_call; /* between the entry and the exit of the call that it was held for */
	bool waits;   /* a thread is still held for the job, by ptrace or in its spin */
	uint64_t queued_ns;
};

/* What the engine and the helper share. They share their descriptors too. */
struct tracer {
	const struct kernel_programs *programs;
	const struct kernel_closer *closer;
	struct ring_buffer *requests;
	int jobs_fd;	 /* an eventfd that wakes the engine */
	int served_fd;	 /* and one that wakes the helper */
	int engine_stat; /* atomic: /proc/thread-self/stat of the thread that serves jobs */
	pid_t parent;
	bool is_thread; /* the helper is only a thread of gateprof's */
	bool quit;	/* atomic */
	bool is_ending; /* the helper holds no more threads */
	unsigned used;	/* atomic: no later slot has ever been in use */
	uint64_t engine_awake_ns;
	struct hold_slot slots[MAX_HOLDS];
};

/* Takes one struct hold_request. It is the callback of `requests`, with the tracer as context. */
int kernel_tracer_take(void *context, void *data, size_t size);

/* The helper's main function, likewise. It returns on `quit`, or once its starter has ended. */
int kernel_tracer_run(void *context);
