#include "output.h"

#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define ROWS_ON_A_TERMINAL 40
#define WIDEST 120

static int write_failure;

void cli_table_options(struct gp_view_options *options, int fd)
{
	const char *no_color = g_getenv("NO_COLOR");
	struct winsize size;

	if (ioctl(fd, TIOCGWINSZ, &size) < 0)
		return;
	options->columns = MIN(size.ws_col, WIDEST);
	options->screen_lines = size.ws_row;
	options->rows = ROWS_ON_A_TERMINAL;
	options->color = !(no_color && *no_color) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

struct gp_error *cli_deliver_result(const char *pattern, const struct gp_result *result,
				    const struct gp_view_options *view)
{
	struct gp_output *output = NULL;
	struct gp_error *error = gp_output_open(pattern ? pattern : "-", 0, &output);

	if (!error)
		error = gp_result_write(result, view, output);
	gp_output_free(output);
	return error;
}

bool cli_same_file(const char *path, const char *other)
{
	struct stat first, second;

	return path && other && stat(path, &first) == 0 && stat(other, &second) == 0 &&
	       S_ISREG(first.st_mode) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

struct gp_error *cli_spare_input(const char *input, const char *output)
{
	if (!cli_same_file(input, output))
		return NULL;
	return gp_error_new(GP_ERROR_USAGE, "-o names the file to write; choose another",
			    "%s is an input, and would be lost", output);
}

bool cli_write(GString *text)
{
	if (!write_failure && fwrite(text->str, 1, text->len, stdout) != text->len)
		write_failure = errno;
	g_string_truncate(text, 0);
	return !write_failure;
}

struct gp_error *cli_finish_output(void)
{
	if (!write_failure && fflush(stdout) != 0)
		write_failure = errno;
	if (!write_failure || write_failure == EPIPE)
		return NULL;
	return gp_error_new(GP_ERROR_SYSTEM, NULL, "cannot write the output: %s",
			    g_strerror(write_failure));
}
