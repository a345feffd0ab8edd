#include "result/json.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

#define MAX_DOCUMENT_BYTES (256U << 20)
#define CHUNK_BYTES 16384

json_object *gp_json_text(const char *text)
{
	g_autofree char *printable = NULL;

	if (!text)
		return NULL;
	if (g_utf8_validate(text, -1, NULL))
		return json_object_new_string(text);
	printable = gp_printable(text);
	return json_object_new_string(printable);
}

json_object *gp_json_number(long double number)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	if (!isfinite((double)number))
		return NULL;
	if (number == truncl(number) && number >= INT64_MIN && number <= UINT64_MAX)
		return number < 0 ? json_object_new_int64((int64_t)number)
				  : json_object_new_uint64((uint64_t)number);
	/* The short form where it reads back the same: 0.1, not 0.10000000000000001. */
	g_ascii_formatd(text, sizeof(text), "%.15g", (double)number);
	if (g_ascii_strtod(text, NULL) != (double)number)
		g_ascii_dtostr(text, sizeof(text), (double)number);
	return json_object_new_double_s((double)number, text);
}

void gp_json_set(json_object *object, const char *key, json_object *value)
{
	g_autofree char *printable = g_utf8_validate(key, -1, NULL) ? NULL : gp_printable(key);

	json_object_object_add(object, printable ? printable : key, value);
}

void gp_json_append(GString *out, json_object *object, bool indented)
{
	int flags = JSON_C_TO_STRING_NOSLASHESCAPE |
		    (indented ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : 0);

	g_string_append(out, json_object_to_json_string_ext(object, flags));
	g_string_append_c(out, '\n');
	json_object_put(object);
}

json_object *gp_json_member(json_object *object, const char *key, enum json_type type)
{
	json_object *member = json_object_object_get(object, key);

	return json_object_is_type(member, type) ? member : NULL;
}

const char *gp_json_string(json_object *object, const char *key)
{
	return json_object_get_string(gp_json_member(object, key, json_type_string));
}

struct gp_json_file {
	FILE *stream;
	json_tokener *tokener;
	unsigned line;
	size_t start, end; /* the part of `chunk` that is not parsed yet */
	char chunk[CHUNK_BYTES];
};

static struct gp_error *refill(struct gp_json_file *file)
{
	file->start = 0;
	file->end = fread(file->chunk, 1, sizeof(file->chunk), file->stream);
	return ferror(file->stream) ? gp_error_errno(errno, NULL, "cannot be read") : NULL;
}

static bool starts_with(const struct gp_json_file *file, const char *bytes)
{
	return file->end >= strlen(bytes) && !memcmp(file->chunk, bytes, strlen(bytes));
}

struct gp_error *gp_json_file_open(const char *path, struct gp_json_file **out)
{
	g_autoptr(gp_json_file) file = g_new0(struct gp_json_file, 1);

	file->line = 1;
	file->tokener = json_tokener_new();
	file->stream = g_str_equal(path, "-") ? stdin : fopen(path, "re");
	if (!file->stream)
		return gp_error_errno(errno, NULL, "cannot be opened");
	GP_TRY(refill(file));
	if (starts_with(file, "\xff\xfe") || starts_with(file, "\xfe\xff"))
		return gp_error_new(GP_ERROR_FORMAT, "convert it: iconv -f UTF-16 -t UTF-8",
				    "is UTF-16 text, and JSON is UTF-8");
	if (starts_with(file, "PERFILE2"))
		return gp_error_new(GP_ERROR_FORMAT,
				    "'gateprof stat --json -o FILE' writes a result",
				    "is a recording, not a result");
	if (starts_with(file, "\xef\xbb\xbf"))
		file->start = 3;
	*out = g_steal_pointer(&file);
	return NULL;
}

static void consume(struct gp_json_file *file, size_t length)
{
	for (; length; length--)
		file->line += file->chunk[file->start++] == '\n';
}

static struct gp_error *skip_blanks(struct gp_json_file *file)
{
	while (file->end) {
		if (file->start == file->end)
			GP_TRY(refill(file));
		else if (g_ascii_isspace(file->chunk[file->start]))
			consume(file, 1);
		else
			break;
	}
	return NULL;
}

static struct gp_error *not_json(const struct gp_json_file *file, const char *why)
{
	return gp_error_new(GP_ERROR_FORMAT,
			    "'gateprof stat --json -o FILE' writes a result, apart from the "
			    "command's own output",
			    "is not a gateprof result: line %u: %s", file->line, why);
}

struct gp_error *gp_json_file_next(struct gp_json_file *file, json_object **document, bool *cut)
{
	*document = NULL;
	*cut = false;
	GP_TRY(skip_blanks(file));
	if (!file->end)
		return NULL;
	if (file->chunk[file->start] != '{')
		return not_json(file, "expected a JSON object");
	json_tokener_reset(file->tokener);
	for (size_t size = 0; size < MAX_DOCUMENT_BYTES; size += CHUNK_BYTES) {
		enum json_tokener_error status;

		*document = json_tokener_parse_ex(file->tokener, file->chunk + file->start,
						  (int)(file->end - file->start));
		status = json_tokener_get_error(file->tokener);
		consume(file,
			MIN(json_tokener_get_parse_end(file->tokener), file->end - file->start));
		if (status == json_tokener_success)
			return NULL;
		if (status != json_tokener_continue)
			return not_json(file, json_tokener_error_desc(status));
		GP_TRY(refill(file));
		*cut = !file->end;
		if (*cut)
			return NULL;
	}
	return gp_error_new(GP_ERROR_LIMIT, NULL, "holds a document of more than %u MiB",
			    MAX_DOCUMENT_BYTES >> 20);
}

void gp_json_file_free(struct gp_json_file *file)
{
	if (!file)
		return;
	if (file->stream && file->stream != stdin)
		fclose(file->stream);
	json_tokener_free(file->tokener);
	g_free(file);
}
