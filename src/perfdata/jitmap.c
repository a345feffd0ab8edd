#include "perfdata/jitmap.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES ((off_t)1 << 30)
#define MAX_LINE_BYTES 16384

struct gp_jitmap {
	char *path;
	off_t position;
	GTree *symbols; /* struct gp_jit_symbol, none overlapping another */
	GStringChunk *names;
};

static int by_range(const void *a, const void *b, void *unused)
{
	const struct gp_jit_symbol *left = a, *right = b;

	return (left->start >= right->end) - (left->end <= right->start);
}

struct gp_jitmap *gp_jitmap_new(const char *path)
{
	struct gp_jitmap *map = g_new0(struct gp_jitmap, 1);

	map->path = g_strdup(path);
	map->symbols = g_tree_new_full(by_range, NULL, g_free, NULL);
	map->names = g_string_chunk_new(4096);
	return map;
}

void gp_jitmap_free(struct gp_jitmap *map)
{
	if (!map)
		return;
	g_free(map->path);
	g_tree_unref(map->symbols);
	g_string_chunk_free(map->names);
	g_free(map);
}

static void add_line(struct gp_jitmap *map, char *line)
{
	struct gp_jit_symbol symbol, *kept;
	char *at;

	symbol.start = g_ascii_strtoull(line, &at, 16);
	symbol.end = symbol.start + g_ascii_strtoull(at, &at, 16);
	if (symbol.end <= symbol.start || !g_ascii_isspace(*at) || !*g_strstrip(at))
		return;
	symbol.name = g_string_chunk_insert(map->names, at);
	while (g_tree_remove(map->symbols, &symbol))
		;
	kept = g_memdup2(&symbol, sizeof(symbol));
	g_tree_insert(map->symbols, kept, kept);
}

/* Anyone can put anything at that name in /tmp: a link to a secret, or a FIFO that never ends. */
static FILE *open_plain(const char *path, off_t position)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct stat status;
	FILE *file = NULL;

	if (fd < 0)
		return NULL;
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > position &&
	    status.st_size <= MAX_FILE_BYTES && lseek(fd, position, SEEK_SET) == position)
		file = fdopen(fd, "r");
	if (!file)
		close(fd);
	return file;
}

void gp_jitmap_update(struct gp_jitmap *map)
{
	FILE *file = open_plain(map->path, map->position);
	char line[MAX_LINE_BYTES];
	bool at_start = true;

	if (!file)
		return;
	while (fgets(line, sizeof(line), file)) {
		bool ended = strchr(line, '\n');

		if (at_start)
			add_line(map, g_str_has_prefix(line, "\xef\xbb\xbf") ? line + 3 : line);
		at_start = ended;
		/* A line that is still being written is read again next time. */
		if (ended)
			map->position = ftello(file);
	}
	fclose(file);
}

const struct gp_jit_symbol *gp_jitmap_find(const struct gp_jitmap *map, uint64_t address)
{
	struct gp_jit_symbol probe = { .start = address, .end = address + 1 };

	return address == UINT64_MAX ? NULL : g_tree_lookup(map->symbols, &probe);
}
