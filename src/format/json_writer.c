#include "format/json_writer.h"

#include "base/output.h"
#include "format/escape.h"
#include "format/number.h"

#include <math.h>

#define LINE_SEPARATOR 0x2028
#define PARAGRAPH_SEPARATOR 0x2029

static void append_quoted(const struct gp_json *json, const char *text)
{
	size_t plain = gp_plain_length(text);
	GString *out = json->out;

	g_string_append_c(out, '"');
	g_string_append_len(out, text, (gssize)plain);
	for (const char *at = text + plain; *at;) {
		gunichar c = g_utf8_get_char_validated(at, -1);

		if (!g_unichar_validate(c)) {
			if (json->replace_invalid)
				g_string_append(out, "\ufffd");
			else
				g_string_append_printf(out, "\\\\x%02x", (unsigned char)*at);
			at++;
			continue;
		}
		if (c == '"' || c == '\\')
			g_string_append_c(out, '\\');
		/* Some readers of JSON lines end a line at the two separators as well. */
		if (g_unichar_iscntrl(c) || c == LINE_SEPARATOR || c == PARAGRAPH_SEPARATOR)
			g_string_append_printf(out, "\\u%04x", c);
		else
			g_string_append_unichar(out, c);
		at = g_utf8_next_char(at);
	}
	g_string_append_c(out, '"');
}

static bool breaks_lines(const struct gp_json *json)
{
	return json->layout == GP_JSON_INDENTED && json->depth && !json->one_line_depth;
}

static void new_line(const struct gp_json *json, unsigned indent)
{
	g_string_append_c(json->out, '\n');
	for (unsigned i = 0; i < indent; i++)
		g_string_append_len(json->out, "  ", 2);
}

static void begin_value(struct gp_json *json, const char *key)
{
	bool spaced = json->layout != GP_JSON_COMPACT;

	if (json->needs_comma)
		g_string_append_c(json->out, ',');
	if (breaks_lines(json))
		new_line(json, json->depth);
	else if (json->needs_comma && spaced)
		g_string_append_c(json->out, ' ');
	json->needs_comma = true;
	if (key) {
		append_quoted(json, key);
		g_string_append_len(json->out, ": ", spaced ? 2 : 1);
	}
}

static void begin_container(struct gp_json *json, const char *key, bool is_array)
{
	begin_value(json, key);
	g_string_append_c(json->out, is_array ? '[' : '{');
	json->arrays = json->arrays << 1 | is_array;
	json->depth++;
	json->needs_comma = false;
}

void gp_json_object(struct gp_json *json, const char *key)
{
	begin_container(json, key, false);
}

void gp_json_array(struct gp_json *json, const char *key)
{
	begin_container(json, key, true);
}

void gp_json_one_line(struct gp_json *json)
{
	if (!json->one_line_depth)
		json->one_line_depth = json->depth;
}

void gp_json_end(struct gp_json *json)
{
	if (breaks_lines(json) && json->needs_comma)
		new_line(json, json->depth - 1);
	g_string_append_c(json->out, json->arrays & 1 ? ']' : '}');
	if (json->one_line_depth == json->depth)
		json->one_line_depth = 0;
	json->arrays >>= 1;
	json->needs_comma = --json->depth > 0;
	if (!json->depth)
		g_string_append_c(json->out, '\n');
	gp_output_drain_if_long(json->output, json->out);
}

void gp_json_raw(struct gp_json *json, const char *key, const char *value)
{
	begin_value(json, key);
	g_string_append(json->out, value);
}

void gp_json_text(struct gp_json *json, const char *key, const char *text)
{
	begin_value(json, key);
	if (text)
		append_quoted(json, text);
	else
		g_string_append(json->out, "null");
}

void gp_json_texts(struct gp_json *json, const char *key, char *const *texts, size_t count)
{
	gp_json_array(json, key);
	for (size_t i = 0; i < count; i++)
		gp_json_text(json, NULL, texts[i]);
	gp_json_end(json);
}

void gp_json_unsigned(struct gp_json *json, const char *key, uint64_t number)
{
	begin_value(json, key);
	gp_append_decimal(json->out, number);
}

void gp_json_signed(struct gp_json *json, const char *key, int64_t number)
{
	begin_value(json, key);
	if (number < 0)
		g_string_append_c(json->out, '-');
	gp_append_decimal(json->out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

void gp_json_number(struct gp_json *json, const char *key, long double number)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (!isfinite((double)number)) {
		gp_json_text(json, key, NULL);
	} else if (number >= 0 && number <= UINT64_MAX && number == (uint64_t)number) {
		gp_json_unsigned(json, key, (uint64_t)number);
	} else {
		/* The short form where it reads back the same: 0.1, not 0.10000000000000001. */
		g_ascii_formatd(text, sizeof(text), "%.15g", (double)number);
		if (g_ascii_strtod(text, NULL) != (double)number)
			g_ascii_dtostr(text, sizeof(text), (double)number);
		gp_json_raw(json, key, text);
	}
}

void gp_json_hex(struct gp_json *json, const char *key, uint64_t number)
{
	gp_json_raw(json, key, "\"0x");
	gp_append_hex(json->out, number);
	g_string_append_c(json->out, '"');
}

void gp_json_bool(struct gp_json *json, const char *key, bool value)
{
	gp_json_raw(json, key, value ? "true" : "false");
}

void gp_json_field(struct gp_json *json, const struct gp_field *field)
{
	if (field->type == GP_FIELD_TEXT)
		gp_json_text(json, field->name, field->text);
	else if (field->type == GP_FIELD_ADDRESS)
		gp_json_hex(json, field->name, field->number);
	else if (field->type == GP_FIELD_FLAG)
		gp_json_bool(json, field->name, field->number);
	else if (field->type == GP_FIELD_SIGNED)
		gp_json_signed(json, field->name, (int64_t)field->number);
	else
		gp_json_unsigned(json, field->name, field->number);
}

void gp_json_optional_text(struct gp_json *json, const char *key, const char *text)
{
	if (text)
		gp_json_text(json, key, text);
}

void gp_json_optional_number(struct gp_json *json, const char *key, long double number)
{
	if (number > 0)
		gp_json_number(json, key, number);
}
