/* What the programs send to user space: single spans, new --by rows, and the lives of processes. */
#pragma once

#include "engine/engine.h"
#include "engine/kernel/follow.h"

struct kernel_messages;

/* Spans go to `sink`, and news of processes to `follower`. `*out` is to be freed on failure too. */
struct gp_error *kernel_messages_new(const struct kernel_programs *programs,
				     const struct kernel_probes *probes,
				     struct kernel_follower *follower, const struct gp_sink *sink,
				     struct gp_tally *notes, struct kernel_messages **out);
void kernel_messages_free(struct kernel_messages *messages);

/* Readable when a message is urgent. The others wait until they are drained. */
int kernel_messages_fd(const struct kernel_messages *messages);
/* Takes every message that was sent before the call, or else leaves a note in `notes`. */
void kernel_drain_messages(struct kernel_messages *messages);

/* What one of the programs' keyed rows stands for. */
struct named_row {
	uint32_t gate, context;
	struct gp_tally_key key;
};

/* From a row's number to its struct named_row, for the messages that were drained so far. */
GHashTable *kernel_named_rows(const struct kernel_messages *messages);
