#include "record/synthesize.h"

#include "base/array.h"
#include "linux/kallsyms.h"
#include "linux/maps.h"
#include "linux/proc.h"
#include "linux/sysfs.h"
#include "symbols/objects.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

struct mmap_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, length, file_offset;
};

static void emit(const struct gp_synthesis *synthesis, const void *head, size_t size,
		 const char *text, pid_t pid, pid_t tid)
{
	g_autoptr(GByteArray) record = g_byte_array_new();
	struct gp_trailer trailer = { pid, tid };

	g_byte_array_append(record, head, size);
	g_byte_array_append(record, (const void *)text, strnlen(text, PATH_MAX));
	g_byte_array_append(record, (const void *)"", 1);
	gp_end_record(record, 0);
	g_byte_array_append(record, (const void *)&trailer, sizeof(trailer));
	gp_end_record(record, 0);
	synthesis->take(synthesis->context, (const void *)record->data);
}

static void emit_kernel_map(const struct gp_synthesis *synthesis, uint64_t start, uint64_t end,
			    uint64_t file_offset, const char *name)
{
	struct mmap_record map = { { PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL },
				   -1,
				   0,
				   start,
				   end - start,
				   file_offset };

	emit(synthesis, &map, sizeof(map), name, -1, 0);
}

/* A line of /proc/modules: "NAME SIZE USERS NEEDED_BY STATE ADDRESS". */
static char *parse_module(const char *line, uint64_t *start, uint64_t *size)
{
	g_auto(GStrv) words = g_strsplit(line, " ", 7);

	if (g_strv_length(words) < 6)
		return NULL;
	*size = g_ascii_strtoull(words[1], NULL, 10);
	*start = g_ascii_strtoull(words[5], NULL, 16);
	return *start ? g_strdup_printf("[%s]", words[0]) : NULL;
}

void gp_synthesize_kernel(const struct gp_synthesis *synthesis)
{
	const char *symbol = NULL;
	uint64_t text = gp_kallsyms_text_start(&symbol), end = UINT64_MAX, start, size;

	if (!text)
		return;

	g_autofree char *listed = gp_sysfs_read("/proc/modules");
	g_auto(GStrv) modules = g_strsplit(listed ? listed : "", "\n", -1);
	g_autofree char *name = g_strconcat("[kernel.kallsyms]", symbol, NULL);

	for (char **line = modules; *line; line++) {
		g_autofree char *module = parse_module(*line, &start, &size);

		if (module && start > text)
			end = MIN(end, start);
	}
	emit_kernel_map(synthesis, text, end, text, name);
	for (char **line = modules; *line; line++) {
		g_autofree char *module = parse_module(*line, &start, &size);

		if (module)
			emit_kernel_map(synthesis, start, start + size, 0, module);
	}
}

static void add_build_id(const struct gp_synthesis *synthesis, struct gp_mmap2_record *map,
			 pid_t tid, const char *path)
{
	struct gp_object *object;
	const uint8_t *id;
	g_autoptr(gp_error) error = gp_objects_open(synthesis->objects, tid, path, &object);
	size_t size = error ? 0 : gp_object_build_id(object, &id);

	if (!size || size > sizeof(map->build_id))
		return;
	map->major = map->minor = map->inode = 0;
	map->header.misc |= PERF_RECORD_MISC_MMAP_BUILD_ID;
	map->build_id_size = size;
	memcpy(map->build_id, id, size);
}

/* As one thread sees them. Returns false if it has none: the first may have ended before the rest.
 */
static bool synthesize_maps(const struct gp_synthesis *synthesis, pid_t pid, pid_t tid)
{
	g_autoptr(GArray) maps = gp_proc_maps(tid);

	if (!maps)
		return false;
	gp_name_copied_code(maps);
	GP_EACH(const struct gp_vma, vma, maps) {
		struct gp_mmap2_record map = {
			.header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
			.pid = pid,
			.tid = pid,
			.start = vma->start,
			.length = vma->end - vma->start,
			.file_offset = vma->file_offset,
			.major = vma->major,
			.minor = vma->minor,
			.inode = vma->inode,
			.protection = vma->protection,
			.flags = vma->shared ? MAP_SHARED : MAP_PRIVATE,
		};
		const char *path = *vma->path ? vma->path : "//anon";
		bool is_code = map.protection & PROT_EXEC;

		if (!is_code && !synthesis->data_maps)
			continue;
		if (!is_code)
			map.header.misc |= PERF_RECORD_MISC_MMAP_DATA;
		else if (map.inode)
			add_build_id(synthesis, &map, tid, path);
		/* The kernel gives an anonymous map its address for an offset, and JIT maps need
		 * it. */
		if (!strcmp(path, "//anon"))
			map.file_offset = map.start;
		emit(synthesis, &map, sizeof(map), path, pid, pid);
	}
	return maps->len;
}

static void synthesize_name(const struct gp_synthesis *synthesis, pid_t pid, pid_t tid)
{
	struct gp_comm_record record = { { PERF_RECORD_COMM }, pid, tid };
	g_autofree char *name = gp_proc_name(tid);

	if (!name)
		return;
	/* /proc adds to a kernel worker's name, past what a record holds. */
	name[strnlen(name, 15)] = '\0';
	emit(synthesis, &record, sizeof(record), name, pid, tid);
}

void gp_synthesize_process(const struct gp_synthesis *synthesis, pid_t pid, pid_t only)
{
	g_autoptr(GArray) tids = only ? GP_ARRAY_OF(pid_t) : gp_proc_threads(pid);

	if (only)
		g_array_append_val(tids, only);
	for (unsigned i = 0; i < tids->len; i++)
		synthesize_name(synthesis, pid, g_array_index(tids, pid_t, i));
	for (unsigned i = 0; i < tids->len; i++)
		if (synthesize_maps(synthesis, pid, g_array_index(tids, pid_t, i)))
			break;
}

void gp_synthesize_machine(const struct gp_synthesis *synthesis)
{
	g_autoptr(GArray) pids = gp_proc_processes();

	for (unsigned i = 0; i < pids->len; i++)
		gp_synthesize_process(synthesis, g_array_index(pids, pid_t, i), 0);
}
