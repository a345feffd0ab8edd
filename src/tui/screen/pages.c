/* The plainer views: the command's output, events, the command line, help, and leaving. */
#include "views.h"

#include "../model/browse.h"
#include "../model/events.h"
#include "../model/output.h"
#include "../model/session.h"
#include "../model/why.h"

#include <string.h>

enum {
	KEYS_WIDTH = 22,
	SOURCE_WIDTH = 11,
	WIDEST_EVENT = 40,
};

/* Gives the first row to show of a text that has `length`. */
static int scroll_text(struct tui_model *model, struct tui_area area, int length)
{
	struct tui_cursor *cursor = &model->browser->cursors[model->browser->view];

	model->browser->page = area.rows;
	model->browser->text_length = length;
	cursor->at = MIN(cursor->at, tui_view_length(model) - 1);
	return cursor->at;
}

static void draw_output_from(const struct tui_output *output, struct tui_area area, int first)
{
	for (int i = 0; i < area.rows && first + i < tui_output_length(output); i++) {
		struct tui_pen pen = tui_pen_at(area, i);

		tui_put(&pen, TUI_PLAIN, " ");
		tui_field(&pen, TUI_PLAIN, area.columns, tui_output_line(output, first + i));
	}
}

void tui_draw_output_panel(const struct tui_model *model, struct tui_area area)
{
	struct tui_pen rule = tui_rule(tui_cut_top(&area, 1), "Output");

	tui_end_rule(&rule);
	draw_output_from(model->output, area, MAX(tui_output_length(model->output) - area.rows, 0));
}

void tui_draw_output(struct tui_model *model, struct tui_area area)
{
	int length = tui_output_length(model->output), first;
	struct tui_pen pen = tui_heading(&area);

	if (!model->browser->output_scrolled)
		model->browser->cursors[TUI_OUTPUT].at = INT_MAX;
	first = scroll_text(model, area, length);
	tui_put(&pen, TUI_BAND, " stdout and stderr");
	if (length > area.rows)
		tui_printf(&pen, TUI_BAND, ", lines %d to %d of %d", first + 1, first + area.rows,
			   length);
	draw_output_from(model->output, area, first);
	if (!length)
		tui_draw_message(area,
				 gp_spec_command(model->session->setup->spec)
					 ? "The command has written nothing."
					 : "Only a command that was started here writes here.");
}

static void draw_event(const struct tui_model *model, struct tui_pen *pen, int row, void *unused)
{
	const struct tui_event *event = &g_array_index(model->picker->rows, struct tui_event, row);
	bool chosen = g_ptr_array_find(model->picker->chosen, event->name, NULL);

	tui_put(pen, chosen ? TUI_GOOD : TUI_DIM, chosen ? "[x] " : "[ ] ");
	tui_field(pen, event->unavailable ? TUI_DIM : TUI_PLAIN,
		  MIN(pen->end * 2 / 5, WIDEST_EVENT), event->name);
	tui_put(pen, TUI_PLAIN, " ");
	tui_field(pen, TUI_DIM, SOURCE_WIDTH, event->source);
	tui_field(pen, event->unavailable ? TUI_WARNING : TUI_DIM, pen->end,
		  event->unavailable ? event->unavailable : event->description);
}

void tui_draw_events(struct tui_model *model, struct tui_area area)
{
	struct tui_pen pen = tui_heading(&area);

	tui_put(&pen, TUI_BAND,
		model->picker->chosen->len ? " Counting:" : " Counting the default events");
	for (unsigned i = 0; i < model->picker->chosen->len; i++)
		tui_printf(&pen, TUI_BAND, " %s", (const char *)model->picker->chosen->pdata[i]);
	tui_draw_rows(model, area, draw_event, NULL);
}

struct text_row {
	enum tui_style style;
	char *key, *text; /* the key may be NULL */
};

static void clear_text_row(void *data)
{
	g_free(((struct text_row *)data)->key);
	g_free(((struct text_row *)data)->text);
}

static GArray *text_new(void)
{
	GArray *rows = g_array_new(FALSE, FALSE, sizeof(struct text_row));

	g_array_set_clear_func(rows, clear_text_row);
	return rows;
}

static void add_text(GArray *rows, int width, enum tui_style style, const char *key,
		     const char *text)
{
	g_autoptr(GPtrArray) lines =
		tui_wrap(*text ? text : " ", width - 2 - (key ? KEYS_WIDTH : 0));

	for (unsigned i = 0; i < lines->len; i++) {
		struct text_row row = { style, g_strdup(i && key ? "" : key),
					g_strdup(lines->pdata[i]) };

		g_array_append_val(rows, row);
	}
}

