/* `gateprof list points OBJECT [GLOB]` */
#include "../command.h"

#include <gateprof/symbols.h>
#include <inttypes.h>
#include <stdio.h>

static void print_point(void *count, const struct gp_point_info *point)
{
	g_autofree char *name = gp_printable(point->point);

	printf("%-40s  %-8s  0x%" PRIx64, name, point->kind, point->address);
	if (point->copies > 1)
		printf("  %zu copies", point->copies);
	putchar('\n');
	++*(size_t *)count;
}

static struct gp_error *list(struct gp_symbols *symbols, const char *name, const char *glob)
{
	bool is_kernel = g_str_equal(name, "kernel");
	struct gp_error *error;
	size_t object, count = 0;

	error = is_kernel ? gp_symbols_add_kernel(symbols, &object)
			  : gp_symbols_add_file(symbols, name, &object);
	if (error)
		return error;
	gp_symbols_list_points(symbols, object, glob, print_point, &count);
	if (count)
		return NULL;
	/* This finds nothing either, and says why. */
	error = is_kernel ? NULL : gp_symbols_check_point(symbols, glob ? glob : "*", false, NULL);
	return error ? error
		     : gp_error_new(GP_ERROR_NOT_FOUND, NULL, "no point of %s matches '%s'", name,
				    glob ? glob : "*");
}

static int run(int argc, char **argv)
{
	struct gp_error *error = cli_parse(&cli_list_points, &argc, &argv);
	struct gp_symbols *symbols;

	if (error)
		return cli_fail(error);
	if (argc < 2 || argc > 3)
		return cli_fail(gp_error_new(
			GP_ERROR_USAGE,
			"write 'gateprof list points OBJECT [GLOB]', with the glob in quotes",
			argc < 2 ? "list the points of what?" : "too many arguments"));
	symbols = gp_symbols_new();
	error = list(symbols, argv[1], argv[2]);
	gp_symbols_free(symbols);
	return error ? cli_fail(error) : 0;
}

const struct cli_command cli_list_points = {
	.name = "list points",
	.arguments = "OBJECT [GLOB]",
	.summary =
		"List the functions, USDT probes and markers of a program, a library or the kernel",
	.examples = "  gateprof list points ./server\n"
		    "  gateprof list points libsqlite3 'sqlite3_s*'\n"
		    "  gateprof list points python3 'usdt:*'\n"
		    "  gateprof list points kernel 'vfs_*'\n",
	.run = run,
};
