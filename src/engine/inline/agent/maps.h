/* The process's own mappings, as /proc/thread-self/maps lists them. */
#pragma once

#include "agent.h"

#pragma GCC visibility push(hidden)

struct mapping {
	uint64_t start, end;
	uint64_t inode;	     /* 0 for anonymous memory */
	unsigned protection; /* PROT_READ and the others */
	bool is_shared;
};

/*
 * Calls `visit` for each mapping, by rising address, until it returns false. Returns false if the
 * list cannot be read. It takes over 1 KiB of stack, so call it from on_agent_stack().
 */
bool maps_visit(bool (*visit)(const struct mapping *mapping, void *context), void *context);

#pragma GCC visibility pop
