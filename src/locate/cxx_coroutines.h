/* What the search for awaited coroutines shares with cxx_coroutines.c. */
#pragma once

#include "locate/coroutines.h"

/* Of a body to the gate. */
enum gp_body_relation {
	GP_BODY_UNRELATED,
	GP_BODY_OWN,
	GP_BODY_ADOPTED
};

bool gp_is_coroutine_body(const char *symbol);
/* The constant that an x86-64 instruction moves or stores, if it has one; else any number. */
uint64_t gp_constant_in(struct gp_object *object, const struct gp_instruction *at);
/* Adds a site for each frame that a function makes for the body. Returns whether there is any. */
bool gp_add_coroutine_frames(struct gp_object *object, enum gp_site_role role, uint64_t function,
			     const struct gp_function *body, struct gp_copy *copy);
/* Adds the sites of a body's turns and of its end. Returns false if it cannot be probed. */
bool gp_add_coroutine_body(struct gp_object *object, const struct gp_function *body,
			   struct gp_copy *copy);

/* cxx_awaited.c. `added` gives the relation of each body that the match has. */
void gp_add_awaited(struct gp_object *object, GHashTable *added, struct gp_match *match);
