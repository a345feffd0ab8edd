/* From a sample to a piece of its thread's time: its state, and the stack that a person would name.
 */
#pragma once

#include "why/wakers.h"

/* `function` is the gate's, or NULL. Stacks inside the gate start at it. */
struct gp_pieces *gp_pieces_new(const struct gp_recording *recording, struct gp_activities *tree,
				const char *function);
void gp_pieces_free(struct gp_pieces *pieces);

/* `*caller` becomes the name of what called the gate's function, if the stack shows it. */
struct gp_piece gp_pieces_make(struct gp_pieces *pieces, const struct gp_sample *sample,
			       bool in_span, const char **caller);
/* For a piece in a span that `lacks_example`: tries again, with the waits seen since. */
void gp_pieces_liken_again(struct gp_pieces *pieces, struct gp_piece *piece);
