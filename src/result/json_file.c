/* Taking the documents out of a file of JSON. */
#include "result/json_read.h"

#include <errno.h>
#include <stdio.h>

#define MAX_DOCUMENT_BYTES (256U << 20)
#define CHUNK_BYTES 16384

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
