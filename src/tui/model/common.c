#include "common.h"

#include <string.h>

/* g_intern_string() leaks a table each time that it grows: 80 MB for a kernel's names. */
const char *tui_intern(const char *text)
{
	static GStringChunk *texts;
	static GMutex lock;
	g_autoptr(GMutexLocker) held = g_mutex_locker_new(&lock);

	if (!texts)
		texts = g_string_chunk_new(1 << 16);
	return text ? g_string_chunk_insert_const(texts, text) : NULL;
}

const char *tui_file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

const char *tui_object_name(const char *path)
{
	const char *name = tui_file_name(path), *version = strstr(name, ".so.");
	g_autofree char *bare =
		g_strndup(name, version ? version - name + strlen(".so") : strlen(name));

	return tui_intern(bare);
}

const char *tui_address_name(uint64_t address)
{
	g_autofree char *name = g_strdup_printf("0x%" G_GINT64_MODIFIER "x", address);

	return address ? tui_intern(name) : tui_intern(TUI_UNNAMED);
}

char *tui_explain(const struct gp_error *error)
{
	return g_strjoin("\n", gp_error_message(error), gp_error_remedy(error), NULL);
}
