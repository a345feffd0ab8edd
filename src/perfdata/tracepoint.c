/*
 * Only a format's field lines are read. libtraceevent would also evaluate its print expression,
 * which it trusts to come from a kernel; here it comes from anyone's file.
 */
#include "perfdata/tracepoint.h"

#include "base/text.h"

#define MAX_FIELDS 512
#define MAX_ELEMENTS 64 /* a longer array is shown as bytes */

struct trace_field {
	char *name;
	uint32_t offset, size;
	uint32_t elements; /* of an array whose length is given */
	enum {
		IN_PLACE,
		DATA_LOC, /* a length and an offset, from the payload's start */
		REL_LOC,  /* the same, from the field's end */
	} place;
	bool is_array, is_text, is_signed, is_pointer;
};

static void clear_field(void *field)
{
	g_free(((struct trace_field *)field)->name);
}

static void free_format(void *data)
{
	struct gp_trace_format *format = data;

	g_free(format->name);
	g_array_unref(format->fields);
	g_free(format);
}

GHashTable *gp_trace_formats_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, free_format);
}

static uint32_t number_after(const char *line, const char *label)
{
	const char *at = strstr(line, label);

	return at ? (uint32_t)g_ascii_strtoull(at + strlen(label), NULL, 10) : 0;
}

/* "field:char prev_comm[16];	offset:8;	size:16;	signed:1;" */
static void add_field(struct gp_trace_format *format, const char *line)
{
	const char *rest = line + strcspn(line, ";");
	g_autofree char *declared = g_strchomp(g_strndup(line, (size_t)(rest - line)));
	char *bracket = strrchr(declared, '['), *name;
	struct trace_field field = {
		.offset = number_after(rest, "offset:"),
		.size = number_after(rest, "size:"),
		.is_signed = number_after(rest, "signed:"),
		.is_array = bracket,
		.is_pointer = strchr(declared, '*'),
		.elements = bracket ? number_after(bracket, "[") : 0,
	};

	if (bracket && g_str_has_suffix(declared, "]"))
		*bracket = '\0';
	name = declared + strlen(declared);
	while (name > declared && gp_is_word_character(name[-1]))
		name--;
	if (!*name || g_str_has_prefix(name, "common_") || format->fields->len >= MAX_FIELDS)
		return;
	field.name = g_strdup(name);
	*name = '\0';
	if (strstr(declared, "__data_loc"))
		field.place = DATA_LOC;
	else if (strstr(declared, "__rel_loc"))
		field.place = REL_LOC;
	field.is_array |= field.place != IN_PLACE || field.size == 0;
	field.is_text = field.is_array && !field.is_pointer && strstr(declared, "char") &&
			!strstr(declared, "unsigned");
	g_array_append_val(format->fields, field);
}

static void add_format(GHashTable *formats, const char *system, struct gp_cursor in)
{
	g_autofree char *text = g_strndup((const char *)in.at, gp_cursor_left(&in));
	struct gp_trace_format *format = g_new0(struct gp_trace_format, 1);
	char *rest = text;
	uint32_t id = 0;

	format->fields = g_array_new(FALSE, FALSE, sizeof(struct trace_field));
	g_array_set_clear_func(format->fields, clear_field);
	while (rest) {
		char *line = g_strstrip(strsep(&rest, "\n"));

		if (g_str_has_prefix(line, "name:") && !format->name)
			format->name = g_strdup_printf("%.255s:%s", system, g_strchug(line + 5));
		else if (g_str_has_prefix(line, "ID:"))
			id = number_after(line, "ID:");
		else if (g_str_has_prefix(line, "field:"))
			add_field(format, line + 6);
		else if (g_str_has_prefix(line, "print fmt:"))
			break;
	}
	if (format->name)
		g_hash_table_insert(formats, GUINT_TO_POINTER(id), format);
	else
		free_format(format);
}

static void add_system(GHashTable *formats, const char *system, struct gp_cursor *in)
{
	for (uint32_t count = gp_cursor_u32(in); count > 0 && !in->overrun; count--)
		add_format(formats, system, gp_cursor_part(in, gp_cursor_u64(in)));
}

