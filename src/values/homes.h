/* Where another object's variables, and a thread's own, lie in the running program. */
#pragma once

#include "values/compile.h"
#include "values/location.h"

/*
 * What the loader has added to the addresses of `object`: the program, or a library that it is
 * linked with. NULL for any other. It is unreadable in a process that has something else there.
 */
const struct gp_formula *gp_home_of_object(const struct gp_value_site *site, GPtrArray *pool,
					   struct gp_object *object);

/* The address of what lies at `offset` in the thread-local block of the frame's object; or NULL. */
const struct gp_formula *gp_home_in_thread(const struct gp_frame_view *frame, uint64_t offset);
/* The address that the loader has given to a symbol, thread-local or not; NULL if it gives none. */
const struct gp_formula *gp_home_of_import(const struct gp_frame_view *frame, const char *symbol);

/* The program that has a variable of that symbol, or the library that exports one; or NULL. */
struct gp_object *gp_home_of_symbol(const struct gp_value_site *site, const char *symbol);
