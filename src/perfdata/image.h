/* What images.c, which finds a recording's files, shares with locations.c, which names their code.
 */
#pragma once

#include "perfdata/images.h"
#include "perfdata/jitmap.h"

struct gp_images {
	bool live;
	struct gp_origin origin;
	struct gp_objects *objects;
	GHashTable *by_key;   /* kind, build id and path -> struct gp_image */
	GHashTable *expected; /* path -> struct gp_build_id */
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
	struct gp_build_id id;
	uint32_t pid;
	bool is_probe, opened;
	struct gp_object *object; /* NULL unless it is the one that was recorded */
	uint64_t slide;		  /* from a kernel's recorded addresses to the object's */
	struct gp_jitmap *jitmap;
	GHashTable *functions;	  /* name -> struct gp_frame_function */
	GHashTable *locations[2]; /* by is_call: address -> struct gp_location */
};

/* Looks for the file, once. */
void gp_image_open(struct gp_image *image);
