/* Objects, held against the dynamic loader and addr2line; and files that are not what they seem. */
#include "locate/site.h"
#include "symbols/function.h"
#include "symbols/kernel.h"
#include "symbols/objects.h"
#include "symbols/source.h"
#include "symbols/symtab.h"
#include "unit.h"

#include <gateprof/symbols.h>
#include <glib/gstdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct fixture {
	struct gp_objects *objects;
	struct gp_object *self;
	char *path, *folder, *scratch;
};

static int set_up(void **state)
{
	struct fixture *fixture = *state = g_new0(struct fixture, 1);

	fixture->objects = gp_objects_new();
	fixture->path = g_file_read_link("/proc/self/exe", NULL);
	fixture->folder = g_dir_make_tmp(NULL, NULL);
	fixture->scratch = g_build_filename(fixture->folder, "scratch", NULL);
	return gp_objects_open(fixture->objects, 0, fixture->path, &fixture->self) != NULL;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	g_unlink(fixture->scratch);
	g_rmdir(fixture->folder);
	gp_objects_free(fixture->objects);
	g_free(fixture->path);
	g_free(fixture->folder);
	g_free(fixture->scratch);
	g_free(fixture);
	return 0;
}

static char *output_of(char *command)
{
	char *output = NULL;

	assert_true(g_spawn_command_line_sync(command, &output, NULL, NULL, NULL));
	g_free(command);
	return output;
}

static void the_needed_libraries_are_those_that_were_loaded(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GArray) mappings = g_array_new(FALSE, FALSE, sizeof(struct gp_mapping));
	g_autoptr(GPtrArray) needed = g_ptr_array_new();

	gp_objects_needed(fixture->objects, getpid(), fixture->self, needed);
	assert_null(gp_objects_mapped(fixture->objects, getpid(), mappings));
	assert_int_equal(mappings->len, needed->len + 1);
	for (unsigned i = 0; i < mappings->len; i++) {
		struct gp_object *object = g_array_index(mappings, struct gp_mapping, i).object;

		assert_true(object == fixture->self || g_ptr_array_find(needed, object, NULL));
	}
}

static void a_library_answers_to_its_short_names(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GPtrArray) needed = g_ptr_array_new();
	const char *names[] = { "libc.so.6", "libc.so", "libc", "c", "glib-2.0", "libglib" };

	gp_objects_needed(fixture->objects, 0, fixture->self, needed);
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
		unsigned named = 0;

		for (unsigned j = 0; j < needed->len; j++)
			named += gp_object_is_named(needed->pdata[j], names[i]);
		assert_int_equal(named, 1);
	}
}

/* Compares every frame's line, for each instruction of a function of this program. */
static void inlined_frames_agree_with_addr2line(void **state)
{
	struct fixture *fixture = *state;
	struct gp_symbols *symbols = gp_symbols_new();
	GString *command = g_string_new(NULL);
	g_autoptr(GString) ours = g_string_new(NULL);
	g_autoptr(GRegex) noise =
		g_regex_new("^.*:| \\(discriminator.*", G_REGEX_MULTILINE, 0, NULL);
	g_autofree char *output = NULL;
	g_autofree char *theirs = NULL;
	struct gp_listing *listing;
	size_t object, function;

	assert_null(gp_symbols_add_file(symbols, fixture->path, &object));
	assert_true(gp_symbols_function_named(symbols, object, "gp_add_region", &function));
	assert_null(gp_listing_open(symbols, object, function, &listing));
	assert_true(g_str_has_suffix(gp_listing_file(listing), "src/locate/region.c"));
	/* That of binutils misses the inlined frames of Clang's DWARF 5. */
	g_string_printf(command, "llvm-addr2line -i -e '%s'", fixture->path);
	for (size_t i = 0; i < gp_listing_rows(listing); i++) {
		struct gp_listing_row row = { .size = sizeof(row) };
		struct gp_source_frame frames[32];
		size_t count;

		gp_listing_row(listing, i, &row);
		count = gp_source_frames_at(fixture->self, row.address, frames,
					    G_N_ELEMENTS(frames));
		assert_true(count > 0);
		assert_int_equal(row.outer_line, frames[count - 1].line);
		if (!row.line)
			continue;
		g_string_append_printf(command, " %jx", (uintmax_t)row.address);
		for (size_t j = 0; j < count; j++)
			g_string_append_printf(ours, "%u\n", frames[j].line);
	}
	output = output_of(g_string_free(command, FALSE));
	theirs = g_regex_replace_literal(noise, output, -1, 0, "", 0, NULL);
	assert_true(ours->len > 100);
	assert_string_equal(ours->str, theirs);
	gp_listing_free(listing);
	gp_symbols_free(symbols);
}

