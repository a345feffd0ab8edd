#include "perfdata/fields.h"

void gp_fields_init(struct gp_fields *fields)
{
	fields->items = g_array_new(FALSE, FALSE, sizeof(struct gp_field));
	fields->strings = g_string_chunk_new(512);
}

void gp_fields_clear(struct gp_fields *fields)
{
	g_array_unref(fields->items);
	g_string_chunk_free(fields->strings);
}

void gp_fields_reset(struct gp_fields *fields)
{
	g_array_set_size(fields->items, 0);
	g_string_chunk_clear(fields->strings);
}

void gp_fields_add(struct gp_fields *fields, const char *name, enum gp_field_type type,
		   uint64_t number)
{
	struct gp_field field = { .name = name, .type = type, .number = number };

	g_array_append_val(fields->items, field);
}

void gp_fields_add_text(struct gp_fields *fields, const char *name, const void *text, size_t size)
{
	struct gp_field field = {
		.name = name,
		.type = GP_FIELD_TEXT,
		.text = g_string_chunk_insert_len(fields->strings, text,
						  (gssize)strnlen(text, size)),
	};

	g_array_append_val(fields->items, field);
}

void gp_fields_add_hex(struct gp_fields *fields, const char *name, const uint8_t *bytes,
		       size_t size)
{
	static const char digits[] = "0123456789abcdef";
	g_autofree char *text = g_malloc(2 * size + 1);

	for (size_t i = 0; i < size; i++) {
		text[2 * i] = digits[bytes[i] >> 4];
		text[2 * i + 1] = digits[bytes[i] & 15];
	}
	text[2 * size] = '\0';
	gp_fields_add_text(fields, name, text, 2 * size);
}

const char *gp_fields_keep(struct gp_fields *fields, const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	return g_string_chunk_insert(fields->strings, text);
}
