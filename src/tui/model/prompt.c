/* A line of text being typed, with the editing keys of a shell. */
#include "prompt.h"

#include <string.h>

void tui_ask(struct tui_model *model, struct tui_prompt prompt, const char *text)
{
	prompt.text = g_string_assign(model->dialog->prompt.text, text);
	prompt.caret = prompt.text->len;
	model->dialog->prompt = prompt;
}

static bool is_one_of(const char *key, const char *first, const char *second)
{
	return g_str_equal(key, first) || g_str_equal(key, second);
}

static size_t before(const struct tui_prompt *prompt)
{
	const char *text = prompt->text->str;
	const char *previous = g_utf8_find_prev_char(text, text + prompt->caret);

	return previous ? (size_t)(previous - text) : 0;
}

static size_t after(const struct tui_prompt *prompt)
{
	const char *text = prompt->text->str;

	return text[prompt->caret]
		       ? (size_t)(g_utf8_find_next_char(text + prompt->caret, NULL) - text)
		       : prompt->caret;
}

static size_t word_before(const struct tui_prompt *prompt)
{
	size_t at = prompt->caret;

	while (at && prompt->text->str[at - 1] == ' ')
		at--;
	while (at && prompt->text->str[at - 1] != ' ')
		at--;
	return at;
}

static void erase(struct tui_prompt *prompt, size_t from, size_t to)
{
	g_string_erase(prompt->text, (gssize)from, (gssize)(to - from));
	prompt->caret = from;
}

static bool move(struct tui_prompt *prompt, const char *key)
{
	if (is_one_of(key, "Left", "^B"))
		prompt->caret = before(prompt);
	else if (is_one_of(key, "Right", "^F"))
		prompt->caret = after(prompt);
	else if (is_one_of(key, "Home", "^A"))
		prompt->caret = 0;
	else if (is_one_of(key, "End", "^E"))
		prompt->caret = prompt->text->len;
	else
		return false;
	return true;
}

static bool edit(struct tui_prompt *prompt, const char *key)
{
	const char *typed = g_str_equal(key, "Space") ? " " : key;

	if (g_utf8_strlen(typed, -1) == 1) {
		g_string_insert(prompt->text, (gssize)prompt->caret, typed);
		prompt->caret += strlen(typed);
	} else if (g_str_equal(key, "Backspace")) {
		erase(prompt, before(prompt), prompt->caret);
	} else if (is_one_of(key, "Delete", "^D")) {
		erase(prompt, prompt->caret, after(prompt));
	} else if (is_one_of(key, "^W", "^U")) {
		erase(prompt, key[1] == 'W' ? word_before(prompt) : 0, prompt->caret);
	} else if (g_str_equal(key, "^K")) {
		erase(prompt, prompt->caret, prompt->text->len);
	} else {
		return false;
	}
	return true;
}

bool tui_prompt_key(struct tui_model *model, const char *key)
{
	static const char *const passed_on[] = { "Up",	      "Down", "PgUp", "PgDn", "WheelUp",
						 "WheelDown", "^L",   "^Z",   NULL };
	struct tui_prompt *prompt = &model->dialog->prompt;

	if (!prompt->label || g_strv_contains(passed_on, key))
		return false;
	if (g_str_equal(key, "Enter")) {
		g_autofree char *text = g_strdup(prompt->text->str);

		prompt->label = NULL;
		prompt->accept(model, prompt->verbatim ? text : g_strstrip(text));
	} else if (is_one_of(key, "Esc", "^C")) {
		prompt->label = NULL;
		if (prompt->change)
			prompt->change(model, "");
	} else if (!move(prompt, key) && edit(prompt, key) && prompt->change) {
		prompt->change(model, prompt->text->str);
	}
	return true;
}

static void G_GNUC_PRINTF(3, 0)
	set_message(struct tui_model *model, bool refusal, const char *format, va_list arguments)
{
	char *text = g_strdup_vprintf(format, arguments);

	g_free(model->dialog->message);
	model->dialog->message = text;
	model->dialog->message_is_refusal = refusal;
}

void tui_say(struct tui_model *model, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	set_message(model, false, format, arguments);
	va_end(arguments);
}

void tui_refuse(struct tui_model *model, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	set_message(model, true, format, arguments);
	va_end(arguments);
}

void tui_refuse_with(struct tui_model *model, struct gp_error *error)
{
	g_autofree char *text = tui_explain(error);

	tui_refuse(model, "%s", text);
	gp_error_free(error);
}

struct tui_dialog *tui_dialog_new(void)
{
	struct tui_dialog *dialog = g_new0(struct tui_dialog, 1);

	dialog->prompt.text = g_string_new(NULL);
	return dialog;
}

void tui_dialog_free(struct tui_dialog *dialog)
{
	g_string_free(dialog->prompt.text, TRUE);
	g_free(dialog->message);
	g_free(dialog);
}
