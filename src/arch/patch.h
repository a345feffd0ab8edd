/* What a rewriter makes, as gateprof and its agent both read it. Freestanding. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GP_PATCH_BYTES 5
#define GP_NO_FIELD 255

/* The bytes at `address` of an object, which must still be `before`, become `after`. */
struct gp_patch {
	uint64_t address;
	uint8_t length;
	uint8_t field; /* where a displacement to a trampoline starts, or GP_NO_FIELD */
	uint8_t before[GP_PATCH_BYTES], after[GP_PATCH_BYTES];
	bool replaces; /* an earlier patch, so `before` is only what the file has */
	/* One function's patches follow each other, and work only all together. */
	bool starts_function;
	bool watches_filters; /* the function can install a seccomp filter */
};

/*
 * An instruction that runs in a trampoline. A thread that is about to run the original can go on at
 * `probes` instead, and one that is at `probes` or `copy` can go on at an unpatched original.
 */
struct gp_moved {
	uint64_t address;
	/* Offsets in the trampolines: of its probes, and of the code that stands for it. */
	uint32_t probes, copy;
	uint8_t length, copy_length;
	/* For a call: from this far into the copy on, the return address has been pushed; else 0.
	 */
	uint8_t pushed_at;
};

/* The first words of the trampolines: the agent's entry points, which probes call through. */
enum gp_entry {
	GP_ENTRY_GENERAL,
	GP_ENTRY_GO, /* the rewriter takes this one for every probe in Go's code */
	GP_ENTRIES
};
