/* A diff as a table, as Markdown and as JSON. */
#include "diff/diff.h"
#include "base/array.h"
#include "base/output.h"
#include "format/escape.h"
#include "result/json_write.h"
#include "view/view.h"

#define QUIET_SYMBOLS 10 /* shown though they did not change */
#define SECTIONS_IN_FULL 8
#define FAILURES_SHOWN 40
#define MEASURE_AGAIN                                                                              \
	"To name the functions that gained, measure each build like this and compare again:"
#define PATHS_SHOWN 8
#define FUNCTIONS_SHOWN 12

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
		if (gp_change_is_notable(change) && !gp_change_is_only_noise(change))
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

static void print_gains(const struct gp_page *page, const struct gp_gains *gains)
{
	g_autoptr(GPtrArray) lines = gp_gains_describe(gains, FUNCTIONS_SHOWN);
	g_autoptr(gp_grid) grid = gp_grid_new(page);
	g_autofree char *title = gp_gains_title(gains);

	if (!lines->len)
		return;
	gp_page_title(page, title, GP_GAINS_SUMMARY);
	for (unsigned column = 0; column < GP_GAIN_COLUMNS; column++)
		gp_grid_column(grid, gp_gain_headings[column], column ? 0 : GP_COLUMN_LEFT);
	for (unsigned i = 0; i < lines->len; i++) {
		char **cells = lines->pdata[i];

		gp_grid_row(grid, cells[0]);
		while (*++cells)
			gp_grid_cell(grid, g_strdup(*cells));
	}
	gp_grid_print(grid, true);
}

/* A command is never wrapped, so that it can be pasted. */
static void print_commands(const struct gp_page *page, const struct gp_diff *diff)
{
	struct gp_view_options endless = *page->options;

	endless.columns = UINT_MAX;
	if (diff->commands->len)
		gp_page_paragraph(page, GP_DIM, MEASURE_AGAIN);
	for (unsigned i = 0; i < diff->commands->len; i++)
		gp_page_paragraph(&(struct gp_page){ page->out, &endless }, GP_BOLD, "  %s",
				  (char *)diff->commands->pdata[i]);
}

static void print_table(GString *out, const struct gp_diff *diff,
			const struct gp_view_options *options)
{
	const struct gp_page page = { out, options };
	g_autofree char *summary = gp_diff_summary(diff);
	g_autofree char *left_out = NULL;
	g_autoptr(GPtrArray) sections = gp_diff_sections_to_show(diff, PATHS_SHOWN, &left_out);

	for (unsigned i = 0; i < sections->len; i++)
		print_section(&page, diff, sections->pdata[i]);
	if (left_out)
		gp_page_paragraph(&page, GP_DIM, "%s", left_out);
	GP_EACH(const struct gp_gains, gains, diff->gains)
		print_gains(&page, gains);
	g_string_append_c(out, '\n');
	for (unsigned i = 0; i < diff->warnings->len; i++)
		gp_page_paragraph(&page, GP_YELLOW, "warning: %s", gp_diff_warning(diff, i));
	for (unsigned i = 0; i < MIN(diff->failures->len, FAILURES_SHOWN); i++)
		gp_page_paragraph(&page, GP_RED, "failed: %s", gp_diff_failure(diff, i));
	if (diff->failures->len > FAILURES_SHOWN)
		gp_page_paragraph(&page, GP_RED, "failed: %u more, which --json lists",
				  diff->failures->len - FAILURES_SHOWN);
	print_commands(&page, diff);
	gp_page_paragraph(&page, GP_BOLD, "%s", summary);
}

