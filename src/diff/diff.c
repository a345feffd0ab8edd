/* Pairing the rows and events of two results. */
#include "diff/diff.h"

#include "pmu/soft.h"
#include "result/stacks.h"
#include "result/wording.h"

#include <math.h>

static struct gp_diff *diff_new(const struct gp_diff_options *options)
{
	struct gp_diff *diff = g_new0(struct gp_diff, 1);

	if (options)
		memcpy(&diff->options, options, MIN(options->size, sizeof(diff->options)));
	diff->changes = g_array_new(FALSE, FALSE, sizeof(struct gp_change));
	diff->sections = g_array_new(FALSE, FALSE, sizeof(struct gp_section));
	diff->gains = g_array_new(FALSE, FALSE, sizeof(struct gp_gains));
	g_array_set_clear_func(diff->gains, gp_gains_clear);
	diff->warnings = g_ptr_array_new_with_free_func(g_free);
	diff->failures = g_ptr_array_new_with_free_func(g_free);
	diff->commands = g_ptr_array_new_with_free_func(g_free);
	diff->limits = g_ptr_array_new_with_free_func(g_free);
	diff->owned = g_ptr_array_new_with_free_func((GDestroyNotify)gp_result_free);
	diff->text = g_string_chunk_new(4096);
	diff->options.gate = gp_diff_keep(diff, diff->options.gate);
	return diff;
}

void gp_diff_free(struct gp_diff *diff)
{
	if (!diff)
		return;
	g_array_unref(diff->changes);
	g_array_unref(diff->sections);
	g_array_unref(diff->gains);
	g_ptr_array_unref(diff->warnings);
	g_ptr_array_unref(diff->failures);
	g_ptr_array_unref(diff->commands);
	g_ptr_array_unref(diff->limits);
	g_ptr_array_unref(diff->owned);
	g_string_chunk_free(diff->text);
	g_free(diff);
}

const struct gp_change *gp_diff_change(const struct gp_diff *diff, size_t index)
{
	return index < diff->changes->len ? gp_diff_at(diff, index) : NULL;
}

const char *gp_diff_warning(const struct gp_diff *diff, size_t index)
{
	return index < diff->warnings->len ? diff->warnings->pdata[index] : NULL;
}

const char *gp_diff_failure(const struct gp_diff *diff, size_t index)
{
	return index < diff->failures->len ? diff->failures->pdata[index] : NULL;
}

const char *gp_diff_keep(struct gp_diff *diff, const char *text)
{
	return text ? g_string_chunk_insert_const(diff->text, text) : NULL;
}

void gp_diff_warn(struct gp_diff *diff, const char *format, ...)
{
	g_autofree char *warning = NULL;
	va_list args;

	va_start(args, format);
	warning = g_strdup_vprintf(format, args);
	va_end(args);
	if (diff->warnings->len < GP_MAX_NOTES &&
	    !g_ptr_array_find_with_equal_func(diff->warnings, warning, g_str_equal, NULL))
		g_ptr_array_add(diff->warnings, g_steal_pointer(&warning));
}

void gp_diff_begin_section(struct gp_diff *diff, const char *title, const char *summary)
{
	struct gp_section section = { gp_diff_keep(diff, title), gp_diff_keep(diff, summary),
				      diff->changes->len };

	g_array_append_val(diff->sections, section);
}

void gp_diff_add(struct gp_diff *diff, const struct gp_change *change)
{
	g_array_append_vals(diff->changes, change, 1);
	gp_diff_section(diff, diff->sections->len - 1)->count++;
}

struct gp_change gp_change_unknown(const char *subject, const char *event, const char *unit)
{
	return (struct gp_change){ .subject = subject,
				   .event = event,
				   .unit = unit,
				   .basis = "total",
				   .old_value = NAN,
				   .new_value = NAN,
				   .low = NAN,
				   .high = NAN,
				   .coverage = 1 };
}

static void warn_if_unlike(struct gp_diff *diff, const char *what, const char *old, const char *new)
{
	if (old && new && !g_str_equal(old, new))
		gp_diff_warn(diff, "the machines differ in %s: %s, then %s", what, old, new);
}

static void compare_machines(struct gp_diff *diff)
{
	const struct gp_result_machine *old = &diff->old.machine;
	const struct gp_result_machine *new = &diff->new.machine;

	warn_if_unlike(diff, "architecture", old->arch, new->arch);
	warn_if_unlike(diff, "CPU", old->cpu, new->cpu);
	warn_if_unlike(diff, "kernel", old->kernel, new->kernel);
	if (old->cpus && new->cpus && old->cpus != new->cpus)
		gp_diff_warn(diff, "the machines differ in CPUs: %u, then %u", old->cpus,
			     new->cpus);
	warn_if_unlike(diff, "host name", diff->old.host, diff->new.host);
}

