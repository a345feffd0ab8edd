#include "perfdata/maps.h"

struct gp_maps {
	GTree *by_start; /* struct gp_map, none overlapping another */
	size_t users;
};

static int by_address(const void *a, const void *b, void *unused)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

struct gp_maps *gp_maps_new(void)
{
	struct gp_maps *maps = g_new(struct gp_maps, 1);

	maps->by_start = g_tree_new_full(by_address, NULL, NULL, g_free);
	maps->users = 1;
	return maps;
}

struct gp_maps *gp_maps_share(struct gp_maps *maps)
{
	maps->users++;
	return maps;
}

void gp_maps_release(struct gp_maps *maps)
{
	if (--maps->users > 0)
		return;
	g_tree_unref(maps->by_start);
	g_free(maps);
}

static const struct gp_map *value_of(GTreeNode *node)
{
	return node ? g_tree_node_value(node) : NULL;
}

const struct gp_map *gp_maps_above(const struct gp_maps *maps, uint64_t address)
{
	return value_of(g_tree_upper_bound(maps->by_start, GSIZE_TO_POINTER(address)));
}

const struct gp_map *gp_maps_below(const struct gp_maps *maps, uint64_t address)
{
	GTreeNode *above = g_tree_upper_bound(maps->by_start, GSIZE_TO_POINTER(address));

	return value_of(above ? g_tree_node_previous(above) : g_tree_node_last(maps->by_start));
}

const struct gp_map *gp_maps_at(const struct gp_maps *maps, uint64_t address)
{
	const struct gp_map *map = gp_maps_below(maps, address);

	return map && address < map->end ? map : NULL;
}

static void insert(struct gp_maps *maps, const struct gp_map *map)
{
	if (map->start < map->end)
		g_tree_insert(maps->by_start, GSIZE_TO_POINTER(map->start),
			      g_memdup2(map, sizeof(*map)));
}

static struct gp_maps *unshare_maps(struct gp_maps *maps)
{
	struct gp_maps *own;

	if (maps->users == 1)
		return maps;
	own = gp_maps_new();
	for (GTreeNode *node = g_tree_node_first(maps->by_start); node;
	     node = g_tree_node_next(node))
		insert(own, value_of(node));
	gp_maps_release(maps);
	return own;
}

struct gp_maps *gp_maps_add(struct gp_maps *maps, const struct gp_map *map)
{
	const struct gp_map *old;

	if (map->start >= map->end)
		return maps;
	maps = unshare_maps(maps);
	while ((old = gp_maps_below(maps, map->end - 1)) && old->end > map->start) {
		struct gp_map before = *old, after = *old;

		before.end = map->start;
		after.start = map->end;
		after.file_offset += map->end - old->start;
		g_tree_remove(maps->by_start, GSIZE_TO_POINTER(old->start));
		insert(maps, &before);
		insert(maps, &after);
	}
	insert(maps, map);
	return maps;
}
