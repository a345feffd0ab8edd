/* The feature sections of a recording: the machine, tracepoints' formats, and build ids. */
#include "record/journal.h"

#include "perfdata/kept.h"
#include "pmu/sampling.h"
#include "pmu/tracefs.h"

#include <elf.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#define BUILD_ID_BYTES 20
#define BUILD_ID_HAS_SIZE (1 << 15) /* in the record's misc */

static void put_text(GByteArray *out, const char *text)
{
	g_byte_array_append(out, (const void *)text, strlen(text) + 1);
}

static void string_section(struct gp_journal *journal, enum gp_perf_feature feature,
			   const char *text)
{
	g_autoptr(GByteArray) section = g_byte_array_new();

	gp_put_string(section, text);
	gp_journal_feature(journal, feature, section);
}

static void describe_command_line(struct gp_journal *journal, const char *const *words)
{
	g_autoptr(GByteArray) section = g_byte_array_new();

	gp_put32(section, g_strv_length((char **)words));
	for (; *words; words++)
		gp_put_string(section, *words);
	gp_journal_feature(journal, GP_FEATURE_CMDLINE, section);
}

static void describe_cpus(struct gp_journal *journal)
{
	g_autoptr(GByteArray) section = g_byte_array_new();

	gp_put32(section, sysconf(_SC_NPROCESSORS_CONF));
	gp_put32(section, sysconf(_SC_NPROCESSORS_ONLN));
	gp_journal_feature(journal, GP_FEATURE_NRCPUS, section);
}

static void describe_pmus(struct gp_journal *journal)
{
	g_autoptr(GByteArray) section = g_byte_array_new();
	g_autoptr(GHashTable) names = gp_pmu_names();
	GHashTableIter next;
	void *type, *name;

	gp_put32(section, g_hash_table_size(names));
	g_hash_table_iter_init(&next, names);
	while (g_hash_table_iter_next(&next, &type, &name)) {
		gp_put32(section, GPOINTER_TO_UINT(type));
		gp_put_string(section, name);
	}
	gp_journal_feature(journal, GP_FEATURE_PMU_MAPPINGS, section);
}

/* Ties the samples' clock to the time of day. */
static void describe_clock(struct gp_journal *journal)
{
	g_autoptr(GByteArray) section = g_byte_array_new();

	gp_put32(section, 1);
	gp_put32(section, CLOCK_MONOTONIC);
	gp_put64(section, g_get_real_time() * 1000);
	gp_put64(section, g_get_monotonic_time() * 1000);
	gp_journal_feature(journal, GP_FEATURE_CLOCK_DATA, section);
}

static void describe_kernel(struct gp_journal *journal)
{
	g_autofree char *notes = NULL;
	size_t size;

	if (!g_file_get_contents("/sys/kernel/notes", &notes, &size, NULL))
		return;
	for (struct gp_cursor cursor = gp_cursor(notes, size, false);;) {
		const Elf64_Nhdr *note = gp_cursor_take(&cursor, sizeof(*note));
		const char *name =
			note ? gp_cursor_take(&cursor, (note->n_namesz + 3) & ~3u) : NULL;
		const uint8_t *id =
			name ? gp_cursor_take(&cursor, (note->n_descsz + 3) & ~3u) : NULL;

		if (!id)
			return;
		if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
		    !memcmp(name, "GNU", 4))
			gp_journal_build_id(journal, PERF_RECORD_MISC_KERNEL, "[kernel.kallsyms]",
					    id, note->n_descsz);
	}
}

void gp_journal_describe_machine(struct gp_journal *journal, const char *const *command_line)
{
	struct utsname system;

	uname(&system);
	string_section(journal, GP_FEATURE_HOSTNAME, system.nodename);
	string_section(journal, GP_FEATURE_OSRELEASE, system.release);
	string_section(journal, GP_FEATURE_VERSION, "gateprof " GP_VERSION);
	string_section(journal, GP_FEATURE_ARCH, system.machine);
	if (command_line)
		describe_command_line(journal, command_line);
	describe_cpus(journal);
	describe_pmus(journal);
	describe_clock(journal);
	describe_kernel(journal);
	gp_journal_list_build_ids(journal);
}

static struct gp_error *put_header_file(GByteArray *out, const char *name)
{
	g_autofree char *path = g_strconcat("events/", name, NULL);
	g_autofree char *text = NULL;
	size_t size;