/* Why one side has nothing to compare, or NULL. */
static char *why_missing(const struct gp_row *row, const char *event, const char *side)
{
	const struct gp_value *value = row && event ? gp_row_named(row, event) : NULL;

	if (!row)
		return g_strdup_printf("the gate is not in the %s result", side);
	if (row->missing)
		return g_strdup_printf("in the %s result, %s", side, row->missing);
	if (!value)
		return NULL;
	if (value->standing == GP_ABSENT)
		return g_strdup_printf("the event is not in the %s result", side);
	if (!gp_row_is_whole(row) && gp_spans_in_total(row, event) <= 0)
		return g_strdup_printf("the gate has no spans in the %s result", side);
	if (!gp_value_known(value))
		return g_strdup_printf("in the %s result, %s", side, value->reason);
	return NULL;
}

static double plain_mean(const struct gp_row *row, const char *event)
{
	g_autofree char *why = why_missing(row, event, "");

	if (why || !row)
		return NAN;
	if (!event)
		return row->spans;
	return (double)gp_row_named(row, event)->total /
	       (gp_row_is_whole(row) ? 1 : gp_spans_in_total(row, event));
}

static const char *unit_in(const struct gp_row *row, const char *event)
{
	if (!row || !event || !gp_value_known(gp_row_named(row, event)))
		return NULL;
	return gp_result_event_at(row->result, gp_result_event_index(row->result, event))->unit;
}

/* Such a value is mostly gateprof's own work, so a change in it says nothing of the program. */
static bool is_slowed(const struct gp_row *row, const char *event)
{
	return row && event && !g_strcmp0(gp_row_named(row, event)->reason, GP_SOFT_SLOWED);
}

/* A NULL event stands for the number of spans. */
static void compare_event(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new,
			  const char *event)
{
	const struct gp_row *row = new ? new : old;
	const char *gate = gp_row_is_whole(row) ? NULL : (row->parent ? row->parent : row)->name;
	const char *unit = unit_in(new, event) ? unit_in(new, event) : unit_in(old, event);
	g_autofree char *why = why_missing(new, event, "new");
	struct gp_change changes[2] = { gp_change_unknown(gate, event ? event : "spans",
							  unit ? unit : "") };
	unsigned count = 1;

	if (is_slowed(old, event) || is_slowed(new, event))
		return;
	changes[0].detail = row->parent ? row->name : NULL;
	why = why ? why : why_missing(old, event, "old");
	if (!why && unit_in(old, event) != unit_in(new, event))
		why = g_strdup("the two results have it in different units");
	if (why || !old || !new) {
		changes[0].reason = gp_diff_keep(diff, why);
		changes[0].basis = gate && event ? "mean" : "total";
		changes[0].old_value = plain_mean(old, event);
		changes[0].new_value = plain_mean(new, event);
	} else if (event) {
		const struct gp_value *before = gp_row_named(old, event);
		const struct gp_value *after = gp_row_named(new, event);

		changes[0].reason = after->reason ? after->reason : before->reason;
		if (changes[0].reason && gate && g_str_has_prefix(event, GP_SOFT_PREFIX))
			gp_diff_warn(diff, "%s: %s is not exact: %s", gate, event,
				     changes[0].reason);
		changes[0].coverage = MIN(before->coverage, after->coverage);
		changes[1] = changes[0];
		count = gp_compare_event(old, new, event, diff->options.drift, changes);
	} else {
		gp_compare_spans(old, new, changes);
	}
	for (unsigned i = 0; i < count; i++)
		gp_diff_add(diff, &changes[i]);
}

static bool has_event(const struct gp_row *row, const char *event)
{
	return row && gp_row_named(row, event)->standing != GP_ABSENT;
}

static void warn_of_gaps(struct gp_diff *diff, const struct gp_row *row, const char *side)
{
	if (!row || row->parent)
		return;
	if (row->missed > 0)
		gp_diff_warn(diff, "%s: %.0f spans were missed in the %s result", row->name,
			     row->missed, side);
	for (unsigned i = 0; i < row->notes->len; i++)
		if (!gp_diff_is_about_soft_code(gp_row_note(row, i)))
			gp_diff_warn(diff, "%s, %s result: %s", row->name, side,
				     gp_row_note(row, i));
}

static bool is_empty(const struct gp_row *row)
{
	const char *event;

	for (size_t i = 0; (event = gp_result_event(row->result, i)); i++)
		if (gp_spans_in_total(row, event) > 0)
			return false;
	return !row->spans && !row->missing;
}

