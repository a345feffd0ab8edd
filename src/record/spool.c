#include "record/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

struct gp_spill {
	char *folder;
	size_t limit, in_memory;
	GHashTable *spools;
	int fd;
	off_t end;
	unsigned chunks; /* in use */
};

struct chunk {
	off_t offset;
	size_t size;
};

struct gp_spool {
	struct gp_spill *spill;
	GArray *chunks;	    /* struct chunk: the older items */
	GByteArray *recent; /* each item after a 64-bit size */
};

struct gp_spill *gp_spill_new(const char *folder, size_t memory_bytes)
{
	struct gp_spill *spill = g_new0(struct gp_spill, 1);

	spill->folder = g_strdup(folder);
	spill->limit = memory_bytes;
	spill->spools = g_hash_table_new(NULL, NULL);
	spill->fd = -1;
	return spill;
}

void gp_spill_free(struct gp_spill *spill)
{
	if (!spill)
		return;
	if (spill->fd >= 0)
		close(spill->fd);
	g_hash_table_unref(spill->spools);
	g_free(spill->folder);
	g_free(spill);
}

struct gp_spool *gp_spool_new(struct gp_spill *spill)
{
	struct gp_spool *spool = g_new0(struct gp_spool, 1);

	spool->spill = spill;
	spool->chunks = g_array_new(false, false, sizeof(struct chunk));
	spool->recent = g_byte_array_new();
	g_hash_table_add(spill->spools, spool);
	return spool;
}

static void forget_recent(struct gp_spool *spool)
{
	spool->spill->in_memory -= spool->recent->len;
	g_free(g_byte_array_steal(spool->recent, NULL));
}

static void forget_chunks(struct gp_spool *spool)
{
	struct gp_spill *spill = spool->spill;

	/* Only to save room on the disk, so a file system without holes may refuse. */
	for (unsigned i = 0; i < spool->chunks->len; i++) {
		const struct chunk *chunk = &g_array_index(spool->chunks, struct chunk, i);

		fallocate(spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, chunk->offset,
			  (off_t)chunk->size);
	}
	spill->chunks -= spool->chunks->len;
	if (!spill->chunks)
		spill->end = 0;
	g_array_set_size(spool->chunks, 0);
}

void gp_spool_free(struct gp_spool *spool)
{
	if (!spool)
		return;
	forget_recent(spool);
	forget_chunks(spool);
	g_hash_table_remove(spool->spill->spools, spool);
	g_array_unref(spool->chunks);
	g_byte_array_unref(spool->recent);
	g_free(spool);
}

static struct gp_error *failure(const struct gp_spill *spill, int number)
{
	return gp_error_errno(number, "make room there, or record somewhere else with -o",
			      "cannot hold the samples of open spans in %s", spill->folder);
}

static struct gp_error *open_file(struct gp_spill *spill)
{
	g_autofree char *path = g_build_filename(spill->folder, ".gateprof-held-XXXXXX", NULL);

	spill->fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
	if (spill->fd < 0)
		return failure(spill, errno);
	g_unlink(path);
	return NULL;
}

static struct gp_error *spill_all(struct gp_spill *spill)
{
	struct gp_spool *spool;
	GHashTableIter next;

	if (spill->fd < 0)
		GP_TRY(open_file(spill));
	g_hash_table_iter_init(&next, spill->spools);
	while (g_hash_table_iter_next(&next, (void **)&spool, NULL)) {
		struct chunk chunk = { spill->end, spool->recent->len };

		if (!chunk.size)
			continue;

		ssize_t written = pwrite(spill->fd, spool->recent->data, chunk.size, chunk.offset);

		if (written != (ssize_t)chunk.size)
			return failure(spill, written < 0 ? errno : ENOSPC);
		g_array_append_val(spool->chunks, chunk);
		spill->end += written;
		spill->chunks++;
		forget_recent(spool);
	}
	return NULL;
}

struct gp_error *gp_spool_push(struct gp_spool *spool, const void *item, size_t size)
{
	uint64_t prefix = size;

	if (spool->spill->in_memory + size > spool->spill->limit)
		GP_TRY(spill_all(spool->spill));
	g_byte_array_append(spool->recent, (const void *)&prefix, sizeof(prefix));
	g_byte_array_append(spool->recent, item, size);
	spool->spill->in_memory += sizeof(prefix) + size;
	return NULL;
}

static void hand_over(void *items, size_t size, void (*take)(void *, void *, size_t), void *context)
{
	uint64_t *words = items;

	for (size_t at = 0; at < size / 8; at += 1 + words[at] / 8)
		take(context, &words[at + 1], words[at]);
}

struct gp_error *gp_spool_drain(struct gp_spool *spool,
				void (*take)(void *context, void *item, size_t size), void *context)
{
	struct gp_error *error = NULL;

	/* `take` may push to another spool, which must not spill this one meanwhile. */
	g_hash_table_remove(spool->spill->spools, spool);
	spool->spill->in_memory -= spool->recent->len;
	for (unsigned i = 0; i < spool->chunks->len && !error; i++) {
		const struct chunk *chunk = &g_array_index(spool->chunks, struct chunk, i);
		g_autofree void *items = g_malloc(chunk->size);
		ssize_t got = pread(spool->spill->fd, items, chunk->size, chunk->offset);

		if (got == (ssize_t)chunk->size)
			hand_over(items, chunk->size, take, context);
		else
			error = failure(spool->spill, got < 0 ? errno : EIO);
	}
	hand_over(spool->recent->data, spool->recent->len, take, context);
	g_byte_array_set_size(spool->recent, 0);
	gp_spool_free(spool);
	return error;
}
