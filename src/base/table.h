/* Typed access to GLib's hash tables. */
#pragma once

#include <glib.h>

/* Releases the GHashTable that `pointer` points to. */
static inline void gp_table_clear(void *pointer)
{
	g_hash_table_unref(*(GHashTable **)pointer);
}

/* Walks the values of a table that neither grows nor shrinks meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define GP_EACH_VALUE(type, item, table)                                                           \
	for (GHashTableIter item##_each,                                                           \
	     *item##_once = (g_hash_table_iter_init(&item##_each, table), &item##_each);           \
	     item##_once; item##_once = NULL)                                                      \
		for (type * item; g_hash_table_iter_next(&item##_each, NULL, (void **)&item);)
/* NOLINTEND(bugprone-macro-parentheses) */
