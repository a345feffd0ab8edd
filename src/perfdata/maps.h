/* The mappings of one address space. A child shares its parent's until either changes them. */
#pragma once

#include "base/error.h"

struct gp_map {
	uint64_t start, end, file_offset;
	const char *path;	/* as the kernel named it: "/usr/bin/cat", "[uprobes]", "//anon" */
	struct gp_image *image; /* NULL unless it is executable */
	bool executable;
};

struct gp_maps *gp_maps_new(void);
struct gp_maps *gp_maps_share(struct gp_maps *maps);
void gp_maps_release(struct gp_maps *maps);

/* The new mapping replaces whatever it overlaps. Returns the maps to use from now on. */
struct gp_maps *gp_maps_add(struct gp_maps *maps, const struct gp_map *map);

/* Each may give NULL. The result lasts until the next gp_maps_add(). */
const struct gp_map *gp_maps_at(const struct gp_maps *maps, uint64_t address);
/* The nearest that starts at or below the address, and the nearest that starts above it. */
const struct gp_map *gp_maps_below(const struct gp_maps *maps, uint64_t address);
const struct gp_map *gp_maps_above(const struct gp_maps *maps, uint64_t address);
