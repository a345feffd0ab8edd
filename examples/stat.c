/*
 * Runs a command as `gateprof stat` would, and prints each gate's numbers.
 *
 *	cc stat.c $(pkg-config --cflags --libs gateprof)
 *	./a.out --in sqlite3_step -e page-faults -- sqlite3 :memory: < orders.sql
 */
#include <gateprof/result.h>
#include <gateprof/run.h>
#include <stdio.h>
#include <stdlib.h>

static void check(struct gp_error *error)
{
	if (!error)
		return;
	fputs(gp_error_text(error), stderr);
	exit(125);
}

static void print_gate(const struct gp_result *result, const struct gp_row *gate)
{
	struct gp_row_info info = { .size = sizeof(info) };
	const char *event;

	gp_row_describe(gate, &info);
	printf("%s: %.0f spans\n", info.name, info.spans);
	for (size_t i = 0; (event = gp_result_event(result, i)); i++) {
		struct gp_value_info value = { .size = sizeof(value) };

		if (gp_row_value(gate, event, &value))
			printf("  %s: total %.0f, median %.0f\n", event, value.total, value.p50);
		else if (value.reason)
			printf("  %s: %s\n", event, value.reason);
	}
}

int main(int argc, char **argv)
{
	struct gp_spec *spec = gp_spec_new(GP_FOR_STAT);
	const struct gp_row *gate;
	struct gp_result *result;
	struct gp_run *run;
	int status;

	if (argc < 2) {
		fprintf(stderr, "usage: %s STAT-OPTION... -- COMMAND...\n", argv[0]);
		return 125;
	}
	check(gp_spec_parse(spec, (const char *const *)argv + 1));
	check(gp_run_start(spec, NULL, &run));
	while (!gp_run_done(run))
		check(gp_run_step(run, -1));
	check(gp_run_stop(run));

	result = gp_run_snapshot(run);
	for (size_t i = 0; (gate = gp_result_gate(result, i)); i++)
		print_gate(result, gate);
	status = gp_run_exit_status(run);
	gp_result_free(result);
	gp_run_close(run);
	gp_spec_free(spec);
	return status;
}
