/* A diff as a table, as Markdown and as JSON. */
#include "diff/diff.h"
#include "format/grid.h"
#include "result/json.h"

#include <math.h>

#define QUIET_SYMBOLS 10 /* shown though they did not change */
#define SECTIONS_IN_FULL 8

static const char *const verdicts[] = {
	[GP_VERDICT_MISSING] = "missing",
	[GP_VERDICT_SAME] = "same",
	[GP_VERDICT_LESS] = "lower",
	[GP_VERDICT_MORE] = "higher",
};

/* In percent of the old value; where that is 0, in the event's unit. */
static char *signed_text(double difference, const struct gp_change *change)
{
	double percent = 100 * fabs(difference) / change->old_value;
	const char *sign = difference > 0 ? "+" : difference < 0 ? "-" : "";
	g_autofree char *amount = gp_format_brief(fabs(difference), change->unit);
	char digits[G_ASCII_DTOSTR_BUF_SIZE];

	if (change->old_value <= 0)
		return g_strconcat(sign, amount, NULL);
	g_ascii_formatd(digits, sizeof(digits),
			percent >= 9.95 || percent == 0 ? "%.0f"
			: percent >= 0.1		? "%.1f"
							: "%.1g",
			percent);
	return g_strconcat(sign, digits, "%", NULL);
}

static char *value_text(double value, const struct gp_change *change)
{
	g_autofree char *text = gp_format_quantity(value, change->unit);

	return g_strconcat(change->reason && change->verdict != GP_VERDICT_MISSING ? "~" : "", text,
			   NULL);
}

/* Its interval is at most what rounding needs. */
static bool is_exact(const struct gp_change *change)
{
	return change->high - change->low <= 1e-11 * change->old_value;
}

struct gp_change_text gp_change_describe(const struct gp_diff *diff, const struct gp_change *change)
{
	struct gp_change_text text = {
		.old = value_text(change->old_value, change),
		.new = value_text(change->new_value, change),
		.verdict = change->verdict == GP_VERDICT_SAME ? "" : verdicts[change->verdict],
	};
	g_autofree char *coverage = gp_format_share(change->coverage);
	g_autofree char *low = signed_text(change->low, change);
	g_autofree char *high = signed_text(change->high, change);
	bool missing = change->verdict == GP_VERDICT_MISSING;
	GString *name = g_string_new(diff->old.result ? change->event : change->subject);

	if (!name->len)
		g_string_append(name, "(all samples)");
	if (!missing && !g_str_equal(change->basis, "total"))
		g_string_append_printf(name, " %s", change->basis);
	if (change->coverage < 1)
		g_string_append_printf(name, " (%s)", coverage);
	text.name = g_string_free(name, FALSE);
	text.change =
		missing ? g_strdup("") : signed_text(change->new_value - change->old_value, change);
	text.interval = missing		   ? g_strdup("")
			: is_exact(change) ? g_strdup("exact")
					   : g_strconcat(low, " to ", high, NULL);
	return text;
}

void gp_change_text_clear(struct gp_change_text *text)
{
	g_free(text->name);
	g_free(text->old);
	g_free(text->new);
	g_free(text->change);
	g_free(text->interval);
}

bool gp_change_is_notable(const struct gp_change *change)
{
	if (change->failed)
		return true;
	if (g_strv_contains((const char *[]){ "quiet", "p50", NULL }, change->basis))
		return change->old_value > 0 || change->new_value > 0;
	return !isnan(change->old_value) || !isnan(change->new_value);
}

char *gp_diff_summary(const struct gp_diff *diff)
{
	unsigned counts[G_N_ELEMENTS(verdicts)] = { 0 };
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < diff->changes->len; i++)
		counts[gp_diff_at(diff, i)->verdict] += gp_change_is_notable(gp_diff_at(diff, i));
	for (unsigned i = G_N_ELEMENTS(verdicts); i-- > 0;)
		if (counts[i])
			g_string_append_printf(text, "%s%u %s", text->len ? ", " : "", counts[i],
					       i == GP_VERDICT_SAME ? "within noise" : verdicts[i]);
	if (!text->len)
		g_string_append(text, "nothing to compare");
	if (diff->limits->len)
		g_string_append(text, diff->failures->len ? "; FAILED" : "; passed");
	return g_string_free(text, FALSE);
}

/* The changes of a section that a person is shown. Among many, only those that are real. */
static GPtrArray *changes_to_show(const struct gp_diff *diff, const struct gp_section *section)
{
	bool crowded = diff->old.result && diff->sections->len > SECTIONS_IN_FULL;
	GPtrArray *shown = g_ptr_array_new();
	unsigned quiet = 0;

	for (unsigned i = section->first; i < section->first + section->count; i++) {
		struct gp_change *change = gp_diff_at(diff, i);

		if (change->verdict == GP_VERDICT_SAME &&
		    (crowded || (!diff->old.result && quiet++ > QUIET_SYMBOLS)))
			continue;
		if (gp_change_is_notable(change))
			g_ptr_array_add(shown, change);
	}
	return shown;
}

