/* The files that a recording's code came from, checked against it, and the frames at their
 * addresses. */
#pragma once

#include "unwind/unwind.h"

#include <gateprof/recording.h>

#define GP_KERNEL_IMAGE "[kernel.kallsyms]"

struct gp_build_id {
	uint8_t bytes[20];
	uint8_t size; /* 0: there is none */
};

/* Where and when the recording was made, as far as it says. The strings are not owned. */
struct gp_origin {
	const struct gp_register_set *arch; /* NULL: one that we do not know */
	const char *host, *release;
	int64_t written; /* in seconds, or 0 */
	/* A kernel symbol and where it was, which undoes a later boot's randomisation. */
	const char *kernel_symbol;
	uint64_t kernel_address;
};

enum gp_image_kind {
	GP_IMAGE_FILE,
	GP_IMAGE_VDSO,
	GP_IMAGE_KERNEL,
	GP_IMAGE_MODULE,
	GP_IMAGE_JIT,	  /* named by /tmp/perf-PID.map */
	GP_IMAGE_KSYMBOL, /* one function that the kernel generated, such as a BPF program */
	GP_IMAGE_OPAQUE,  /* nothing can be known of its code */
};

/* One instruction: the inlined functions that it is part of, then the real one. */
struct gp_location {
	uint32_t n_frames;
	bool is_probe;
	struct gp_frame frames[];
};

struct gp_images *gp_images_new(bool live);
void gp_images_free(struct gp_images *images);
struct gp_origin *gp_images_origin(struct gp_images *images);
/* Sentences about files that have changed or cannot be read. */
const GPtrArray *gp_images_warnings(const struct gp_images *images);

/* The build id that `path` had, for mappings that carry none themselves. */
void gp_images_expect(struct gp_images *images, const char *path, const struct gp_build_id *id);
/* Opens nothing yet. `id` may be NULL. `pid` is a process that maps it. */
struct gp_image *gp_images_get(struct gp_images *images, enum gp_image_kind kind, const char *path,
			       const struct gp_build_id *id, uint32_t pid);

const char *gp_image_path(const struct gp_image *image);
/* `address` is in the process, and `offset` the same place in the file. */
void gp_image_code(struct gp_image *image, uint64_t address, uint64_t offset, struct gp_code *code);
const struct gp_location *gp_image_locate(struct gp_image *image, uint64_t address, uint64_t offset,
					  bool is_call);

/* Whether a mapping of this name holds a probe's own code. */
bool gp_is_probe_path(const char *path);
