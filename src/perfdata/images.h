/* The files that a recording's code came from, checked against it, and the frames at their
 * addresses. */
#pragma once

#include "unwind/unwind.h"

#include <gateprof/recording.h>

#define GP_KERNEL_IMAGE "[kernel.kallsyms]"
#define GP_JIT_IMAGE_PREFIX "/tmp/perf-" /* then the process and ".map", as in perf */

struct gp_build_id {
	uint8_t bytes[20];
	uint8_t size; /* 0: there is none */
};

/* What tells a mapped file from another of the same name. A record has one or the other. */
struct gp_file_identity {
	struct gp_build_id id;
	uint64_t inode; /* 0: not known */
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
	GP_IMAGE_JIT,	  /* all of one process's generated code */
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
/* From here on, a file with samples and no DWARF is asked of debuginfod. */
void gp_images_expect_source(struct gp_images *images);
struct gp_origin *gp_images_origin(struct gp_images *images);
/* Sentences about files that have changed or cannot be read. */
const GPtrArray *gp_images_warnings(const struct gp_images *images);

/* Samples will need the kernel's names: starts to read them, if they are this kernel's. */
void gp_images_expect_kernel(struct gp_images *images);
/* The build id that `path` had, for mappings that carry none themselves. */
void gp_images_expect(struct gp_images *images, const char *path, const struct gp_build_id *id);
/* Opens nothing yet. `identity` may be NULL. `pid` is a process that maps it. */
struct gp_image *gp_images_get(struct gp_images *images, enum gp_image_kind kind, const char *path,
			       const struct gp_file_identity *identity, uint32_t pid);
struct gp_image *gp_images_jit(struct gp_images *images, uint32_t pid);

/*
 * While recording: opens an image's file before it can vanish, as process `pid` (0: this one) sees
 * it. With a `start`, that process maps it from there to `end`. When reading: looks for a copy that
 * the recorder kept. Returns whether the image has its file.
 */
bool gp_image_hold(struct gp_image *image, uint32_t pid, uint64_t start, uint64_t end);
/* Starts to follow the files that name a JIT image's code. `dump` is a jitdump's path, or NULL. */
void gp_image_watch_jit(struct gp_image *image, const char *dump);
/* Brings a JIT image's names up to a time, if that is not 0. Returns whether any may have changed.
 */
bool gp_image_advance(struct gp_image *image, uint64_t time_ns);
/* A sample of the recording refers to this address of the process; with 0, to any in the image. */
void gp_image_use(struct gp_image *image, uint64_t address);

const char *gp_image_path(const struct gp_image *image);
/* `address` is in the process, and `offset` the same place in the file. */
void gp_image_code(struct gp_image *image, uint64_t address, uint64_t offset, struct gp_code *code);
struct gp_map;
/* The variable at an address, of the object whose code is in `map`; or NULL. */
const char *gp_variable_near(const struct gp_map *map, uint64_t address);
const struct gp_location *gp_image_locate(struct gp_image *image, uint64_t address, uint64_t offset,
					  bool is_call);

/* Whether a mapping of this name holds a probe's own code. */
bool gp_is_probe_path(const char *path);