static void print_section(const struct gp_page *page, const struct gp_diff *diff,
			  const struct gp_section *section)
{
	static const char *const styles[] = { GP_YELLOW, NULL, GP_GREEN, GP_RED };
	g_autoptr(GPtrArray) shown = changes_to_show(diff, section);
	g_autoptr(gp_grid) grid = gp_grid_new(page);

	if (!shown->len)
		return;
	gp_page_title(page, section->title, section->summary);
	gp_grid_column(grid, "", GP_COLUMN_LEFT);
	gp_grid_column(grid, "   old", 0);
	gp_grid_column(grid, "   new", 0);
	gp_grid_column(grid, "change", 0);
	gp_grid_column(grid, "95% interval", GP_COLUMN_KEPT);
	gp_grid_column(grid, "", GP_COLUMN_LEFT | GP_COLUMN_KEPT);
	for (unsigned i = 0; i < shown->len; i++) {
		const struct gp_change *change = shown->pdata[i];
		g_auto(gp_change_text) text = gp_change_describe(diff, change);

		gp_grid_row(grid, text.name);
		gp_grid_cell(grid, g_steal_pointer(&text.old));
		gp_grid_cell(grid, g_steal_pointer(&text.new));
		gp_grid_cell(grid, g_steal_pointer(&text.change));
		gp_grid_style(grid, styles[change->verdict]);
		gp_grid_cell(grid, g_steal_pointer(&text.interval));
		gp_grid_style(grid, GP_DIM);
		gp_grid_cell(grid, g_strdup(text.verdict));
		gp_grid_style(grid, styles[change->verdict]);
	}
	gp_grid_print(grid, true);
}

static void print_table(GString *out, const struct gp_diff *diff,
			const struct gp_view_options *options)
{
	const struct gp_page page = { out, options };
	g_autofree char *summary = gp_diff_summary(diff);

	for (unsigned i = 0; i < diff->sections->len; i++)
		print_section(&page, diff, gp_diff_section(diff, i));
	g_string_append_c(out, '\n');
	for (unsigned i = 0; i < diff->warnings->len; i++)
		gp_page_paragraph(&page, GP_YELLOW, "warning: %s", gp_diff_warning(diff, i));
	for (unsigned i = 0; i < diff->failures->len; i++)
		gp_page_paragraph(&page, GP_RED, "failed: %s", gp_diff_failure(diff, i));
	gp_page_paragraph(&page, GP_BOLD, "%s", summary);
}

/* The colon of an address, or of an emoji such as the one in std::thread::id. */
static bool is_live_colon(const char *at)
{
	size_t word = *at == ':' ? strspn(at + 1, G_CSET_a_2_z G_CSET_DIGITS "_+-") : 0;

	return g_str_has_prefix(at, "://") || (word && at[1 + word] == ':');
}

/* Names are not to become markup, links or mentions of people. */
static void append_markdown(GString *out, const char *before, const char *text, const char *after)
{
	g_autofree char *printable = gp_printable(text);

	g_string_append(out, before);
	for (const char *at = printable; *at; at++) {
		bool inside_word =
			at > printable && g_ascii_isalnum(at[-1]) && g_ascii_isalnum(at[1]);

		if (strchr("<>&", *at))
			g_string_append(out, *at == '<' ? "&lt;" : *at == '>' ? "&gt;" : "&amp;");
		else if (strchr("@#", *at) || is_live_colon(at))
			g_string_append_printf(out, "%c&#8203;", *at);
		else if (strchr("\\`*[]|~$", *at) || (*at == '_' && !inside_word))
			g_string_append_printf(out, "\\%c", *at);
		else
			g_string_append_c(out, *at);
	}
	g_string_append(out, after);
}

static void print_markdown_section(GString *out, const struct gp_diff *diff,
				   const struct gp_section *section)
{
	g_autoptr(GPtrArray) shown = changes_to_show(diff, section);

	if (!shown->len)
		return;
	append_markdown(out, "\n| ", section->title, "");
	append_markdown(out, " (", section->summary, ") | old | new | change | 95% interval | |\n");
	g_string_append(out, "|:--|--:|--:|--:|--:|:--|\n");
	for (unsigned i = 0; i < shown->len; i++) {
		const struct gp_change *change = shown->pdata[i];
		g_auto(gp_change_text) text = gp_change_describe(diff, change);
		const char *bold = change->verdict > GP_VERDICT_SAME ? "**" : "";

		append_markdown(out, "| ", text.name, " | ");
		append_markdown(out, "", text.old, " | ");
		append_markdown(out, "", text.new, " | ");
		append_markdown(out, bold, text.change, bold);
		append_markdown(out, " | ", text.interval, " | ");
		g_string_append_printf(out, "%s%s |\n", text.verdict,
				       change->failed ? ", **failed**" : "");
	}
}

