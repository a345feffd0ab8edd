/*
 * Taking the documents out of a file of JSON.
 *
 * json-c's objects take twenty times the memory of their text, which is too much for 100,000 rows
 * of --by, or for the calls of many spans. So the objects of every list named "by" or "top" are set
 * aside as text, and json-c is given their numbers instead. The reader then has them parsed one at
 * a time.
 */
#include "result/json_read.h"

#include <errno.h>
#include <stdio.h>

#define MAX_DOCUMENT_BYTES (256U << 20)
#define MAX_PARTS_BYTES (2ULL << 30)
#define MAX_NESTING 600 /* a tree takes two levels for each of its own */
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

bool gp_json_add_amount(json_object *object, const char *key, double *sum)
{
	json_object *member = json_object_object_get(object, key);
	double value = json_object_get_double(member);

	if (member && ((!json_object_is_type(member, json_type_int) &&
			!json_object_is_type(member, json_type_double)) ||
		       !(value >= 0 && value < 0x1p63)))
		return false;
	*sum += value;
	return true;
}

/* Just enough of JSON's syntax to find those objects. */
struct scanner {
	unsigned depth;
	unsigned list_depth; /* inside such a list; or 0 */
	bool in_string, escaped;
	uint64_t recent; /* the last eight bytes, without white space */
};

struct gp_json_file {
	FILE *stream;
	json_tokener *tokener;
	struct scanner scanner;
	GString *part;	  /* the one that is being set aside */
	GPtrArray *parts; /* char *, of the last document; NULL once parsed */
	size_t parts_bytes;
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
	file->part = g_string_new(NULL);
	file->parts = g_ptr_array_new_with_free_func(g_free);
	file->tokener = json_tokener_new_ex(MAX_NESTING);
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

static struct gp_error *skip_blanks(struct gp_json_file *file)
{
	while (file->end) {
		if (file->start == file->end)
			GP_TRY(refill(file));
		else if (g_ascii_isspace(file->chunk[file->start]))
			file->line += file->chunk[file->start++] == '\n';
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

static bool just_passed(const struct scanner *scanner, const char *text)
{
	uint64_t recent = scanner->recent;

	for (size_t i = strlen(text); i-- > 0; recent >>= 8)
		if ((char)recent != text[i])
			return false;
	return true;
}

static void scan(struct scanner *scanner, char c)
{
	if (scanner->in_string) {
		scanner->in_string = scanner->escaped || c != '"';
		scanner->escaped = !scanner->escaped && c == '\\';
	} else if (c == '"') {
		scanner->in_string = true;
	} else if (c == '{' || c == '[') {
		scanner->depth++;
		if (c == '[' && !scanner->list_depth &&
		    (just_passed(scanner, "\"by\":") || just_passed(scanner, "\"top\":")))
			scanner->list_depth = scanner->depth;
	} else if (c == '}' || c == ']') {
		if (scanner->depth-- == scanner->list_depth)
			scanner->list_depth = 0;
	}
	if (!g_ascii_isspace(c))
		scanner->recent = scanner->recent << 8 | (unsigned char)c;
}

/* Moves the rest of the chunk, or of the document, to `text` and to the parts. */
static void sift(struct gp_json_file *file, GString *text)
{
	struct scanner *scanner = &file->scanner;

	do {
		char c = file->chunk[file->start++];

		scan(scanner, c);
		if (!file->part->len &&
		    (c != '{' || !scanner->list_depth ||
		     scanner->depth != scanner->list_depth + 1 || scanner->in_string)) {
			g_string_append_c(text, c);
			continue;
		}
		/* json-c still gets each line's end, so that an error can name its line. */
		if (scanner->in_string || !g_ascii_isspace(c))
			g_string_append_c(file->part, c);
		else if (c == '\n')
			g_string_append_c(text, c);
		if (scanner->depth == scanner->list_depth) {
			g_string_append_printf(text, "%u", file->parts->len);
			g_ptr_array_add(file->parts, g_strndup(file->part->str, file->part->len));
			file->parts_bytes += file->part->len;
			g_string_truncate(file->part, 0);
		}
	} while (file->start < file->end && scanner->depth);
}

json_object *gp_json_file_part(struct gp_json_file *file, json_object *number)
{
	uint64_t index = (uint64_t)json_object_get_int64(number);
	g_autofree char *text =
		index < file->parts->len ? g_steal_pointer(&file->parts->pdata[index]) : NULL;

	/* A row's tree can be deeper than a new tokener would go. */
	json_tokener_reset(file->tokener);
	return text ? json_tokener_parse_ex(file->tokener, text, -1) : NULL;
}

struct gp_error *gp_json_file_next(struct gp_json_file *file, json_object **document, bool *cut)
{
	g_autoptr(GString) text = g_string_new(NULL);

	*document = NULL;
	*cut = false;
	GP_TRY(skip_blanks(file));
	if (!file->end)
		return NULL;
	if (file->chunk[file->start] != '{')
		return not_json(file, "expected a JSON object");
	json_tokener_reset(file->tokener);
	file->scanner = (struct scanner){ 0 };
	file->parts_bytes = 0;
	g_ptr_array_set_size(file->parts, 0);
	for (size_t size = 0;
	     size + file->part->len < MAX_DOCUMENT_BYTES && file->parts_bytes < MAX_PARTS_BYTES;
	     size += text->len) {
		enum json_tokener_error status;

		sift(file, g_string_truncate(text, 0));
		*document = json_tokener_parse_ex(file->tokener, text->str, (int)text->len);
		status = json_tokener_get_error(file->tokener);
		for (size_t i = 0; i < MIN(json_tokener_get_parse_end(file->tokener), text->len);
		     i++)
			file->line += text->str[i] == '\n';
		if (status == json_tokener_success)
			return NULL;
		if (status != json_tokener_continue)
			return not_json(file, json_tokener_error_desc(status));
		if (file->start == file->end)
			GP_TRY(refill(file));
		*cut = !file->end;
		if (*cut)
			return NULL;
	}
	return gp_error_new(GP_ERROR_LIMIT, NULL,
			    "holds a document of more than %u MiB, or more than %llu GiB of --by "
			    "rows and --top spans",
			    MAX_DOCUMENT_BYTES >> 20, MAX_PARTS_BYTES >> 30);
}

void gp_json_file_free(struct gp_json_file *file)
{
	if (!file)
		return;
	if (file->stream && file->stream != stdin)
		fclose(file->stream);
	json_tokener_free(file->tokener);
	g_string_free(file->part, TRUE);
	g_ptr_array_unref(file->parts);
	g_free(file);
}
