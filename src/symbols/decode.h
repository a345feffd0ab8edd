/* The instructions in an object's file. */
#pragma once

#include "arch/instruction.h"
#include "symbols/function.h"

bool gp_object_decode(struct gp_object *object, uint64_t address, struct gp_instruction *out);
/* How many bytes gp_search_code() shows on either side of a place, where its section has them. */
#define GP_SEARCH_CONTEXT 64

/* Three bytes, of which only the bits in `masks` count. */
struct gp_code_pattern {
	uint8_t bytes[3], masks[3];
};

/*
 * Calls `found` for each place in the object's code that has the pattern. `at` points to it during
 * the call, with `before` bytes in front. Unlike gp_object_bytes(), this keeps nothing.
 */
void gp_search_code(struct gp_object *object, const struct gp_code_pattern *pattern,
		    void (*found)(void *context, uint64_t address, const uint8_t *at,
				  size_t before),
		    void *context);
/* A quick test of a match in x86-64 code, by the `size` bytes before it. */
bool gp_may_start_instruction(const uint8_t *place, size_t size);

/* Appends the instructions of a function. False where it stopped short of the end. */
bool gp_decode_function(struct gp_object *object, const struct gp_function *function,
			GArray *instructions);
/* The constant addresses (uint64_t) that instructions compute or read at; sorted, each once. */
GArray *gp_references(const struct gp_object *object, const struct gp_instruction *instructions,
		      size_t count);