static void print_markdown(GString *out, const struct gp_diff *diff)
{
	g_autofree char *summary = gp_diff_summary(diff);

	g_string_append_printf(out, "### gateprof: %s\n", summary);
	if (diff->failures->len + diff->warnings->len)
		g_string_append_c(out, '\n');
	for (unsigned i = 0; i < diff->failures->len; i++)
		append_markdown(out, "- **Failed:** ", gp_diff_failure(diff, i), "\n");
	for (unsigned i = 0; i < diff->warnings->len; i++)
		append_markdown(out, "- Warning: ", gp_diff_warning(diff, i), "\n");
	for (unsigned i = 0; i < diff->sections->len; i++)
		print_markdown_section(out, diff, gp_diff_section(diff, i));
}

static json_object *pair_json(double low, double high)
{
	json_object *pair = json_object_new_array();

	json_object_array_add(pair, gp_json_number(low));
	json_object_array_add(pair, gp_json_number(high));
	return pair;
}

static json_object *change_json(const struct gp_diff *diff, const struct gp_change *change)
{
	json_object *object = json_object_new_object();
	double difference = change->new_value - change->old_value;
	double base = change->old_value;

	gp_json_set(object, diff->old.result ? "gate" : "symbol", gp_json_text(change->subject));
	if (change->detail)
		gp_json_set(object, diff->old.result ? "part" : "object",
			    gp_json_text(change->detail));
	gp_json_set(object, "event", gp_json_text(change->event));
	gp_json_set(object, "unit", gp_json_text(change->unit));
	gp_json_set(object, "basis", gp_json_text(change->basis));
	gp_json_set(object, "old", gp_json_number(change->old_value));
	gp_json_set(object, "new", gp_json_number(change->new_value));
	gp_json_set(object, "difference", gp_json_number(difference));
	gp_json_set(object, "difference_interval", pair_json(change->low, change->high));
	gp_json_set(object, "change", gp_json_number(difference / base));
	gp_json_set(object, "interval", pair_json(change->low / base, change->high / base));
	gp_json_set(object, "coverage", gp_json_number(change->coverage));
	gp_json_set(object, "verdict", gp_json_text(verdicts[change->verdict]));
	gp_json_set(object, "failed", json_object_new_boolean(change->failed));
	if (change->reason)
		gp_json_set(object, "reason", gp_json_text(change->reason));
	return object;
}

static json_object *side_json(const struct gp_diff_side *side)
{
	json_object *object = json_object_new_object();

	gp_json_set(object, "file", gp_json_text(side->path));
	gp_json_set(object, "command", gp_json_text(side->command));
	gp_json_set(object, "host", gp_json_text(side->host));
	gp_json_set(object, "machine", gp_json_machine(&side->machine));
	return object;
}

static json_object *lines_json(const GPtrArray *lines)
{
	json_object *list = json_object_new_array();

	for (unsigned i = 0; i < lines->len; i++)
		json_object_array_add(list, gp_json_text(lines->pdata[i]));
	return list;
}

static void print_json(GString *out, const struct gp_diff *diff)
{
	json_object *object = json_object_new_object();
	json_object *changes = json_object_new_array();

	for (unsigned i = 0; i < diff->changes->len; i++)
		json_object_array_add(changes, change_json(diff, gp_diff_at(diff, i)));
	gp_json_set(object, "schema", gp_json_number(GP_SCHEMA));
	gp_json_set(object, "compares", gp_json_text(diff->old.result ? "results" : "recordings"));
	gp_json_set(object, "old", side_json(&diff->old));
	gp_json_set(object, "new", side_json(&diff->new));
	gp_json_set(object, "warnings", lines_json(diff->warnings));
	gp_json_set(object, "limits", lines_json(diff->limits));
	gp_json_set(object, "failures", lines_json(diff->failures));
	gp_json_set(object, "changes", changes);
	gp_json_append(out, object, true);
}

char *gp_diff_format(const struct gp_diff *diff, const struct gp_view_options *options)
{
	struct gp_view_options full = gp_view_defaults(options);
	GString *out = g_string_new(NULL);

	if (full.view == GP_VIEW_JSON)
		print_json(out, diff);
	else if (full.view == GP_VIEW_MARKDOWN)
		print_markdown(out, diff);
	else
		print_table(out, diff, &full);
	return g_string_free(out, FALSE);
}
