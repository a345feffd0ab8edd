/* Making the DWARF sections of a file fit for libdw, in memory. `elf` is open with ELF_C_READ. */
#pragma once

#include "symbols/object.h"

/* Unpacks a section if it is compressed. `buffers` takes what must be freed after the Elf. */
struct gp_error *gp_section_unpack(Elf *elf, Elf_Scn *section, GPtrArray *buffers);

/* A string section has this many spare bytes after its end. */
#define GP_STRINGS_SLACK 32

/*
 * Unpacks every DWARF section, ends each table of strings, and moves the line tables of code that
 * the linker dropped away from the real code.
 */
struct gp_error *gp_sections_prepare(Elf *elf, GPtrArray *buffers);
