/* Queues of bytes that share a bound on memory, and overflow into one temporary file. */
#pragma once

#include "base/error.h"

/* The file is made in `folder` when first needed, has no name, and goes with the process. */
struct gp_spill *gp_spill_new(const char *folder, size_t memory_bytes);
/* After its spools. */
void gp_spill_free(struct gp_spill *spill);
GP_AUTOPTR(gp_spill)

struct gp_spool *gp_spool_new(struct gp_spill *spill);
void gp_spool_free(struct gp_spool *spool);
GP_AUTOPTR(gp_spool)

/* Appends a copy of an item. `size` is a multiple of 8. An error leaves the item out. */
struct gp_error *gp_spool_push(struct gp_spool *spool, const void *item, size_t size);

/* Hands over every item, oldest first and aligned to 8 bytes, and frees the spool. */
struct gp_error *gp_spool_drain(struct gp_spool *spool,
				void (*take)(void *context, void *item, size_t size),
				void *context);
