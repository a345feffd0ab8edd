/* What the JSON writers and readers of results share. */
#pragma once

#include "result/result.h"

#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* Null for NULL. Bytes that are not UTF-8 become \xNN, so that any parser takes the document. */
json_object *gp_json_text(const char *text);
/* An integer where it is one, and null for NaN. */
json_object *gp_json_number(long double number);
void gp_json_set(json_object *object, const char *key, json_object *value);
/* With a newline. Frees the object. */
void gp_json_append(GString *out, json_object *object, bool indented);

json_object *gp_json_machine(const struct gp_result_machine *machine);

/* NULL where the member is not there or has another type. */
json_object *gp_json_member(json_object *object, const char *key, enum json_type type);
const char *gp_json_string(json_object *object, const char *key);

/* A file of JSON documents, read one at a time. */
struct gp_json_file;

struct gp_error *gp_json_file_open(const char *path, struct gp_json_file **out);
/* Sets *document to NULL at the end. A last document that was cut short sets *cut instead. */
struct gp_error *gp_json_file_next(struct gp_json_file *file, json_object **document, bool *cut);
void gp_json_file_free(struct gp_json_file *file);
GP_AUTOPTR(gp_json_file)

/* A line of --spans, or an entry of `top`. New events are added to `result`. */
struct gp_error *gp_span_from_json(struct gp_result *result, json_object *object,
				   struct gp_result_span **out);
