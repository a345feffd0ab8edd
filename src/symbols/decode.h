/* The instructions in an object's file. */
#pragma once

#include "arch/instruction.h"
#include "symbols/function.h"

bool gp_object_decode(struct gp_object *object, uint64_t address, struct gp_instruction *out);
/* Appends the instructions of a function. False where it stopped short of the end. */
bool gp_decode_function(struct gp_object *object, const struct gp_function *function,
			GArray *instructions);
/* The constant addresses (uint64_t) that instructions compute or read at; sorted, each once. */
GArray *gp_references(const struct gp_object *object, const struct gp_instruction *instructions,
		      size_t count);
