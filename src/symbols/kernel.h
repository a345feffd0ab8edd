/* The kernel as an object: its names from kallsyms, its code from /proc/kcore or a vmlinux. */
#pragma once

#include "symbols/object.h"

/* See gp_objects_open_kernel(). */
struct gp_error *gp_kernel_new(const char *kallsyms, struct gp_object **out);
bool gp_object_is_kernel(struct gp_object *object);
/* The module around an address, or NULL for the kernel proper. */
const char *gp_kernel_module_at(struct gp_object *kernel, uint64_t address);
/* The file of the running kernel, whose addresses are lower by `slide`; or NULL. */
struct gp_object *gp_kernel_vmlinux(struct gp_object *object, uint64_t *slide);
