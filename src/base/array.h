/* Typed access to GLib's arrays. */
#pragma once

#include <glib.h>

#define GP_ARRAY_OF(type) g_array_new(FALSE, FALSE, sizeof(type))

/* Walks a GArray that does not grow meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define GP_EACH(type, item, array)                                                                 \
	for (type *item = (type *)(array)->data;                                                   \
	     item && item < (type *)(array)->data + (array)->len; item++)
/* NOLINTEND(bugprone-macro-parentheses) */
