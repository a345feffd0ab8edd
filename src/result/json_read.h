/* Reading results, and the lines of --spans, with json-c. */
#pragma once

#include "result/result.h"

#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* NULL where the member is not there or has another type. */
json_object *gp_json_member(json_object *object, const char *key, enum json_type type);
const char *gp_json_string(json_object *object, const char *key);
/* Adds a member that is a number from 0 up, null or not there. Returns false for any other. */
bool gp_json_add_amount(json_object *object, const char *key, double *sum);

/* A file of JSON documents, read one at a time. */
struct gp_json_file;

struct gp_error *gp_json_file_open(const char *path, struct gp_json_file **out);
/* Sets *document to NULL at the end. A last document that was cut short sets *cut instead. */
struct gp_error *gp_json_file_next(struct gp_json_file *file, json_object **document, bool *cut);
/*
 * An item of a list named "by" or "top" is a number. This gives its object, once; NULL if that is
 * no JSON.
 */
json_object *gp_json_file_part(struct gp_json_file *file, json_object *number);
void gp_json_file_free(struct gp_json_file *file);
GP_AUTOPTR(gp_json_file)

/* The document that `file` gave last. */
struct gp_error *gp_result_from_json(struct gp_json_file *file, json_object *object,
				     struct gp_result **out);
/* A line of --spans, or an entry of `top`. New events are added to `result`. */
struct gp_error *gp_span_from_json(struct gp_result *result, json_object *object,
				   struct gp_result_span **out);
