/* CPUs and where they sit, from sysfs or from the tree that SYSFS_PATH names. */
#pragma once

#include "base/error.h"

#define GP_MAX_CPUS 8192

/* A set of CPUs is a GArray of int, rising, without repeats. */
GArray *gp_cpus_online(void);
/* "0-3,8". It need not be online. */
struct gp_error *gp_cpus_parse(const char *text, GArray **out);
char *gp_cpus_text(const GArray *cpus);
bool gp_cpus_have(const GArray *cpus, int cpu);
GArray *gp_cpus_common(const GArray *a, const GArray *b);

/* As in the key S0-D0-C1. Where sysfs is silent: socket 0, die 0, and a core of its own. */
struct gp_cpu_place {
	int socket, die, core;
	int cache; /* the first CPU that shares its L3, or -1 */
	bool known;
};

struct gp_cpu_place gp_cpu_place(int cpu);
