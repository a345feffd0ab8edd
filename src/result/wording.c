#include "result/wording.h"

#include <math.h>

const char *gp_missing_word(enum gp_standing standing)
{
	return standing == GP_NOT_SUPPORTED ? "<not supported>" : "<not counted>";
}

char *gp_format_total(const struct gp_row *row, unsigned event)
{
	const struct gp_value *value = gp_row_at(row, (int)event);
	g_autofree char *total = NULL;
	g_autofree char *coverage = NULL;

	if (!gp_value_known(value))
		return g_strdup(value->standing == GP_ABSENT ? ""
							     : gp_missing_word(value->standing));
	total = gp_format_amount(value->total, gp_result_event_at(row->result, event)->unit);
	if (value->standing == GP_MEASURED)
		return g_steal_pointer(&total);
	coverage = gp_format_share(value->coverage);
	return g_strconcat("~", total, value->coverage < 1 ? " (" : NULL, coverage, ")", NULL);
}

char *gp_format_quantile(const struct gp_row *row, unsigned event, unsigned quantile)
{
	const struct gp_value *value = gp_row_at(row, (int)event);

	if (!gp_value_known(value) || !value->per_span ||
	    value->per_span->count < gp_quantiles[quantile].fewest_spans)
		return NULL;
	return gp_format_brief(gp_row_quantile(row, event, gp_quantiles[quantile].share),
			       gp_result_event_at(row->result, event)->unit);
}

char *gp_format_derived(const struct gp_derived_info *derived)
{
	g_autofree char *value = gp_format_quantity(derived->value, derived->unit);

	if (derived->standing < GP_ESTIMATED)
		return g_strdup(gp_missing_word(derived->standing));
	return g_strconcat(derived->standing == GP_ESTIMATED ? "~" : "", value, NULL);
}

char *gp_format_span_count(const struct gp_row *row)
{
	g_autofree char *count = gp_format_quantity(row->spans, "");

	return g_strconcat(row->mark ? "~" : "", count, NULL);
}

char *gp_format_spans(const struct gp_row *row)
{
	const struct {
		double count;
		const char *word;
	} kinds[] = {
		{ row->spans, row->spans == 1 ? "span" : "spans" },
		{ row->unclosed, "unclosed" },
		{ row->missed, "missed" },
		{ row->rejected, "rejected" },
		{ row->undelivered, "undelivered" },
		{ row->overlapped, "overlapped" },
	};
	GString *text = g_string_new(row->missing ? "<not counted>" : row->mark ? "~" : "");

	for (size_t i = 0; !row->missing && i < G_N_ELEMENTS(kinds); i++) {
		g_autofree char *count = gp_format_quantity(kinds[i].count, kinds[i].word);

		if (!i || kinds[i].count > 0)
			g_string_append_printf(text, "%s%s", i ? ", " : "", count);
	}
	return g_string_free(text, FALSE);
}

char *gp_format_command(const struct gp_result *result)
{
	if (result->target)
		return g_strdup(result->target);
	if (!result->command || !result->command[0])
		return g_strdup("(attached)");
	return g_strjoinv(" ", result->command);
}

char *gp_format_run(const struct gp_result *result)
{
	GString *text = g_string_new(NULL);

	if (result->merged)
		g_string_append_printf(text, "sum of %" G_GUINT64_FORMAT " results, ",
				       result->merged);
	if (result->runs->len)
		g_string_append_printf(text, "mean of %u runs, ", result->runs->len);
	g_string_append_printf(text, "%s engine", result->engine ? result->engine : "unknown");
	if (result->exit_status)
		g_string_append_printf(text, ", exit status %d", result->exit_status);
	return g_string_free(text, FALSE);
}

char *gp_format_overhead(const struct gp_result *result)
{
	g_autofree char *time = gp_format_time(result->overhead_ns);
	g_autofree char *share = gp_format_share(gp_result_overhead_share(result));

	if (isnan(result->overhead_ns))
		return NULL;
	if (result->overhead_ns == 0)
		return g_strdup("overhead: no CPU time in probes");
	return g_strconcat("overhead: ", time, " of CPU time", *share ? ", " : NULL, share,
			   " on top of the target's own", NULL);
}

