#include "locate/source_text.h"

#include "base/table.h"
#include "symbols/debug.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LARGEST_SOURCE (16 << 20)

static void init_sources(struct gp_object *object G_GNUC_UNUSED, void *state)
{
	*(GHashTable **)state = g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
						      (GDestroyNotify)g_ptr_array_unref);
}

const GPtrArray *gp_source_lines(struct gp_object *object, const char *file)
{
	static const struct gp_state_type type = { sizeof(GHashTable *), init_sources,
						   gp_table_clear };
	GHashTable *sources = *(GHashTable **)gp_object_state(object, &type);
	GPtrArray *lines = g_hash_table_lookup(sources, file);
	struct stat status;
	int fd;

	if (lines)
		return lines;
	lines = g_ptr_array_new_with_free_func(g_free);
	g_hash_table_insert(sources, (void *)file, lines);
	fd = gp_debug_open_file(object, file);
	if (fd < 0)
		return lines;
	if (!fstat(fd, &status) && status.st_size < LARGEST_SOURCE) {
		g_autofree char *text = g_malloc0(status.st_size + 1);
		char *rest = read(fd, text, status.st_size) > 0 ? text : NULL;

		while (rest)
			g_ptr_array_add(lines, g_strdup(strsep(&rest, "\n")));
	}
	close(fd);
	return lines;
}
