/* Finding an object's debug information: in the file, beside it, by build id, or on a server. */
#pragma once

#include "symbols/object.h"

#include <elfutils/libdw.h>

/* The object owns it. NULL where there is none. */
Dwarf *gp_object_dwarf(struct gp_object *object);
/* The separate debug file, and the small one in .gnu_debugdata. Each may be NULL. */
Elf *gp_debug_elf(struct gp_object *object);
Elf *gp_debug_mini_elf(struct gp_object *object);
/* The descriptor of the file with the DWARF, or -1. */
int gp_debug_fd(struct gp_object *object);
/* Whether it is a library whose debug information comes from the distribution. */
bool gp_is_system_library(struct gp_object *object);
/* Asks debuginfod, if DEBUGINFOD_URLS is set, for "debuginfo", "executable" or a source file. */
int gp_debuginfod_open(GBytes *build_id, const char *what);
char *gp_build_id_path(GBytes *build_id, const char *root, const char *suffix);
