/* gateprof tree: stat, with every call under each gate. */
#include "measure.h"

static bool has_task_clock(const struct gp_spec *spec)
{
	for (size_t i = 0;; i++) {
		g_autofree char *event = gp_spec_event(spec, i);

		if (!event || strstr(event, "task-clock"))
			return event;
	}
}

static int run_tree(int argc, char **argv)
{
	struct gp_spec *spec = NULL;
	struct gp_error *error = cli_spec(&cli_tree, argv, &spec);
	int status;

	/* Any other event has every call timed, which is slow. This one is needed to judge the
	 * times by. */
	if (!error && !has_task_clock(spec))
		error = gp_spec_set(spec, "event", "task-clock");
	status = error ? cli_fail(error) : cli_stat_run(spec);
	gp_spec_free(spec);
	return status;
}

const struct cli_command cli_tree = {
	.name = "tree",
	.arguments = "[OPTION...] [--] [COMMAND [ARGUMENT...]]",
	.summary = "Count and time every call under a gate, as a tree",
	.examples = "  gateprof tree --in process_batch -- ./shop\n"
		    "  gateprof tree --in handle --slower-than 5ms -p 4242 -- sleep 10\n"
		    "  gateprof tree --depth 3 --min 2% -e page-faults -- ./app\n"
		    "  gateprof tree --json -o tree.json --in parse -- ./app\n",
	.purpose = GP_FOR_TREE,
	.run = run_tree,
};
