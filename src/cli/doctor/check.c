/*
 * Each check is a `stat` of one of workloads.c's functions, and a judgement of its result.
 *
 * A real counter adds a little to a span that an interrupt falls in. So a count holds where its
 * least and its median span are exact, and the greatest is only reported.
 */
#include "check.h"

#include "../../format/number.h"

#include <gateprof/machine.h>
#include <gateprof/run.h>
#include <math.h>
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

/* More than any core has counters. */
#define SHARED_EVENTS 14

struct check {
	const char *title;
	const char *function, *workload;
	const char *option, *events; /* NULL for the default events */
	const char *needs;	     /* an event or a set of -M, without which it is skipped */
	/* Says what it found, and returns whether that is right. */
	bool (*judge)(const struct check *check, const struct gp_row *gate, GString *found);
	const char *event;
	double each;  /* of `event`, in a span */
	double spans; /* 0: any number */
};

static struct gp_value_info value_of(const struct gp_row *gate, const char *event)
{
	struct gp_value_info value = { .size = sizeof(value) };

	gp_row_value(gate, event, &value);
	return value;
}

static double spans_of(const struct gp_row *gate)
{
	struct gp_row_info info = { .size = sizeof(info) };

	gp_row_describe(gate, &info);
	return info.spans;
}

static void say(GString *found, const char *words, double number, const char *unit)
{
	g_autofree char *text = gp_format_quantity(number, unit);

	g_string_append_printf(found, "%s%s", words, text);
}

static struct gp_value_info describe_spans(const struct check *check, const struct gp_row *gate,
					   GString *found)
{
	struct gp_value_info value = value_of(gate, check->event);

	say(found, "expected ", check->each, value.unit);
	say(found, " a span: min ", value.min, value.unit);
	say(found, ", p50 ", value.p50, value.unit);
	say(found, ", max ", value.max, value.unit);
	if (value.standing != GP_MEASURED)
		g_string_append_printf(found, " (%s)", value.reason ? value.reason : "absent");
	return value;
}

static bool is_exact(const struct check *check, const struct gp_row *gate, GString *found)
{
	struct gp_value_info value = describe_spans(check, gate, found);

	return value.standing == GP_MEASURED && value.min == check->each &&
	       value.p50 == check->each;
}

/* A sleep that is over before the thread has left its CPU makes no switch. */
static bool is_typical(const struct check *check, const struct gp_row *gate, GString *found)
{
	return describe_spans(check, gate, found).p50 == check->each;
}

/* A busy machine lengthens any number of the spans, and shortens none. */
static bool is_near(const struct check *check, const struct gp_row *gate, GString *found)
{
	struct gp_value_info value = describe_spans(check, gate, found);

	return value.p50 > 0.9 * check->each && value.min < 1.1 * check->each;
}

static double figure_of(const struct gp_row *gate, const char *name)
{
	struct gp_derived_info figure = { .size = sizeof(figure) };

	for (size_t i = 0; gp_row_derived(gate, i, &figure); i++)
		if (g_str_equal(figure.name, name))
			return figure.value;
	return NAN;
}

static bool fits_the_counters(const struct check *check, const struct gp_row *gate, GString *found)
{
	double coverage =
		MIN(value_of(gate, "cycles").coverage, value_of(gate, "instructions").coverage);

	say(found, "coverage ", 100 * coverage, "%");
	say(found, ", IPC ", figure_of(gate, "IPC"), "");
	return coverage == 1 && figure_of(gate, "IPC") > 0;
}

static bool is_scaled_well(const struct check *check, const struct gp_row *gate, GString *found)
{
	double worst = 0, coverage = 1;
	bool spans_exact = true;

	for (int i = 0; i < SHARED_EVENTS; i++) {
		g_autofree char *name = g_strdup_printf("i%d", i);
		struct gp_value_info value = value_of(gate, name);
		double error = fabs(value.total / spans_of(gate) / check->each - 1);

		worst = error <= worst || isnan(worst) ? worst : error;
		coverage = MIN(coverage, value.coverage);
		spans_exact &= value.min == check->each && value.p50 == check->each;
	}
	say(found, "least coverage ", 100 * coverage, "%");
	say(found, ", totals within ", 100 * worst, "%");
	g_string_append(found, spans_exact ? ", spans exact" : ", spans not exact");
	return worst <= 0.05 && spans_exact;
}

/* The loop's own mix is not known, but it retires something, and no slot is counted twice. */
static bool adds_up(const struct check *check, const struct gp_row *gate, GString *found)
{
	struct gp_derived_info figure = { .size = sizeof(figure) };
	double sum = 0, first = NAN;

	for (size_t i = 0; gp_row_derived(gate, i, &figure); i++) {
		if (!g_str_equal(figure.unit, "%"))
			continue;
		g_string_append_printf(found, "%s%s", found->len ? ", " : "", figure.name);
		say(found, " ", figure.value, "%");
		first = isnan(first) ? figure.value : first;
		sum += figure.value;
	}
	return first > 1 && fabs(sum - 100) < 5;
}

#define COPY(n) "instructions/name=i" #n "/u"
#define COPIES(a, b, c, d, e, f, g)                                                                \
	COPY(a) "," COPY(b) "," COPY(c) "," COPY(d) "," COPY(e) "," COPY(f) "," COPY(g)

