/* A function's instructions as text, each with its source line and its spelling as a point. */
#include "locate/catalog.h"
#include "locate/lookup.h"
#include "locate/match.h"
#include "symbols/debuginfod.h"
#include "symbols/dies.h"
#include "symbols/kernel.h"
#include "symbols/relocations.h"

#include <inttypes.h>

enum {
	LARGEST_SOURCE = 64 << 20
};

struct gp_listing {
	struct gp_object *object;
	GArray *rows; /* struct gp_listing_row */
	GStringChunk *strings;
	const char *file;
};

/* "NAME" where an offset after it means this function and no other; else NULL. */
static char *unique_name(struct gp_object *object, struct gp_function *function)
{
	const char *names[] = { gp_function_name(function), function->symbol };

	if (gp_object_is_kernel(object))
		return g_strconcat("kernel:", function->symbol, NULL);
	for (size_t i = 0; function->symbol && i < G_N_ELEMENTS(names); i++) {
		g_autoptr(gp_lookup) lookup = gp_lookup_new(object, names[i], GP_LOOKUP_SYMBOLS);
		const struct gp_candidate *found =
			lookup->candidates->len == 1 ? lookup->candidates->pdata[0] : NULL;

		if (found && !lookup->globbed && found->entries->len == 1 &&
		    !found->resolvers->len &&
		    gp_addresses_contain(found->entries, function->address))
			return gp_object_is_program(object)
				       ? g_strdup(names[i])
				       : g_strconcat(gp_object_file_name(object), ":", names[i],
						     NULL);
	}
	return NULL;
}

static void add_source(struct gp_listing *listing, struct gp_listing_row *row)
{
	struct gp_source_frame frames[GP_DEEPEST_SCOPE];
	size_t count = gp_source_frames_at(listing->object, row->address, frames, GP_DEEPEST_SCOPE);

	if (!count && !gp_source_line_at(listing->object, row->address, &frames[count++]))
		return;
	row->file = frames[0].file;
	row->line = frames[0].line;
	row->inlined = count > 1 ? frames[0].function : NULL;
	row->outer_line = frames[count - 1].line;
	if (!listing->file)
		listing->file = frames[count - 1].file;
}

/* A call through the GOT is named after what the slot will hold. */
static const char *target_name(struct gp_object *object, const struct gp_body *body,
			       const struct gp_instruction *at)
{
	if (at->target && !gp_function_holds(body->function, at->target))
		return gp_object_function_at(object, at->target, NULL);
	if (at->pc_relative &&
	    (at->flow == GP_FLOW_CALL_INDIRECT || at->flow == GP_FLOW_JUMP_INDIRECT))
		return gp_object_slot_name(object, at->displacement);
	return NULL;
}

static void add_row(struct gp_listing *listing, const struct gp_body *body, const uint8_t *code,
		    const struct gp_instruction *at, const char *name)
{
	struct gp_object *object = listing->object;
	uint64_t offset = at->address - body->function->address;
	g_autofree char *point =
		name ? g_strdup_printf("%s+0x%" PRIx64, name, offset)
		     : g_strdup_printf("%s:0x%" PRIx64, gp_object_file_name(object), at->address);
	struct gp_listing_row row = {
		.address = at->address,
		.length = at->length,
		.is_call = gp_instruction_is_call(at),
		.is_jump = gp_instruction_jumps_directly(at) || at->flow == GP_FLOW_JUMP_INDIRECT,
		.target = at->target,
		.target_name = target_name(object, body, at),
		.point = g_string_chunk_insert(listing->strings, point),
		.refusal = gp_why_unprobeable(body, at),
	};
	char text[160];

	/* Kprobes have rules of their own, and take much that uprobes do not. */
	if (gp_object_is_kernel(object) && at->flow != GP_FLOW_STOP)
		row.refusal = NULL;
	gp_object_isa(object)->format(code + offset, at->length, at->address, text, sizeof(text));
	row.text = g_string_chunk_insert_const(listing->strings, text);
	add_source(listing, &row);
	g_array_append_val(listing->rows, row);
}

struct gp_error *gp_listing_new(struct gp_object *object, struct gp_function *function,
				struct gp_listing **out)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	const uint8_t *code = gp_object_bytes(object, function->address, function->size);
	g_autofree char *name = NULL;
	struct gp_listing *listing;

	if (!body->count && gp_object_is_kernel(object))
		return gp_error_new(
			GP_ERROR_UNSUPPORTED,
			"run as root on a kernel with /proc/kcore, or install its vmlinux",
			"the kernel's code cannot be read");
	if (!body->count)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "the code in %s cannot be %s",
				    gp_object_path(object), code ? "decoded" : "read");
	listing = g_new0(struct gp_listing, 1);
	listing->object = object;
	listing->rows = g_array_new(FALSE, FALSE, sizeof(struct gp_listing_row));
	listing->strings = g_string_chunk_new(4096);
	name = unique_name(object, function);
	for (size_t i = 0; i < body->count; i++)
		add_row(listing, body, code, &body->instructions[i], name);
	*out = listing;
	return NULL;
}

struct gp_error *gp_listing_open(struct gp_symbols *symbols, size_t index, size_t function,
				 struct gp_listing **out)
{
	struct gp_object *object = symbols->objects->pdata[index];

	gp_debug_download(object); /* for the source lines */
	return gp_listing_new(object, gp_catalog_function(symbols, index, function), out);
}

void gp_listing_free(struct gp_listing *listing)
{
	if (!listing)
		return;
	g_array_unref(listing->rows);
	g_string_chunk_free(listing->strings);
	g_free(listing);
}

size_t gp_listing_rows(const struct gp_listing *listing)
{
	return listing->rows->len;
}

void gp_listing_row(const struct gp_listing *listing, size_t index, struct gp_listing_row *row)
{
	struct gp_listing_row all = g_array_index(listing->rows, struct gp_listing_row, index);

	all.size = row->size;
	memcpy(row, &all, MIN(row->size, sizeof(all)));
}

const char *gp_listing_file(const struct gp_listing *listing)
{
	return listing->file;
}

/* Where it was compiled; then under this directory, by ever shorter ends of its path. */
static int open_source(struct gp_object *object, const char *file)
{
	int fd = gp_debug_open_file(object, file);

	for (const char *rest = strchr(file, '/'); fd < 0 && rest; rest = strchr(rest + 1, '/'))
		fd = gp_open_as(0, rest + 1);
	if (fd < 0 && g_path_is_absolute(file))
		fd = gp_debuginfod_open(gp_object_id(object), file, file);
	return fd;
}

struct gp_error *gp_listing_source(const struct gp_listing *listing, const char *file, char **text)
{
	if (!file)
		return gp_error_new(GP_ERROR_NOT_FOUND, gp_debug_remedy(listing->object),
				    "%s has no debug information for this function",
				    gp_object_file_name(listing->object));
	*text = gp_read_file(open_source(listing->object, file), LARGEST_SOURCE, NULL);
	if (!*text)
		return gp_error_new(GP_ERROR_NOT_FOUND,
				    "run gateprof in the source tree ('apt-get source' fetches a "
				    "package's), or set DEBUGINFOD_URLS",
				    "cannot read the source file %s", file);
	return NULL;
}
