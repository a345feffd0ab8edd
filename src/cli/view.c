#include "view.h"

#include <sys/ioctl.h>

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