static const struct check checks[] = {
	{ "duration", "spin", "spin", "-e", "duration_time", NULL, is_near, "duration_time",
	  CHECK_SPIN_NS, CHECK_CALLS },
	{ "page faults", "faults", "faults", "-e", "page-faults", "page-faults", is_exact,
	  "page-faults", CHECK_FAULTS, CHECK_CALLS },
	{ "context switches", "sleep", "sleep", "-e", "context-switches", "task-clock", is_typical,
	  "context-switches", 1, CHECK_CALLS },
	{ "instructions", "loop", "loop", "-e", "instructions:u", "instructions", is_exact,
	  "instructions:u", CHECK_INSTRUCTIONS, CHECK_CALLS },
	{ "branches", "loop", "loop", "-e", "branches:u", "branches", is_exact, "branches:u",
	  CHECK_BRANCHES, CHECK_CALLS },
	{ "short threads", "loop", "threads", "-e", "instructions:u", "instructions", is_exact,
	  "instructions:u", CHECK_INSTRUCTIONS, CHECK_THREADS *CHECK_CALLS_IN_A_THREAD },
	{ "default events", "spin", "spin", NULL, NULL, "cycles", fits_the_counters,
	  .spans = CHECK_CALLS },
	{ "shared counters", "loop", "long", "-e",
	  COPIES(0, 1, 2, 3, 4, 5, 6) "," COPIES(7, 8, 9, 10, 11, 12, 13), "instructions",
	  is_scaled_well, .each = CHECK_INSTRUCTIONS },
	{ "top-down", "spin", "spin", "-M", "topdown", "topdown", adds_up, .spans = CHECK_CALLS },
};

struct need {
	const char *name;
	char *unmet; /* why; or NULL */
};

static void meet(struct need *need, const char *name, const char *unavailable)
{
	if (g_str_equal(name, need->name) && !need->unmet)
		need->unmet = g_strdup(unavailable);
}

static void meet_with_event(void *need, const struct gp_event_info *event)
{
	meet(need, event->name, event->unavailable);
}

static void meet_with_set(void *need, const struct gp_metric_info *metric)
{
	meet(need, metric->set, metric->unavailable);
}

/* NULL where the machine can run the check. */
static char *why_skipped(const struct check *check)
{
	struct need need = { check->needs };

	if (!g_strcmp0(check->option, "-M"))
		gp_list_metrics(meet_with_set, &need);
	else if (need.name)
		gp_error_free(gp_list_events(need.name, meet_with_event, &need));
	return need.unmet;
}

static struct gp_error *measure(const struct check *check, const char *engine,
				struct gp_result **result)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *function = g_strconcat("gateprof_check_", check->function, NULL);
	struct gp_spec *spec = gp_spec_new(GP_FOR_STAT);
	struct gp_error *error =
		gp_spec_parse(spec, (const char *[]){ "--engine", engine, "--in", function,
						      check->option, check->events, NULL });
	struct gp_run *run = NULL;

	gp_spec_set_command(spec, (const char *[]){ self ? self : "gateprof", "doctor",
						    "--workload", check->workload, NULL });
	if (!error)
		error = gp_run_start(spec, NULL, &run);
	while (!error && !gp_run_done(run))
		error = gp_run_step(run, -1);
	if (!error)
		error = gp_run_stop(run);
	if (!error && gp_run_exit_status(run) != 0)
		error = gp_error_new(GP_ERROR_SYSTEM, NULL, "the workload exited %d",
				     gp_run_exit_status(run));
	if (!error)
		*result = gp_run_snapshot(run);
	if (run)
		gp_run_close(run);
	gp_spec_free(spec);
	return error;
}

enum outcome {
	HELD,
	FAILED,
	SKIPPED,
	OUTCOMES
};

static enum outcome judge(const struct check *check, const struct gp_row *gate, GString *found)
{
	bool held = check->judge(check, gate, found);

	if (!check->spans || spans_of(gate) == check->spans)
		return held ? HELD : FAILED;
	say(found, "; spans: ", spans_of(gate), "");
	say(found, " and not ", check->spans, "");
	return FAILED;
}

static enum outcome run_check(const struct check *check, const char *engine, GString *found)
{
	g_autofree char *skipped = why_skipped(check);
	struct gp_result *result = NULL;
	struct gp_error *error = skipped ? NULL : measure(check, engine, &result);
	enum outcome outcome = skipped ? SKIPPED : FAILED;

	if (result)
		outcome = judge(check, gp_result_gate(result, 0), found);
	else
		g_string_assign(found, error ? gp_error_message(error) : skipped);
	/* The first check asks for nothing but the engine. */
	if (error && check == checks &&
	    (gp_error_code(error) == GP_ERROR_PERMISSION ||
	     gp_error_code(error) == GP_ERROR_UNSUPPORTED))
		outcome = SKIPPED;
	gp_result_free(result);
	gp_error_free(error);
	return outcome;
}

static void check_engine(const char *engine, unsigned counts[OUTCOMES])
{
	static const char *const words[] = { "held", "FAILED", "skipped" };

	printf("\n%s engine\n", engine);
	for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
		g_autoptr(GString) found = g_string_new(NULL);
		enum outcome outcome = run_check(&checks[i], engine, found);
		g_autofree char *printable = gp_printable(found->str);
		bool unusable = i == 0 && outcome == SKIPPED;

		printf("  %-17s %-8s %s\n", unusable ? "all" : checks[i].title, words[outcome],
		       printable);
		fflush(stdout);
		counts[outcome] += unusable ? G_N_ELEMENTS(checks) : 1;
		if (unusable)
			return;
	}
}

bool doctor_check(void)
{
	g_autofree char *cpu = gp_printable(gp_cpu_id());
	unsigned counts[OUTCOMES] = { 0 };
	struct utsname system;

	uname(&system);
	printf("gateprof %s as user %u, on Linux %s %s, %s\n", gp_version(), geteuid(),
	       system.release, system.machine, cpu);
	check_engine("inline", counts);
	check_engine("kernel", counts);
	printf("\n%u held, %u failed, %u skipped\n", counts[HELD], counts[FAILED], counts[SKIPPED]);
	return counts[HELD] && !counts[FAILED];
}
