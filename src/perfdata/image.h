/* The inside of images, for the files that find them, keep them and name their code. */
#pragma once

#include "perfdata/images.h"
#include "perfdata/jit_files.h"
#include "symbols/objects.h"

struct gp_images {
	bool live, needs_source;
	struct gp_origin origin;
	struct gp_objects *objects;
	GHashTable *by_key;   /* kind and file key -> struct gp_image */
	GHashTable *expected; /* path -> struct gp_build_id */
	GHashTable *kept;     /* file key -> the path of the copy that the recorder kept */
	unsigned n_held;
	GPtrArray *retired; /* struct gp_location: of JIT code that has been replaced */
	GPtrArray *warnings;
	unsigned n_missing, missing_at; /* files not found, and the warning that lists them */
	GStringChunk *strings;
	uint32_t n_functions, n_frames;
};

struct gp_image {
	struct gp_images *images;
	enum gp_image_kind kind;
	const char *path;
	const char *build_id; /* in hex, once opened; or NULL */
	const char *file_key; /* its identity as recorded, and its path */
	struct gp_file_identity identity;
	uint32_t pid, searched_pid;
	bool is_probe, opened, used, used_anywhere;
	struct gp_object *object; /* NULL unless it is the one that was recorded */
	uint64_t slide;		  /* from a kernel's recorded addresses to the object's */
	GHashTable *functions;	  /* name -> struct gp_frame_function */
	GHashTable *symbols_seen; /* their addresses */
	GHashTable *locations[2]; /* by is_call: address -> struct gp_location */

	/* Of JIT code. */
	struct gp_jit *jit;
	struct gp_jit_files *jit_files; /* or NULL */
	uint64_t read_ns;
	GTree *sampled; /* addresses */
};

/* Looks for the file, once. */
void gp_image_open(struct gp_image *image);
/* Whether an object has the image's build id or, where none was recorded, its inode. */
bool gp_image_is(const struct gp_image *image, const struct gp_object *object);
/* Whether the recording may be of this machine. */
bool gp_images_are_local(const struct gp_images *images);
