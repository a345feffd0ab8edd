#include "view.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

#define ROWS_ON_A_TERMINAL 40
#define WIDEST 120

void cli_table_options(struct gp_view_options *options, int fd)
{
	const char *no_color = g_getenv("NO_COLOR");
	struct winsize size;

	if (ioctl(fd, TIOCGWINSZ, &size) < 0)
		return;
	options->columns = MIN(size.ws_col, WIDEST);
	options->rows = ROWS_ON_A_TERMINAL;
	options->color = !(no_color && *no_color) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

struct gp_error *cli_deliver(const char *pattern, const char *text)
{
	struct gp_output *output = NULL;
	struct gp_error *error = gp_output_open(pattern ? pattern : "-", 0, &output);

	if (error)
		return error;
	gp_output_write(output, text, strlen(text));
	error = gp_output_commit(output);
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
