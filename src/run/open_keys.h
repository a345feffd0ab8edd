/*
 * The keys that are open, in a chained hash table. A hit leaves gateprof some tens of nanoseconds
 * before the next, and a GHashTable's lookup, insertion and removal take more than that.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* The caller puts this first in its own record, and owns it. */
struct gp_open_key {
	uint64_t key;
	uint32_t gate, pid;
	struct gp_open_key *next;
};

/* All zeroes is an empty table. */
struct gp_open_keys {
	struct gp_open_key **chains;
	size_t n_chains, count;
};

/* The link that leads to the key, or to NULL if it is not open. It holds until the next change. */
struct gp_open_key **gp_open_keys_find(struct gp_open_keys *keys, uint64_t key, uint32_t gate,
				       uint32_t pid);
/* `link` is what gp_open_keys_find() gave for that key. */
void gp_open_keys_add(struct gp_open_keys *keys, struct gp_open_key **link,
		      struct gp_open_key *added);
struct gp_open_key *gp_open_keys_remove(struct gp_open_keys *keys, struct gp_open_key **link);
/* Empties the table and frees its memory. Returns all its keys, as one list. */
struct gp_open_key *gp_open_keys_clear(struct gp_open_keys *keys);
