/* The bytes of a file or a pipe, through a window of fixed size. */
#pragma once

#include "base/error.h"

struct gp_input {
	int fd;
	bool seekable;
	uint64_t size;	   /* of a file */
	uint64_t position; /* of the next byte */
	int64_t modified;  /* in seconds; 0 for a pipe */
	int failure;	   /* the errno of a read that failed, which otherwise looks like the end */
	uint8_t *window;
	size_t start, end;
};

/* Takes the descriptor over. */
struct gp_input *gp_input_new(int fd);
void gp_input_free(struct gp_input *input);
GP_AUTOPTR(gp_input)

/* The next `size` bytes, at most 64 KiB, or NULL where fewer are left. Valid until the next peek.
 */
const uint8_t *gp_input_peek(struct gp_input *input, size_t size);
/* Passes over bytes, appending them to `copy` unless it is NULL. False where fewer are left. */
bool gp_input_skip(struct gp_input *input, uint64_t size, GByteArray *copy);

/* Turns a pipe that has only been peeked at into a temporary file. */
struct gp_error *gp_input_spool(struct gp_input *input);
/* These two need a file. */
void gp_input_seek(struct gp_input *input, uint64_t position);
/* NULL where the bytes are not all there. */
GBytes *gp_input_read_at(struct gp_input *input, uint64_t position, uint64_t size);
