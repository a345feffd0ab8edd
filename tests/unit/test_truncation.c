/* A recording cut at any byte gives a clear error, or its whole samples and a warning. */
#include "unit.h"

#include "perfdata/live.h"

#include <sys/mman.h>
#include <unistd.h>

#define SAMPLES 8

static void check_cut(const char *path, bool whole, uint64_t *most_samples)
{
	g_autoptr(gp_recording) recording = NULL;
	g_autoptr(gp_error) error = gp_recording_open(path, &recording);
	const struct gp_recording_info *info;

	if (error) {
		assert_int_equal(*most_samples, 0);
		assert_int_equal(gp_error_code(error), GP_ERROR_FORMAT);
		assert_true(strstr(gp_error_message(error), "cut short") ||
			    strstr(gp_error_message(error), "empty"));
		return;
	}
	assert_null(gp_recording_read(recording, NULL));
	info = gp_recording_info(recording);
	assert_int_equal(info->cut_short, !whole);
	assert_int_equal(info->bad_records, 0);
	if (!whole)
		assert_non_null(strstr(gp_recording_warning(recording, 0), "cut short"));
	assert_in_range(info->samples, *most_samples, *most_samples + 1);
	if (info->samples > 0) {
		assert_string_equal(gp_recording_event(recording, 1)->name, "offcpu-time");
		assert_string_equal(gp_recording_gate(recording, 0)->name, "parse");
	}
	*most_samples = info->samples;
}

static void every_truncation_is_told(void **state)
{
	int fd = memfd_create("recording", MFD_CLOEXEC);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *bytes = NULL;
	uint64_t samples = 0;
	size_t size;

	assert_true(g_file_get_contents("tests/formats/recording-1.data", &bytes, &size, NULL));
	for (size_t length = 0; length <= size; length++) {
		assert_int_equal(pwrite(fd, bytes, length, 0), length);
		check_cut(path, length == size, &samples);
	}
	assert_int_equal(samples, SAMPLES);
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(every_truncation_is_told) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