static int compare_durations(const void *left, const void *right)
{
	double a = gp_row_duration(*(struct gp_row *const *)left);
	double b = gp_row_duration(*(struct gp_row *const *)right);

	return (a < b) - (a > b);
}

GPtrArray *gp_gates_by_duration(const struct gp_result *result)
{
	GPtrArray *gates = g_ptr_array_new();

	g_ptr_array_extend(gates, result->gates, NULL, NULL);
	g_ptr_array_sort(gates, compare_durations);
	return gates;
}

char *gp_format_part(const struct gp_row *part)
{
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < part->key->len; i++) {
		const char *value = gp_label_at(part->key, i)->text;

		g_string_append_printf(text, "%s%s", i ? " " : "", value ? value : "?");
	}
	if (part->comm)
		g_string_append_printf(text, " %s", part->comm);
	return g_string_free(text, FALSE);
}

/* Names that share a mark and a reason, which are said in one line. */
struct legend_line {
	const char *mark;
	char *reason;
	GPtrArray *names;
};

static void add_mark(GArray *all, const char *mark, const char *name, const char *reason)
{
	struct legend_line *line = NULL;

	for (unsigned i = 0; !line && i < all->len; i++)
		if (g_str_equal(g_array_index(all, struct legend_line, i).mark, mark) &&
		    !g_strcmp0(g_array_index(all, struct legend_line, i).reason, reason))
			line = &g_array_index(all, struct legend_line, i);
	if (!line && all->len < GP_MAX_NOTES) {
		g_array_append_vals(
			all, &(struct legend_line){ mark, g_strdup(reason), g_ptr_array_new() }, 1);
		line = &g_array_index(all, struct legend_line, all->len - 1);
	}
	if (line && !g_ptr_array_find(line->names, name, NULL))
		g_ptr_array_add(line->names, (void *)name);
}

static void add_row_marks(GArray *all, const struct gp_row *row)
{
	g_autoptr(GArray) derived = gp_row_derive(row);

	for (unsigned i = 0; i < row->result->events->len; i++) {
		const struct gp_value *value = gp_row_at(row, (int)i);
		const char *name = gp_result_event(row->result, i);
		g_autofree char *wider = NULL;

		if (value->standing == GP_ESTIMATED)
			add_mark(all, "~ estimated", name, value->reason);
		else if (!gp_value_known(value) && value->standing != GP_ABSENT)
			add_mark(all, gp_missing_word(value->standing), name, value->reason);
		if (!gp_value_known(value) || !gp_row_covers(row, i))
			continue;
		wider = g_strdup_printf("counts the whole %s, not one thread",
					gp_row_covers(row, i));
		add_mark(all, "*", name, wider);
	}
	for (unsigned i = 0; i < derived->len; i++) {
		const struct gp_derived_info *figure =
			&g_array_index(derived, struct gp_derived_info, i);

		if (figure->standing < GP_ESTIMATED)
			add_mark(all, gp_missing_word(figure->standing), figure->name,
				 figure->reason);
	}
}

GPtrArray *gp_mark_legend(const GPtrArray *rows)
{
	g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(struct legend_line));
	GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);

	for (unsigned i = 0; i < rows->len; i++)
		if (!((const struct gp_row *)rows->pdata[i])->missing)
			add_row_marks(all, rows->pdata[i]);
	for (unsigned i = 0; i < all->len; i++) {
		struct legend_line *line = &g_array_index(all, struct legend_line, i);
		g_autofree char *names = NULL;

		g_ptr_array_add(line->names, NULL);
		names = g_strjoinv(", ", (char **)line->names->pdata);
		g_ptr_array_add(lines,
				g_strconcat(line->mark, " ", names, ": ", line->reason, NULL));
		g_ptr_array_unref(line->names);
		g_free(line->reason);
	}
	return lines;
}
