/*
 * changes ENGINE PID KEPT CHANGED update|replace
 *
 * Attaches with a gate on KEPT, as the TUI does, then adds and removes a gate on CHANGED ten times.
 * Prints the milliseconds that each change took.
 */
#include <gateprof/run.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void require(struct gp_error *error)
{
	if (!error)
		return;
	fprintf(stderr, "%s\n", gp_error_message(error));
	exit(1);
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(int argc, char **argv)
{
	struct gp_spec *spec = gp_spec_new(GP_FOR_TUI);
	struct gp_run *run = NULL;

	if (argc != 6)
		return 2;
	require(gp_spec_parse(spec, (const char *[]){ "--engine", argv[1], "-p", argv[2], "--in",
						      argv[3], NULL }));
	require(gp_run_start(spec, NULL, &run));
	for (int change = 0; change < 20; change++) {
		double start_ms = now_ms();

		while (now_ms() < start_ms + 50)
			require(gp_run_step(run, 10));
		if (change % 2)
			gp_spec_remove_gate(spec, 1);
		else
			require(gp_spec_set(spec, "in", argv[4]));
		start_ms = now_ms();
		require(strcmp(argv[5], "update") == 0 ? gp_run_update(run, spec)
						       : gp_run_replace(run, spec));
		printf("%f\n", now_ms() - start_ms);
	}
	require(gp_run_stop(run));
	gp_run_close(run);
	gp_spec_free(spec);
	return 0;
}
