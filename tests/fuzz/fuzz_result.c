/* Any bytes as a result: read, shown in every view, merged and compared. */
#include "diff/diff.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("result", MFD_CLOEXEC);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autoptr(gp_result) result = NULL;
	g_autoptr(gp_result) sum = NULL;
	g_autoptr(gp_diff) diff = NULL;

	if (write(fd, data, size) == (ssize_t)size)
		gp_error_free(gp_result_read(path, &result));
	close(fd);
	if (!result)
		return 0;
	gp_error_free(gp_result_merge(&sum, result));
	gp_error_free(gp_result_merge(&sum, result));
	gp_error_free(gp_diff_results(result, sum, NULL, &diff));
	gp_error_free(gp_diff_check(diff, "duration_time=5%"));
	for (enum gp_view view = GP_VIEW_TABLE; view <= GP_VIEW_MARKDOWN; view++) {
		const struct gp_view_options options = { sizeof(options), view };

		g_free(gp_result_format(result, &options));
		g_free(gp_diff_format(diff, &options));
	}
	return 0;
}
