/* The instructions in an object's file. */
#pragma once

#include "arch/instruction.h"
#include "symbols/function.h"

bool gp_object_decode(struct gp_object *object, uint64_t address, struct gp_instruction *out);
/* How many bytes before a pair gp_search_code() shows, where its section has them. */
#define GP_SEARCH_CONTEXT 64

/*
 * Calls `found` for each place in the object's code that has the two bytes. `at` points to them
 * during the call, with `before` bytes in front. Unlike gp_object_bytes(), this keeps nothing.
 */
void gp_search_code(struct gp_object *object, const uint8_t pair[2],
		    void (*found)(void *context, uint64_t address, const uint8_t *at,
				  size_t before),
		    void *context);

/* Appends the instructions of a function. False where it stopped short of the end. */
bool gp_decode_function(struct gp_object *object, const struct gp_function *function,
			GArray *instructions);
/* The constant addresses (uint64_t) that instructions compute or read at; sorted, each once. */
GArray *gp_references(const struct gp_object *object, const struct gp_instruction *instructions,
		      size_t count);