static void compare_rows(struct gp_diff *diff, const struct gp_row *old, const struct gp_row *new)
{
	const struct gp_row *row = new ? new : old;
	const struct gp_result *earlier = diff->old.result;
	const struct gp_result *later = diff->new.result;
	g_autofree char *title = row->parent ? g_strconcat(row->parent->name, ", ", row->name, NULL)
					     : g_strdup(row->name);
	const char *event;

	if (diff->options.gate &&
	    !g_str_equal(diff->options.gate, (row->parent ? row->parent : row)->name))
		return;
	/* Threads and addresses differ from run to run, and a glob has gates that never open. */
	if (row->parent && (!old || !new))
		return;
	if (!gp_row_is_whole(row) && old && new &&is_empty(old) && is_empty(new))
		return;
	gp_diff_begin_section(diff, title,
			      !old		     ? "only in the new result"
			      : !new		     ? "only in the old result"
			      : gp_row_is_whole(row) ? "in total"
						     : "per span");
	gp_diff_section(diff, diff->sections->len - 1)->old = old;
	gp_diff_section(diff, diff->sections->len - 1)->new = new;
	if (!gp_row_is_whole(row))
		compare_event(diff, old, new, NULL);
	for (size_t i = 0; (event = gp_result_event(later, i)); i++)
		if (has_event(old, event) || has_event(new, event))
			compare_event(diff, old, new, event);
	for (size_t i = 0; (event = gp_result_event(earlier, i)); i++)
		if (gp_result_event_index(later, event) < 0 && has_event(old, event))
			compare_event(diff, old, new, event);
	warn_of_gaps(diff, old, "old");
	warn_of_gaps(diff, new, "new");
	if (old && new && old->tree &&new->tree) {
		gp_diff_gains(diff, old, new);
		gp_diff_call_trees(diff, old, new);
	}
}

static void describe_side(struct gp_diff *diff, struct gp_diff_side *side,
			  const struct gp_result *result, const char *name)
{
	g_autofree char *command = gp_format_command(result);

	side->result = result;
	side->command = gp_diff_keep(diff, command);
	side->host = result->host;
	side->machine = result->machine;
	if (result->exit_status)
		gp_diff_warn(diff, "the %s command exited with status %d", name,
			     result->exit_status);
}

static struct gp_error *compare_results(struct gp_diff *diff, const struct gp_result *old,
					const struct gp_result *new)
{
	g_autoptr(GPtrArray) old_rows = gp_result_rows(old);
	g_autoptr(GPtrArray) new_rows = gp_result_rows(new);
	const char *gate = diff->options.gate;

	if (gate && !gp_result_find_gate(old, gate) && !gp_result_find_gate(new, gate))
		gp_diff_warn(diff, "neither result has a gate '%s'", gate);
	describe_side(diff, &diff->old, old, "old");
	describe_side(diff, &diff->new, new, "new");
	compare_machines(diff);
	gp_diff_soft_code(diff, old, new);
	if (old->engine && new->engine && old->engine != new->engine)
		gp_diff_warn(diff, "the engines differ: %s, then %s", old->engine, new->engine);
	for (unsigned i = 0; i < old_rows->len; i++)
		if (!gp_row_twin(new, old_rows->pdata[i]))
			compare_rows(diff, old_rows->pdata[i], NULL);
	for (unsigned i = 0; i < new_rows->len; i++)
		compare_rows(diff, gp_row_twin(old, new_rows->pdata[i]), new_rows->pdata[i]);
	return NULL;
}

struct gp_error *gp_diff_results(const struct gp_result *old_result,
				 const struct gp_result *new_result,
				 const struct gp_diff_options *options, struct gp_diff **out)
{
	g_autoptr(gp_diff) diff = diff_new(options);

	GP_TRY(compare_results(diff, old_result, new_result));
	*out = g_steal_pointer(&diff);
	return NULL;
}

static struct gp_error *read_owned(struct gp_diff *diff, const char *path)
{
	struct gp_result *result = NULL;

	GP_TRY(gp_result_read(path, &result));
	g_ptr_array_add(diff->owned, result);
	return NULL;
}

struct gp_error *gp_diff_files(const char *old_path, const char *new_path,
			       const struct gp_diff_options *options, struct gp_diff **out)
{
	g_autoptr(gp_diff) diff = diff_new(options);

	diff->old.path = gp_diff_keep(diff, old_path);
	diff->new.path = gp_diff_keep(diff, new_path);
	if (gp_is_recording(old_path)) {
		GP_TRY(gp_diff_recordings(diff));
		compare_machines(diff);
	} else {
		GP_TRY(read_owned(diff, old_path));
		GP_TRY(read_owned(diff, new_path));
		GP_TRY(compare_results(diff, diff->owned->pdata[0], diff->owned->pdata[1]));
	}
	*out = g_steal_pointer(&diff);
	return NULL;
}
