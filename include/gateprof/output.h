/* Writing a file so that no reader ever sees half of it, and a failure keeps the old one. */
#ifndef GATEPROF_OUTPUT_H
#define GATEPROF_OUTPUT_H

#include <gateprof/base.h>

struct gp_output;

enum gp_output_flags {
	/* A log that others follow as it grows: it is written in place, and each commit flushes. */
	GP_OUTPUT_STREAM = 1 << 0,
};

/* Replaces %h, %p and %r by the host, this process and its MPI or Slurm rank, and %% by %. */
GP_API struct gp_error *gp_output_expand(const char *pattern, char **path);

/*
 * Expands `pattern` and makes sure that the file can be written, leaving nothing on disk until
 * something is. "-" is stdout. Devices, FIFOs and /dev/stdout are written directly.
 */
GP_API struct gp_error *gp_output_open(const char *pattern, unsigned flags, struct gp_output **out);
GP_API const char *gp_output_path(const struct gp_output *output);

/*
 * For a file that holds a target's memory: it is made anew, even as a stream, and only its owner
 * can read it. Call this before the first write. A device or a FIFO stays as it is.
 */
GP_API void gp_output_make_private(struct gp_output *output);

/* Buffered. A failure is kept for gp_output_commit() to return. */
GP_API void gp_output_write(struct gp_output *output, const void *data, size_t size);
/* Makes what was written the file's contents. Writing and committing again replaces them. */
GP_API struct gp_error *gp_output_commit(struct gp_output *output);
/* Drops whatever was not committed. */
GP_API void gp_output_free(struct gp_output *output);

#endif
