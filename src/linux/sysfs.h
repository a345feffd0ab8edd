/* Reading sysfs, or the tree that SYSFS_PATH puts in its place. */
#pragma once

#include "base/error.h"

const char *gp_sysfs_root(void);

/* A file's text without the white space around it, or NULL. */
char *gp_sysfs_read(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The names in a directory, with numbers in their natural order; none if it is not there. */
GPtrArray *gp_sysfs_list(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* kernel.perf_event_paranoid, or INT_MAX on a kernel without perf events. */
int gp_perf_paranoia(void);

/*
 * The capability that lifts that limit: "CAP_PERFMON", or "CAP_SYS_ADMIN" at the levels above 2
 * that Debian and Ubuntu add.
 */
const char *gp_perf_capability(void);

/* Whether this process holds a capability, such as CAP_PERFMON. */
bool gp_has_capability(unsigned capability);