void gp_trace_formats_read(GHashTable *formats, struct gp_cursor *in)
{
	static const char magic[] = "\x17\x08\x44tracing";
	const void *start = gp_cursor_take(in, strlen(magic));

	if (!start || memcmp(start, magic, strlen(magic)) != 0) {
		in->overrun = true;
		return;
	}
	gp_cursor_string(in); /* version */
	in->swap = (gp_cursor_u8(in) != 0) != (G_BYTE_ORDER == G_BIG_ENDIAN);
	gp_cursor_take(in, 1 + 4); /* the sizes of a long and of a page */
	for (int i = 0; i < 2; i++) {
		gp_cursor_string(in); /* header_page, header_event */
		gp_cursor_take(in, gp_cursor_u64(in));
	}
	add_system(formats, "ftrace", in);
	for (uint32_t systems = gp_cursor_u32(in); systems > 0 && !in->overrun; systems--) {
		const char *system = gp_cursor_string(in);

		add_system(formats, system, in);
	}
}

static bool is_number_size(size_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

static void add_number(const struct trace_field *field, const char *name, struct gp_cursor in,
		       struct gp_fields *out)
{
	size_t size = gp_cursor_left(&in);
	unsigned unused = (64 - 8 * (unsigned)size) % 64;
	uint64_t value = size == 8   ? gp_cursor_u64(&in)
			 : size == 4 ? gp_cursor_u32(&in)
			 : size == 2 ? gp_cursor_u16(&in)
				     : gp_cursor_u8(&in);

	if (field->is_pointer)
		gp_fields_add(out, name, GP_FIELD_ADDRESS, value);
	else if (field->is_signed)
		gp_fields_add(out, name, GP_FIELD_SIGNED,
			      (uint64_t)((int64_t)(value << unused) >> unused));
	else
		gp_fields_add(out, name, GP_FIELD_UNSIGNED, value);
}

static void add_value(const struct trace_field *field, struct gp_cursor in, struct gp_fields *out)
{
	size_t size = gp_cursor_left(&in);
	size_t each =
		field->elements && field->elements <= MAX_ELEMENTS ? size / field->elements : 0;

	if (field->is_text)
		gp_fields_add_text(out, field->name, in.at, size);
	else if (!field->is_array && is_number_size(size))
		add_number(field, field->name, in, out);
	else if (each > 1 && is_number_size(each))
		for (uint32_t i = 0; i < field->elements; i++)
			add_number(field, gp_fields_keep(out, "%s[%u]", field->name, i),
				   gp_cursor_part(&in, each), out);
	else
		gp_fields_add_hex(out, field->name, in.at, size);
}

static struct gp_cursor locate(const struct trace_field *field, struct gp_cursor payload)
{
	struct gp_cursor in = payload;
	uint32_t location;

	gp_cursor_take(&in, field->offset);
	if (field->place == IN_PLACE)
		return in.overrun ? in
				  : gp_cursor_part(&in,
						   field->size ? field->size : gp_cursor_left(&in));
	location = gp_cursor_u32(&in);
	if (in.overrun)
		return in;
	if (field->place == DATA_LOC)
		in = payload;
	return gp_cursor_take(&in, location & 0xffff) ? gp_cursor_part(&in, location >> 16) : in;
}

void gp_trace_decode(const struct gp_trace_format *format, struct gp_cursor payload,
		     struct gp_fields *out)
{
	const uint8_t *described = payload.at + MIN(gp_cursor_left(&payload), 8);

	for (size_t i = 0; i < format->fields->len; i++) {
		const struct trace_field *field =
			&g_array_index(format->fields, struct trace_field, i);
		struct gp_cursor value = locate(field, payload);

		if (value.overrun)
			continue;
		described = MAX(described, value.end);
		add_value(field, value, out);
	}
	/* More than any padding: user_events carry their own encoding after the declared fields. */
	if (payload.end - described >= 16)
		gp_fields_add_hex(out, "undeclared", described, (size_t)(payload.end - described));
}