static void print_markdown_section(GString *out, const struct gp_diff *diff,
				   const struct gp_section *section)
{
	g_autoptr(GPtrArray) shown = changes_to_show(diff, section);

	if (!shown->len)
		return;
	gp_append_markdown(out, "\n| ", section->title, "");
	gp_append_markdown(out, " (", section->summary,
			   ") | old | new | change | 95% interval | |\n");
	g_string_append(out, "|:--|--:|--:|--:|--:|:--|\n");
	for (unsigned i = 0; i < shown->len; i++) {
		const struct gp_change *change = shown->pdata[i];
		g_auto(gp_change_text) text = gp_change_describe(diff, change);
		const char *bold = change->verdict > GP_VERDICT_SAME ? "**" : "";

		gp_append_markdown(out, "| ", text.name, " | ");
		gp_append_markdown(out, "", text.old, " | ");
		gp_append_markdown(out, "", text.new, " | ");
		gp_append_markdown(out, bold, text.change, bold);
		gp_append_markdown(out, " | ", text.interval, " | ");
		g_string_append_printf(out, "%s%s |\n", text.verdict,
				       change->failed ? ", **failed**" : "");
	}
}

static void print_markdown_gains(GString *out, const struct gp_gains *gains)
{
	g_autoptr(GPtrArray) lines = gp_gains_describe(gains, FUNCTIONS_SHOWN);
	g_autofree char *title = gp_gains_title(gains);

	if (!lines->len)
		return;
	gp_append_markdown(out, "\n| ", title, " (" GP_GAINS_SUMMARY ") |");
	for (unsigned column = 1; column < GP_GAIN_COLUMNS; column++)
		g_string_append_printf(out, " %s |", gp_gain_headings[column]);
	g_string_append(out, "\n|:--|--:|--:|--:|--:|\n");
	for (unsigned i = 0; i < lines->len; i++) {
		for (char **cell = lines->pdata[i]; *cell; cell++)
			gp_append_markdown(out, "| ", *cell, " ");
		g_string_append(out, "|\n");
	}
}

static void print_markdown(GString *out, const struct gp_diff *diff)
{
	g_autofree char *summary = gp_diff_summary(diff);
	g_autofree char *left_out = NULL;
	g_autoptr(GPtrArray) sections = gp_diff_sections_to_show(diff, PATHS_SHOWN, &left_out);

	g_string_append_printf(out, "### gateprof: %s\n", summary);
	if (diff->failures->len + diff->warnings->len)
		g_string_append_c(out, '\n');
	for (unsigned i = 0; i < MIN(diff->failures->len, FAILURES_SHOWN); i++)
		gp_append_markdown(out, "- **Failed:** ", gp_diff_failure(diff, i), "\n");
	if (diff->failures->len > FAILURES_SHOWN)
		g_string_append_printf(out, "- **Failed:** %u more, which `--json` lists\n",
				       diff->failures->len - FAILURES_SHOWN);
	if (diff->commands->len)
		g_string_append(out, "- " MEASURE_AGAIN "\n");
	for (unsigned i = 0; i < diff->commands->len; i++)
		gp_append_markdown(out, "  - ", diff->commands->pdata[i], "\n");
	for (unsigned i = 0; i < diff->warnings->len; i++)
		gp_append_markdown(out, "- Warning: ", gp_diff_warning(diff, i), "\n");
	GP_EACH(const struct gp_gains, gains, diff->gains)
		print_markdown_gains(out, gains);
	for (unsigned i = 0; i < sections->len; i++)
		print_markdown_section(out, diff, sections->pdata[i]);
	if (left_out)
		gp_append_markdown(out, "\n", left_out, ".\n");
}

static void write_pair(struct gp_json *json, const char *key, double low, double high)
{
	gp_json_array(json, key);
	gp_json_one_line(json);
	gp_json_number(json, NULL, low);
	gp_json_number(json, NULL, high);
	gp_json_end(json);
}