static struct gp_error *locate(struct gp_object *object, const char *text, GPtrArray *matches)
{
	g_autoptr(gp_point) point = NULL;

	assert_null(gp_point_parse(text, &point));
	return gp_locate(object, point, GP_LOCATE_SPAN | GP_LOCATE_SLIDE | GP_LOCATE_ARGUMENTS,
			 matches);
}

unsigned short typed(signed char small, double skipped, unsigned long large, const char *text);

__attribute__((noinline, used)) unsigned short typed(signed char small, double skipped,
						     unsigned long large, const char *text)
{
	return small + (int)skipped + large + *text;
}

static void a_signature_has_the_types_of_the_registers(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GPtrArray) matches =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_match_free);
	const struct gp_type expected[] = { { 1, true }, { 8 }, { 8, false, true } };
	struct gp_signature signature;

	assert_null(locate(fixture->self, "typed", matches));
	assert_true(gp_locate_signature(fixture->self, matches->pdata[0], &signature));
	assert_int_equal(signature.n_arguments, 3);
	assert_memory_equal(signature.arguments, expected, sizeof(expected));
	assert_int_equal(signature.result.size, 2);
}

static void a_file_may_shrink_after_it_is_opened(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GPtrArray) matches =
		g_ptr_array_new_with_free_func((GDestroyNotify)gp_match_free);
	g_autoptr(gp_error) error = NULL;
	struct gp_object *object;
	size_t count;

	g_free(output_of(
		g_strdup_printf("strip -g -o '%s' '%s'", fixture->scratch, fixture->path)));
	assert_null(gp_objects_open(fixture->objects, 0, fixture->scratch, &object));
	gp_object_functions(object, &count);
	assert_int_equal(truncate(fixture->scratch, 0), 0);
	error = locate(object, "gp_add_region", matches);
	assert_true(error || matches->len == 1);
}

static void only_regular_files_are_opened(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(gp_error) fifo = NULL;
	g_autoptr(gp_error) magic_link = NULL;
	struct gp_object *object;

	assert_int_equal(mkfifo(fixture->scratch, 0600), 0);
	fifo = gp_objects_open(fixture->objects, getpid(), fixture->scratch, &object);
	assert_non_null(strstr(gp_error_message(fifo), "not a regular file"));
	/* In a target's view, such a link could lead out of its root. */
	magic_link = gp_objects_open(fixture->objects, getpid(), "/proc/self/exe", &object);
	assert_non_null(magic_link);
}

static void kallsyms_gives_functions_and_modules(void **state)
{
	struct fixture *fixture = *state;
	struct gp_object *kernel;
	uint64_t start;

	assert_true(g_file_set_contents(fixture->scratch,
					"ffffffff81000000 T _stext\n"
					"ffffffff81000000 T startup_64\n"
					"ffffffff810000f0 t __pfx_vfs_read\n"
					"ffffffff81000100 T vfs_read\n"
					"ffffffff82000000 D jiffies\n"
					"ffffffffc0001000 t ext4_read\t[ext4]\n",
					-1, NULL));
	assert_null(gp_objects_open_kernel(fixture->objects, fixture->scratch, &kernel));
	assert_string_equal(gp_object_function_at(kernel, 0xffffffff81000010, NULL), "startup_64");
	assert_string_equal(gp_object_function_at(kernel, 0xffffffff81000123, &start), "vfs_read");
	assert_int_equal(start, 0xffffffff81000100);
	assert_null(gp_object_function_at(kernel, 0xffffffffa0000000, NULL));
	assert_string_equal(gp_kernel_module_at(kernel, 0xffffffffc0001008), "ext4");
	assert_string_equal(gp_object_variable_at(kernel, 0xffffffff82000004, NULL), "jiffies");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_needed_libraries_are_those_that_were_loaded),
		TEST(a_library_answers_to_its_short_names),
		TEST(inlined_frames_agree_with_addr2line),
		TEST(a_signature_has_the_types_of_the_registers),
		TEST(a_file_may_shrink_after_it_is_opened),
		TEST(only_regular_files_are_opened),
		TEST(kallsyms_gives_functions_and_modules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