	GP_TRY(gp_tracefs_read(path, &text, &size));
	put_text(out, name);
	gp_put64(out, size);
	g_byte_array_append(out, (const void *)text, size);
	return NULL;
}

/* trace-cmd's format, version 0.6, with a system for each tracepoint. */
static struct gp_error *describe_tracepoints(struct gp_journal *journal)
{
	const uint8_t layout[] = { G_BYTE_ORDER == G_BIG_ENDIAN, sizeof(long) };
	g_autoptr(GByteArray) out = g_byte_array_new();

	put_text(out, "\027\010\104tracing0.6");
	g_byte_array_append(out, layout, sizeof(layout));
	gp_put32(out, getpagesize());
	GP_TRY(put_header_file(out, "header_page"));
	GP_TRY(put_header_file(out, "header_event"));
	gp_put32(out, 0); /* ftrace's own events */
	gp_put32(out, journal->tracepoints->len);
	for (unsigned i = 0; i < journal->tracepoints->len; i++) {
		const struct gp_tracepoint *tracepoint = journal->tracepoints->pdata[i];

		put_text(out, tracepoint->system);
		gp_put32(out, 1);
		gp_put64(out, strlen(tracepoint->format));
		g_byte_array_append(out, (const void *)tracepoint->format,
				    strlen(tracepoint->format));
	}
	gp_put32(out, 0); /* kernel symbols */
	gp_put32(out, 0); /* printk formats */
	gp_put64(out, 0); /* saved command lines */
	gp_journal_feature(journal, GP_FEATURE_TRACING_DATA, out);
	return NULL;
}

struct gp_error *gp_journal_describe_tracepoint(struct gp_journal *journal, const char *name)
{
	g_auto(GStrv) parts = g_strsplit(name, ":", 2);
	g_autoptr(gp_tracepoint) tracepoint = NULL;

	GP_TRY(gp_tracepoint_open(parts[0], parts[1], &tracepoint));
	for (unsigned i = 0; i < journal->tracepoints->len; i++)
		if (((struct gp_tracepoint *)journal->tracepoints->pdata[i])->id == tracepoint->id)
			return NULL;
	g_ptr_array_add(journal->tracepoints, g_steal_pointer(&tracepoint));
	return describe_tracepoints(journal);
}

void gp_journal_build_id(struct gp_journal *journal, uint16_t mode, const char *path,
			 const uint8_t *id, size_t size)
{
	struct {
		struct perf_event_header header;
		int32_t machine; /* -1: the host */
		uint8_t id[BUILD_ID_BYTES], size, reserved[3];
	} head = { { 0, mode | BUILD_ID_HAS_SIZE }, -1, .size = MIN(size, BUILD_ID_BYTES) };
	GByteArray *record = g_byte_array_new();

	memcpy(head.id, id, head.size);
	g_byte_array_append(record, (const void *)&head, sizeof(head));
	put_text(record, path);
	gp_end_record(record, 0);
	g_hash_table_add(journal->build_ids, g_byte_array_free_to_bytes(record));
}

void gp_journal_list_build_ids(struct gp_journal *journal)
{
	g_autoptr(GByteArray) section = g_byte_array_new();
	GHashTableIter next;
	void *record;

	g_hash_table_iter_init(&next, journal->build_ids);
	while (g_hash_table_iter_next(&next, &record, NULL))
		g_byte_array_append(section, g_bytes_get_data(record, NULL),
				    g_bytes_get_size(record));
	if (section->len)
		gp_journal_feature(journal, GP_FEATURE_BUILD_ID, section);
}

void gp_journal_keep_names(struct gp_journal *journal)
{
	struct gp_images *images = gp_tasks_images(journal->tasks);
	g_autoptr(GByteArray) files = g_byte_array_new();
	g_autoptr(GByteArray) symbols = g_byte_array_new();
	g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);

	if (!journal->writer)
		return;
	gp_keep_files(images, files, failures);
	for (unsigned i = 0; i < failures->len; i++)
		gp_journal_note(journal, "%s", (const char *)failures->pdata[i]);
	/* A pipe's reader would get these sections too late. It finds a copy by its build id. */
	if (!gp_writer_is_file(journal->writer))
		return;
	gp_keep_jit_symbols(images, symbols);
	if (files->len)
		gp_writer_set_feature(journal->writer, GP_FEATURE_KEPT_FILES, files);
	if (symbols->len)
		gp_writer_set_feature(journal->writer, GP_FEATURE_KEPT_JIT_SYMBOLS, symbols);
}
