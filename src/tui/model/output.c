#include "output.h"

enum {
	LONGEST_LINE = 1024,
	ESCAPE = 0x1b,
};

void tui_output_clear(struct tui_output *output)
{
	for (size_t i = 0; i < TUI_OUTPUT_LINES; i++)
		if (output->ring[i])
			g_string_free(output->ring[i], TRUE);
	*output = (struct tui_output){ 0 };
}

static GString *open_line(struct tui_output *output)
{
	GString **line = &output->ring[output->ended % TUI_OUTPUT_LINES];

	if (!*line)
		*line = g_string_new(NULL);
	return *line;
}

static void add_text(struct tui_output *output, char byte)
{
	GString *line = open_line(output);

	if (byte == '\n') {
		output->ended++;
		g_string_truncate(open_line(output), 0);
		output->state = TUI_IN_TEXT;
	} else if (byte == '\r') {
		output->state = TUI_AFTER_RETURN;
	} else if (byte == '\b') {
		g_string_truncate(line, line->len ? line->len - 1 : 0);
	} else if (byte && byte != '\a') {
		/* A progress meter writes its line over and over. */
		if (output->state == TUI_AFTER_RETURN)
			g_string_truncate(line, 0);
		if (line->len < LONGEST_LINE && byte != ESCAPE)
			g_string_append_c(line, byte);
		output->state = byte == ESCAPE ? TUI_AFTER_ESCAPE : TUI_IN_TEXT;
	}
}

static void skip_sequence(struct tui_output *output, char byte)
{
	if (byte == ESCAPE)
		output->state = TUI_AFTER_ESCAPE;
	else if (output->state == TUI_IN_STRING)
		output->state = byte == '\a' ? TUI_IN_TEXT : TUI_IN_STRING;
	else if (output->state == TUI_IN_CONTROL)
		output->state = byte >= '@' ? TUI_IN_TEXT : TUI_IN_CONTROL;
	else if (byte == '[')
		output->state = TUI_IN_CONTROL;
	else if (byte == ']' || byte == 'P' || byte == '_' || byte == '^')
		output->state = TUI_IN_STRING;
	else if (byte >= '0')
		output->state = TUI_IN_TEXT;
}

/* A newline ends any sequence, so that a broken one hides a line at most. */
void tui_output_add(struct tui_output *output, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (output->state <= TUI_AFTER_RETURN || bytes[i] == '\n')
			add_text(output, bytes[i]);
		else
			skip_sequence(output, bytes[i]);
}

static uint64_t first_kept(const struct tui_output *output)
{
	return output->ended < TUI_OUTPUT_LINES ? 0 : output->ended - TUI_OUTPUT_LINES + 1;
}

int tui_output_length(const struct tui_output *output)
{
	const GString *open = output->ring[output->ended % TUI_OUTPUT_LINES];

	return (int)(output->ended - first_kept(output)) + (open && open->len);
}

const char *tui_output_line(const struct tui_output *output, int index)
{
	return output->ring[(first_kept(output) + index) % TUI_OUTPUT_LINES]->str;
}
