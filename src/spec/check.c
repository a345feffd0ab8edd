/* Options that are each well formed, and contradict one another. */
#include "spec/condition.h"
#include "spec/options.h"
#include "spec/words.h"

static struct gp_error *refuse(const char *message, const char *remedy)
{
	return gp_error_new(GP_ERROR_USAGE, remedy, "%s", message);
}

static struct gp_error *check_gate(const struct gp_gate_spec *gate)
{
	const char *remedy = "write --in POINT, or --on POINT --off POINT";

	if (gate->in->len && !gate->on->len && !gate->off->len)
		return NULL;
	if (gate->in->len)
		return refuse("a gate has either --in, or --on and --off", remedy);
	if (!gate->on->len && !gate->off->len)
		return refuse("a gate has no point", remedy);
	if (gate->on->len && gate->off->len)
		return NULL;
	return gp_error_new(
		GP_ERROR_USAGE, remedy, "--%s %s has no --%s", gate->on->len ? "on" : "off",
		gate->on->len ? gate->label : ((struct gp_point *)gate->off->pdata[0])->text,
		gate->on->len ? "off" : "on");
}

static struct gp_error *check_keys(const struct gp_gate_spec *gate)
{
	if (!gate->key->len && (gate->off_key->len || gate->work->len))
		return refuse(gate->work->len ? "--work needs --key" : "--off-key needs --key",
			      "add --key VALUE, which is read at --on");
	if (!gate->key->len)
		return NULL;
	if (gate->in->len)
		return refuse("--key pairs an --on with an --off, and --in has neither",
			      "write --on POINT --off POINT --key VALUE, or split with --by VALUE");
	if (gate->scope != GP_SCOPE_THREAD)
		return refuse("--scope and --key both say whose events count",
			      "with --key, name the code that counts with --work POINT");
	if (!gate->work->len && (gate->not_in->len || gate->contexts != GP_ALL_CONTEXTS))
		return refuse("with --key, --not-in and --context apply inside --work",
			      "add --work POINT");
	return NULL;
}

static struct gp_error *check_target(const struct gp_spec *spec)
{
	bool tasks = spec->pids->len || spec->tids->len;
	bool machine = spec->all_cpus || spec->cpus->len || spec->cgroup;

	if (!spec->command && !tasks && !machine && !spec->dry_run)
		return refuse("there is nothing to measure",
			      "give a command after '--', or -p PID, or -a");
	if (tasks && machine)
		return refuse("-p and -t name tasks, and -a, -C and -G name CPUs",
			      "choose one of the two kinds");
	if (spec->wait_all && spec->no_inherit)
		return refuse("--wait-all waits for descendants, and --no-inherit leaves them out",
			      "choose one");
	if (spec->wait_all && (machine || spec->tids->len || (tasks && spec->command)))
		return refuse("--wait-all waits for the descendants of a command, or of -p with no "
			      "command",
			      NULL);
	if (spec->repeat != 1 && !spec->command)
		return refuse("-r needs a command to repeat", NULL);
	if (spec->delay_ms < 0 && !spec->control)
		return refuse("-D -1 waits for 'enable', and nothing can send it",
			      "add --control fifo:PATH");
	return NULL;
}

static struct gp_error *check_results(const struct gp_spec *spec)
{
	if (spec->json && spec->separator)
		return refuse("--json and -x ask for different formats", "choose one");
	if (spec->repeat != 1 && spec->interval_ms)
		return refuse("-r and -I cannot be combined", "choose one");
	if (spec->repeat != 1 && spec->spans_path)
		return refuse("with -r, each run would replace the file of --spans", "choose one");
	/* With no gate to have a value of that name, the word was meant for a key. */
	for (unsigned i = 0; !spec->gates->len && i < spec->by_values->len; i++) {
		const char *word = ((const struct gp_value_spec *)spec->by_values->pdata[i])->text;

		if (spec->purpose != GP_FOR_TUI && gp_argument_number(word) < 0 &&
		    !g_str_equal(word, "ret"))
			return gp_parse_keyword(word, gp_split_names, "key", &(unsigned){ 0 });
	}
	if (spec->by_values->len > GP_MAX_BY_VALUES)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "--by takes at most %d values",
				    GP_MAX_BY_VALUES);
	return NULL;
}

struct gp_error *gp_spec_check_gates(const struct gp_spec *spec)
{
	for (unsigned i = 0; i < spec->gates->len; i++) {
		GP_TRY(check_gate(spec->gates->pdata[i]));
		GP_TRY(check_keys(spec->gates->pdata[i]));
	}
	return NULL;
}

struct gp_error *gp_spec_check(const struct gp_spec *spec)
{
	GP_TRY(gp_spec_check_gates(spec));
	GP_TRY(check_target(spec));
	return check_results(spec);
}