static void write_change(struct gp_json *json, const struct gp_diff *diff,
			 const struct gp_change *change)
{
	double difference = change->new_value - change->old_value;
	double base = change->old_value;

	gp_json_object(json, NULL);
	gp_json_text(json, diff->old.result ? "gate" : "symbol", change->subject);
	gp_json_optional_text(json, diff->old.result ? "part" : "object", change->detail);
	gp_json_text(json, "event", change->event);
	gp_json_text(json, "unit", change->unit);
	gp_json_text(json, "basis", change->basis);
	gp_json_number(json, "old", change->old_value);
	gp_json_number(json, "new", change->new_value);
	gp_json_number(json, "difference", difference);
	write_pair(json, "difference_interval", change->low, change->high);
	gp_json_number(json, "change", difference / base);
	write_pair(json, "interval", change->low / base, change->high / base);
	gp_json_number(json, "coverage", change->coverage);
	gp_json_text(json, "verdict", gp_verdict_names[change->verdict]);
	gp_json_bool(json, "failed", change->failed);
	gp_json_optional_text(json, "reason", change->reason);
	gp_json_end(json);
}

static void write_gains(struct gp_json *json, const struct gp_gains *gains)
{
	GP_EACH(const struct gp_gain, gain, gains->functions) {
		gp_json_object(json, NULL);
		gp_json_one_line(json);
		gp_json_text(json, "gate", gains->gate);
		gp_json_text(json, "event", gains->event);
		gp_json_text(json, "function", gain->function);
		gp_json_text(json, "object", gain->object);
		gp_json_number(json, "old", gain->self[0]);
		gp_json_number(json, "new", gain->self[1]);
		gp_json_number(json, "difference", gp_gain_of(gain));
		gp_json_number(json, "old_calls", gain->calls[0]);
		gp_json_number(json, "new_calls", gain->calls[1]);
		gp_json_end(json);
	}
}

static void write_side(struct gp_json *json, const char *key, const struct gp_diff_side *side)
{
	gp_json_object(json, key);
	gp_json_text(json, "file", side->path);
	gp_json_text(json, "command", side->command);
	gp_json_text(json, "host", side->host);
	gp_machine_json(json, &side->machine);
	gp_json_end(json);
}

static void write_json(struct gp_json *json, const struct gp_diff *diff)
{
	gp_json_object(json, NULL);
	gp_json_unsigned(json, "schema", GP_SCHEMA);
	gp_json_text(json, "compares", diff->old.result ? "results" : "recordings");
	write_side(json, "old", &diff->old);
	write_side(json, "new", &diff->new);
	gp_json_texts(json, "warnings", (char **)diff->warnings->pdata, diff->warnings->len);
	gp_json_texts(json, "limits", (char **)diff->limits->pdata, diff->limits->len);
	gp_json_texts(json, "failures", (char **)diff->failures->pdata, diff->failures->len);
	gp_json_texts(json, "commands", (char **)diff->commands->pdata, diff->commands->len);
	gp_json_array(json, "functions");
	GP_EACH(const struct gp_gains, gains, diff->gains)
		write_gains(json, gains);
	gp_json_end(json);
	gp_json_array(json, "changes");
	for (unsigned i = 0; i < diff->changes->len; i++)
		write_change(json, diff, gp_diff_at(diff, i));
	gp_json_end(json);
	gp_json_end(json);
}

char *gp_diff_format(const struct gp_diff *diff, const struct gp_view_options *options)
{
	struct gp_view_options full = gp_view_defaults(options);
	GString *out = g_string_new(NULL);

	if (full.view == GP_VIEW_JSON)
		write_json(&(struct gp_json){ out, .layout = GP_JSON_INDENTED }, diff);
	else if (full.view == GP_VIEW_MARKDOWN)
		print_markdown(out, diff);
	else
		print_table(out, diff, &full);
	return g_string_free(out, FALSE);
}

struct gp_error *gp_diff_write(const struct gp_diff *diff, const struct gp_view_options *options,
			       struct gp_output *output)
{
	g_autofree char *text = gp_diff_format(diff, options);

	if (gp_diff_holds_memory(diff))
		gp_output_make_private(output);
	gp_output_write(output, text, strlen(text));
	return gp_output_commit(output);
}
