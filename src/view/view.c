#include "view/view.h"

#include <inttypes.h>
#include <math.h>

struct gp_view_options gp_view_defaults(const struct gp_view_options *options)
{
	struct gp_view_options full = { 0 };

	if (options)
		memcpy(&full, options, MIN(options->size, sizeof(full)));
	full.separator = full.separator && *full.separator ? full.separator : ",";
	full.columns = full.columns ? CLAMP(full.columns, 60, 200) : 80;
	full.ascii |= !g_get_charset(NULL);
	return full;
}

char *gp_result_format(const struct gp_result *result, const struct gp_view_options *options)
{
	static void (*const views[])(GString *, const struct gp_result *,
				     const struct gp_view_options *) = {
		[GP_VIEW_TABLE] = gp_view_table,
		[GP_VIEW_JSON] = gp_view_json,
		[GP_VIEW_CSV] = gp_view_csv,
		[GP_VIEW_OPENMETRICS] = gp_view_openmetrics,
	};
	struct gp_view_options full = gp_view_defaults(options);
	GString *out = g_string_new(NULL);

	views[full.view < G_N_ELEMENTS(views) ? full.view : GP_VIEW_TABLE](out, result, &full);
	return g_string_free(out, FALSE);
}

void gp_append_number(GString *out, long double number)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (number == truncl(number) && number >= 0 && number <= UINT64_MAX)
		g_string_append_printf(out, "%" PRIu64, (uint64_t)number);
	else
		g_string_append(out, g_ascii_formatd(text, sizeof(text), "%.15g", (double)number));
}

static char *three_figures(double value, const char *suffix)
{
	double size = fabs(value);
	const char *format = size < 0.1	    ? "%.3g"
			     : size < 9.995 ? "%.2f"
			     : size < 99.95 ? "%.1f"
					    : "%.0f";
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	return g_strconcat(g_ascii_formatd(text, sizeof(text), format, value), suffix, NULL);
}

/* `prefixes`, ended by NULL, rise by thousands. */
static char *with_prefix(double value, const char *const *prefixes)
{
	for (; fabs(value) >= 999.5 && prefixes[1]; prefixes++)
		value /= 1000;
	return three_figures(value, *prefixes);
}

static char *grouped(long double value)
{
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%.0Lf", value);
	for (gssize at = (gssize)text->len - 3; at > (value < 0); at -= 3)
		g_string_insert_c(text, at, ',');
	return g_string_free(text, FALSE);
}

static char *format_quantity(long double value, const char *unit, double brief_from)
{
	g_autofree char *number = NULL;

	if (!isfinite(value))
		return g_strdup("-");
	if (g_str_equal(unit, "ns") && fabsl(value) < 999.5)
		return g_strdup_printf("%.0Lf%s", value, value == 0 ? "" : "ns");
	if (g_str_equal(unit, "ns"))
		return with_prefix((double)value / 1000, (const char *[]){ "us", "ms", "s", NULL });
	if (fabsl(value) >= brief_from)
		number = with_prefix((double)value / 1000,
				     (const char *[]){ "k", "M", "G", "T", "P", "E", NULL });
	else if (value == truncl(value) || fabsl(value) >= 999.5)
		number = grouped(value);
	else
		number = three_figures((double)value, "");
	return g_strconcat(number, !*unit || g_str_equal(unit, "%") ? "" : " ", unit, NULL);
}

char *gp_format_quantity(double value, const char *unit)
{
	return format_quantity(value, unit ? unit : "", INFINITY);
}

char *gp_format_brief(double value, const char *unit)
{
	return format_quantity(value, unit, 100000);
}

char *gp_format_share(double share)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (!isfinite(share))
		return g_strdup("");
	if (share > 0 && share < 0.0005)
		return g_strdup("<0.1%");
	if (share < 1)
		share = MIN(share, 0.999);
	g_ascii_formatd(text, sizeof(text), share > 0 && share < 1 ? "%.1f" : "%.0f", share * 100);
	return g_strconcat(text, "%", NULL);
}

static const char *missing_word(enum gp_standing standing)
{
	return standing == GP_NOT_SUPPORTED ? "<not supported>" : "<not counted>";
}

char *gp_format_total(const struct gp_row *row, unsigned event)
{
	const struct gp_value *value = gp_row_at(row, (int)event);
	g_autofree char *total = NULL;
	g_autofree char *coverage = NULL;

	if (!gp_value_known(value))
		return g_strdup(value->standing == GP_ABSENT ? "" : missing_word(value->standing));
	total = format_quantity(value->total, gp_result_event_at(row->result, event)->unit,
				INFINITY);
	if (value->standing == GP_MEASURED)
		return g_steal_pointer(&total);
	coverage = gp_format_share(value->coverage);
	return g_strconcat("~", total, value->coverage < 1 ? " (" : NULL, coverage, ")", NULL);
}

char *gp_format_derived(const struct gp_derived_info *derived)
{
	g_autofree char *value = gp_format_quantity(derived->value, derived->unit);

	if (derived->standing < GP_ESTIMATED)
		return g_strdup(missing_word(derived->standing));
	return g_strconcat(derived->standing == GP_ESTIMATED ? "~" : "", value, NULL);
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
	};
	GString *text = g_string_new(row->missing ? "<not counted>" : "");

	for (size_t i = 0; !row->missing && i < G_N_ELEMENTS(kinds); i++) {
		g_autofree char *count = gp_format_quantity(kinds[i].count, kinds[i].word);

		if (!i || kinds[i].count > 0)
			g_string_append_printf(text, "%s%s", i ? ", " : "", count);
	}
	return g_string_free(text, FALSE);
}

char *gp_format_command(const struct gp_result *result)
{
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
			add_mark(all, missing_word(value->standing), name, value->reason);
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
			add_mark(all, missing_word(figure->standing), figure->name, figure->reason);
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
