/*
 * The JSON writer. It appends text as it goes and builds no tree, so a document of any size takes
 * little memory.
 *
 *	struct gp_json json = { .out = text, .layout = GP_JSON_INDENTED };
 *
 *	gp_json_object(&json, NULL);
 *	gp_json_text(&json, "name", name);
 *	gp_json_end(&json);
 *
 * `key` names the member in an object, and is NULL in an array and for the document itself.
 */
#pragma once

#include <gateprof/output.h>
#include <gateprof/recording.h>
#include <glib.h>

enum gp_json_layout {
	GP_JSON_COMPACT,  /* one line */
	GP_JSON_SPACED,	  /* one line, with a space after each comma and colon */
	GP_JSON_INDENTED, /* a line for each member */
};

struct gp_json {
	GString *out;
	struct gp_output *output; /* if not NULL, `out` is emptied into it whenever it grows long */
	enum gp_json_layout layout;
	bool replace_invalid; /* bytes that are not UTF-8 become U+FFFD, and not the text \xNN */

	/* The writer's own. */
	unsigned depth;		 /* at most 64 */
	unsigned one_line_depth; /* of the outermost container that is on one line; or 0 */
	uint64_t arrays;	 /* a bit for each open container, the innermost lowest */
	bool needs_comma;
};

void gp_json_object(struct gp_json *json, const char *key);
void gp_json_array(struct gp_json *json, const char *key);
/* Keeps the container that was just opened on one line, with all that is inside it. */
void gp_json_one_line(struct gp_json *json);
/* Closes the innermost container. A newline follows the outermost. */
void gp_json_end(struct gp_json *json);

/* NULL is written as null. */
void gp_json_text(struct gp_json *json, const char *key, const char *text);
/* An array of the `count` texts. */
void gp_json_texts(struct gp_json *json, const char *key, char *const *texts, size_t count);
/* An integer where it is one, and null where it is not finite. */
void gp_json_number(struct gp_json *json, const char *key, long double number);
void gp_json_unsigned(struct gp_json *json, const char *key, uint64_t number);
void gp_json_signed(struct gp_json *json, const char *key, int64_t number);
/* A string such as "0x7f00", since many parsers lose the low bits of a large number. */
void gp_json_hex(struct gp_json *json, const char *key, uint64_t number);
void gp_json_bool(struct gp_json *json, const char *key, bool value);
/* A sample's or a span's field, under its own name. */
void gp_json_field(struct gp_json *json, const struct gp_field *field);
/* A value that is JSON already. */
void gp_json_raw(struct gp_json *json, const char *key, const char *value);

/* These leave the member out where the text is NULL, or the number is not above 0. */
void gp_json_optional_text(struct gp_json *json, const char *key, const char *text);
void gp_json_optional_number(struct gp_json *json, const char *key, long double number);
