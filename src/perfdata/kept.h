/*
 * What a recorder keeps so that code has its names after its process has gone.
 *
 * A file that a reader could not open by its recorded path is copied into perf's cache, ~/.debug:
 * one in a container, one that was deleted or replaced, a memfd, a 32-bit vDSO. The names of JIT
 * code go into the recording itself. Two feature sections tell of these: see docs/file-format.md.
 */
#pragma once

#include "base/cursor.h"
#include "perfdata/images.h"

/* Each appends to its section, for the images that samples fell in. */
void gp_keep_files(struct gp_images *images, GByteArray *section, GPtrArray *failures);
void gp_keep_jit_symbols(struct gp_images *images, GByteArray *section);

void gp_take_kept_files(struct gp_images *images, struct gp_cursor *section);
void gp_take_kept_jit_symbols(struct gp_images *images, struct gp_cursor *section);

/* The copy of an image's file, or NULL. */
struct gp_object *gp_open_kept_file(struct gp_image *image);
