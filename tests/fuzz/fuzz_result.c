/* Any bytes as a result: read, shown in every view, merged, compared and explained. */
#include "diff/diff.h"

#include <gateprof/why.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int fd = memfd_create("result", MFD_CLOEXEC);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autoptr(gp_result) result = NULL;
	g_autoptr(gp_result) sum = NULL;
	g_autoptr(gp_diff) diff = NULL;
	struct gp_why_options asked = { sizeof(asked), .slower_than_ns = 1 };
	struct gp_why *why = NULL;

	if (write(fd, data, size) == (ssize_t)size)
		gp_error_free(gp_result_read(path, &result));
	close(fd);
	if (!result)
		return 0;
	gp_error_free(gp_result_merge(&sum, result));
	gp_error_free(gp_result_merge(&sum, result));
	gp_error_free(gp_diff_results(result, sum, NULL, &diff));
	gp_error_free(gp_diff_check(diff, "duration_time=5%"));
	asked.result = result;
	gp_error_free(gp_why_new(&asked, &why));
	for (enum gp_view view = GP_VIEW_TABLE; view <= GP_VIEW_MARKDOWN; view++) {
		const struct gp_view_options options = { sizeof(options), view };

		g_free(gp_result_format(result, &options));
		g_free(gp_diff_format(diff, &options));
		if (why)
			g_free(gp_why_render(why, &options));
	}
	gp_why_free(why);
	return 0;
}
