/* Finding an object's debug information: in the file, beside it, by build id, or on a server. */
#pragma once

#include "symbols/object.h"

#include <elfutils/libdw.h>

/* The object owns it. NULL where there is none, or it cannot be read. */
Dwarf *gp_object_dwarf(struct gp_object *object);
/* Whether there is DWARF, readable or not. This reads none of it. */
bool gp_debug_exists(struct gp_object *object);
/* False where a quick look shows that no name in the DWARF holds the word. */
bool gp_debug_may_mention(struct gp_object *object, const char *word);
/* The separate debug file, and the small one in .gnu_debugdata. Each may be NULL. */
Elf *gp_debug_elf(struct gp_object *object);
Elf *gp_debug_mini_elf(struct gp_object *object);
/* Whether it is a library whose debug information comes from the distribution. */
bool gp_is_system_library(struct gp_object *object);

/*
 * Why debug information that it has, or names, could not be read so far; or NULL. The message goes
 * on from "the debug information of NAME cannot be read: ".
 */
const struct gp_error *gp_debug_problem(struct gp_object *object);
/* How to get DWARF for an object that has none that can be read. */
const char *gp_debug_remedy(struct gp_object *object);
/* Takes the error over, and keeps it if it is the first. */
void gp_debug_add_problem(struct gp_object *object, struct gp_error *error);
/* A file that was built with the object, in the target's root or else in ours; or -1. */
int gp_debug_open_file(struct gp_object *object, const char *path);
/* The path of the file that holds the DWARF. */
const char *gp_debug_path(struct gp_object *object);

/*
 * Asks debuginfod, once, for the debug file of an object that has no DWARF here. Nothing above
 * does, since a request takes time and tells the server what is run: the caller has found that it
 * needs more. Returns whether the object knows more than before; see gp_object_reset_states().
 */
bool gp_debug_download(struct gp_object *object);

char *gp_build_id_path(GBytes *build_id, const char *root, const char *suffix);