static void draw_text(struct tui_model *model, struct tui_area area, const GArray *rows)
{
	int first = scroll_text(model, area, (int)rows->len);

	for (int i = 0; i < area.rows && first + i < (int)rows->len; i++) {
		const struct text_row *row = &g_array_index(rows, struct text_row, first + i);
		struct tui_pen pen = tui_pen_at(area, i);

		tui_put(&pen, TUI_PLAIN, " ");
		if (row->key)
			tui_field(&pen, TUI_ACCENT, KEYS_WIDTH, row->key);
		tui_put(&pen, row->style, row->text);
	}
}

/* Broken with backslashes, so that it can be copied from the screen into a shell. */
static void add_command(GArray *rows, int width, const char *command)
{
	g_autofree char *printable = gp_printable(command);
	g_autoptr(GString) line = g_string_new(NULL);
	bool quoted = false;

	for (const char *word = printable, *at = word; *word; at++) {
		g_autofree char *text = NULL;

		quoted ^= *at == '\'' && (quoted || at == printable || at[-1] != '\\');
		if (*at && (*at != ' ' || quoted))
			continue;
		text = g_strndup(word, at - word);
		if (line->len && tui_width(line->str) + tui_width(text) + 5 > width) {
			add_text(rows, width, TUI_STRONG, NULL, g_string_append(line, " \\")->str);
			g_string_assign(line, " ");
		}
		g_string_append_printf(line, "%s%s", line->len ? " " : "", text);
		word = at + (*at != '\0');
	}
	add_text(rows, width, TUI_STRONG, NULL, line->str);
}

void tui_draw_command(struct tui_model *model, struct tui_area area)
{
	g_autofree char *stat = tui_command_line(model, GP_FOR_STAT);
	g_autofree char *record = tui_command_line(model, GP_FOR_RECORD);
	const GPtrArray *warnings = model->session->snapshot->warnings;
	g_autoptr(GArray) rows = text_new();

	add_text(rows, area.columns, TUI_DIM, NULL, "\nTo count the same; also printed on exit:\n");
	add_command(rows, area.columns, stat);
	add_text(rows, area.columns, TUI_DIM, NULL, "\nTo sample inside the same gates:\n");
	add_command(rows, area.columns, record);
	if (warnings->len)
		add_text(rows, area.columns, TUI_DIM, NULL, "\nNotes on this profile:");
	for (unsigned i = 0; i < warnings->len; i++)
		add_text(rows, area.columns, TUI_WARNING, NULL, warnings->pdata[i]);
	draw_text(model, area, rows);
}

void tui_draw_why(struct tui_model *model, struct tui_area area)
{
	g_auto(GStrv) lines = g_strsplit(tui_why_text(model->why), "\n", -1);
	g_autoptr(GArray) rows = text_new();

	for (char **line = lines; *line; line++) {
		struct text_row row = { line == lines ? TUI_STRONG : TUI_PLAIN, NULL,
					g_strdup(*line) };

		/* Wrapping would upset the columns of a line that fits. */
		if (tui_width(*line) < area.columns) {
			g_array_append_val(rows, row);
		} else {
			add_text(rows, area.columns, row.style, NULL, *line);
			g_free(row.text);
		}
	}
	draw_text(model, area, rows);
}

void tui_draw_help(struct tui_model *model, struct tui_area area)
{
	g_autoptr(GArray) rows = text_new();
	const struct tui_key *key;
	const char *section = "";

	add_text(rows, area.columns, TUI_PLAIN, NULL,
		 "A gate is a switch: events count only while it is open, and each opening is a "
		 "span. Find the hot code, put a gate on it, and read what a span costs. 'probe' "
		 "is the gate's own cost a span, already taken off. Rows, tabs and the legend "
		 "can be clicked.");
	for (size_t i = 0; (key = tui_key_at(i)); i++) {
		if (!g_str_equal(key->section, section)) {
			section = key->section;
			add_text(rows, area.columns, TUI_PLAIN, NULL, "");
			add_text(rows, area.columns, TUI_STRONG, NULL, section);
		}
		if (key->help)
			add_text(rows, area.columns, TUI_PLAIN, key->names, key->help);
	}
	draw_text(model, area, rows);
}

void tui_draw_leaving(struct tui_model *model, struct tui_area area)
{
	g_autofree char *end = tui_key_for(tui_leave, 1), *detach = tui_key_for(tui_leave, 0);

	tui_draw_message(
		area,
		"The command is still running.\n\nPress %s to end it with SIGTERM,\nor %s to "
		"take the gates off and leave it running.",
		end, detach);
}
