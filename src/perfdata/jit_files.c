#include "perfdata/jit_files.h"

#include "base/cursor.h"
#include "linux/proc.h"
#include "symbols/objects.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_BYTES ((off_t)1 << 30)
#define MAX_LINE_BYTES 16384

#define DUMP_MAGIC 0x4A695444
#define DUMP_HAS_CPU_TICKS 1 /* a flag: its times are not on a clock that samples have */

enum {
	DUMP_CODE_LOAD,
	DUMP_CODE_MOVE
};

struct dump_header {
	uint32_t magic, version, size, machine, padding, pid;
	uint64_t time_ns, flags;
};

struct dump_record {
	uint32_t kind, size;
	uint64_t time_ns;
};

struct gp_jit_files {
	pid_t pid; /* 0 if it had gone */
	uid_t owner;
	int tmp;
	char map_name[32];
	FILE *map, *dump;
	off_t position; /* in whichever is read */
	bool has_times;
	GHashTable *names; /* of a dump's code, by its index, for when it moves */
};

struct gp_jit_files *gp_jit_files_new(pid_t pid)
{
	struct gp_jit_files *files = g_new0(struct gp_jit_files, 1);
	struct gp_task_status status;

	files->tmp = pid > 0 && gp_proc_status(pid, &status) ? gp_find_as(pid, "/tmp") : -1;
	if (files->tmp >= 0) {
		files->pid = pid;
		files->owner = status.effective_uid;
		pid = status.own_tid;
	} else {
		files->tmp = gp_find_as(0, "/tmp");
	}
	g_snprintf(files->map_name, sizeof(files->map_name), "perf-%u.map", (unsigned)pid);
	files->names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return files;
}

void gp_jit_files_free(struct gp_jit_files *files)
{
	if (files->tmp >= 0)
		close(files->tmp);
	g_clear_pointer(&files->map, fclose);
	g_clear_pointer(&files->dump, fclose);
	g_hash_table_unref(files->names);
	g_free(files);
}

/* Anyone can put a file in /tmp, so one counts only if the process or root could have made it. */
static FILE *adopt(const struct gp_jit_files *files, int fd)
{
	struct stat status;

	if (fd < 0)
		return NULL;
	if (fstat(fd, &status) == 0 &&
	    (!files->pid || status.st_uid == 0 || status.st_uid == files->owner))
		return fdopen(fd, "r");
	close(fd);
	return NULL;
}

static void add_line(struct gp_jit *jit, char *line)
{
	struct gp_jit_symbol symbol = { 0 };
	char *at;

	symbol.start = g_ascii_strtoull(line, &at, 16);
	symbol.end = symbol.start + g_ascii_strtoull(at, &at, 16);
	if (!g_ascii_isspace(*at))
		return;
	symbol.name = g_strstrip(at);
	gp_jit_add(jit, &symbol);
}

static void read_map(struct gp_jit_files *files, struct gp_jit *jit)
{
	char line[MAX_LINE_BYTES];
	bool at_start = true;

	if (!files->map)
		files->map =
			adopt(files, gp_reopen_regular(openat(files->tmp, files->map_name,
							      O_PATH | O_NOFOLLOW | O_CLOEXEC)));
	if (!files->map || fseeko(files->map, files->position, SEEK_SET) != 0)
		return;
	while (ftello(files->map) < MAX_FILE_BYTES && fgets(line, sizeof(line), files->map)) {
		bool ended = strchr(line, '\n');

		if (at_start)
			add_line(jit, g_str_has_prefix(line, "\xef\xbb\xbf") ? line + 3 : line);
		at_start = ended;
		/* A line that is still being written is read again next time. */
		if (ended)
			files->position = ftello(files->map);
	}
}

bool gp_is_jitdump(const char *path)
{
	return !fnmatch("*/jit-*.dump", path, 0);
}

void gp_jit_files_use_dump(struct gp_jit_files *files, const char *path)
{
	FILE *dump = adopt(files, gp_open_as(files->pid, path));

	if (!dump)
		return;
	g_clear_pointer(&files->dump, fclose);
	files->dump = dump;
	files->position = 0;
}

static void take_dump_record(struct gp_jit_files *files, const struct dump_record *record,
			     struct gp_cursor in, struct gp_jit *jit)
{
	struct gp_jit_symbol symbol = { .since_ns = files->has_times ? record->time_ns : 0 };
	void *index;

	/* Passes over the process, the thread, and where the code was. */
	gp_cursor_take(&in, record->kind == DUMP_CODE_LOAD ? 16 : 24);
	symbol.start = gp_cursor_u64(&in);
	symbol.end = symbol.start + gp_cursor_u64(&in);
	index = GSIZE_TO_POINTER(gp_cursor_u64(&in));
	if (record->kind == DUMP_CODE_LOAD)
		g_hash_table_insert(files->names, index, g_strdup(gp_cursor_string(&in)));
	symbol.name = g_hash_table_lookup(files->names, index);
	if (symbol.name && !in.overrun)
		gp_jit_add(jit, &symbol);
}

static bool read_at(FILE *file, off_t position, void *into, size_t size)
{
	return fseeko(file, position, SEEK_SET) == 0 && fread(into, size, 1, file) == 1;
}

static void read_dump(struct gp_jit_files *files, struct gp_jit *jit)
{
	uint8_t body[MAX_LINE_BYTES];
	struct dump_header header;
	struct dump_record record;

	if (!files->position) {
		if (!read_at(files->dump, 0, &header, sizeof(header)) || header.magic != DUMP_MAGIC)
			return;
		files->has_times = !(header.flags & DUMP_HAS_CPU_TICKS);
		files->position = MAX(header.size, sizeof(header));
	}
	while (files->position < MAX_FILE_BYTES &&
	       read_at(files->dump, files->position, &record, sizeof(record)) &&
	       record.size >= sizeof(record)) {
		size_t size = MIN(record.size - sizeof(record), sizeof(body));

		if (record.kind == DUMP_CODE_LOAD || record.kind == DUMP_CODE_MOVE) {
			if (fread(body, size, 1, files->dump) != 1)
				return;
			take_dump_record(files, &record, gp_cursor(body, size, false), jit);
		}
		files->position += record.size;
	}
}

void gp_jit_files_read(struct gp_jit_files *files, struct gp_jit *jit)
{
	if (files->dump)
		read_dump(files, jit);
	else
		read_map(files, jit);
}
