/* From an address in an image to its frames, worked out once for each address. */
#include "perfdata/image.h"

#include "perfdata/maps.h"
#include "symbols/debug.h"
#include "symbols/function.h"
#include "symbols/source.h"
#include "symbols/symtab.h"

#define MAX_INLINE_DEPTH 64

static bool is_kernel(const struct gp_image *image)
{
	return image->kind == GP_IMAGE_KERNEL || image->kind == GP_IMAGE_MODULE ||
	       image->kind == GP_IMAGE_KSYMBOL;
}

static const struct gp_jit_symbol *jit_symbol_at(const struct gp_image *image, uint64_t address)
{
	return image->jit ? gp_jit_find(image->jit, address) : NULL;
}

void gp_images_expect_source(struct gp_images *images)
{
	images->needs_source = true;
}

void gp_image_code(struct gp_image *image, uint64_t address, uint64_t offset, struct gp_code *code)
{
	const struct gp_jit_symbol *generated = jit_symbol_at(image, address);

	gp_image_open(image);
	*code = (struct gp_code){ image->object, address + image->slide, image->is_probe,
				  generated && g_str_has_prefix(generated->name, "py::") };
	if (image->kind != GP_IMAGE_FILE && image->kind != GP_IMAGE_VDSO)
		return;
	if (!image->object || !gp_object_address_of(image->object, offset, &code->address))
		*code = (struct gp_code){ NULL, offset, image->is_probe };
}

/* The bss has no file offset, so an object's place is taken from the mapping of its code. */
const char *gp_variable_near(const struct gp_map *map, uint64_t address)
{
	struct gp_image *image = map->image;
	uint64_t bias;

	if (!image)
		return NULL;
	gp_image_open(image);
	if (!image->object ||
	    !gp_object_code_bias(image->object, map->start, map->end, map->file_offset, &bias))
		return NULL;
	return gp_object_variable_at(image->object, address - bias, NULL);
}

/*
 * By name, so that a function's inlined copies and its own are one. A function that was stripped
 * of its name still has its address, where the unwinding tables tell of it.
 */
static const struct gp_frame_function *function_named(struct gp_image *image, const char *name,
						      uint64_t address)
{
	g_autofree char *nameless =
		name ? NULL : g_strdup_printf("\n%" G_GINT64_MODIFIER "x", address);
	const char *key = name ? name : nameless;
	struct gp_frame_function *function = g_hash_table_lookup(image->functions, key);

	if (!function) {
		key = g_string_chunk_insert(image->images->strings, key);
		function = g_new(struct gp_frame_function, 1);
		*function = (struct gp_frame_function){
			.name = name ? key : "[unknown]",
			.object = image->kind == GP_IMAGE_KSYMBOL ? GP_KERNEL_IMAGE : image->path,
			.file = image->object ? gp_object_path(image->object) : NULL,
			.build_id = image->build_id,
			.id = image->images->n_functions++,
			.known = name,
			.kernel = is_kernel(image),
		};
		g_hash_table_insert(image->functions, (char *)key, function);
	}
	if (!function->address)
		function->address = address;
	if (name && address && image->object)
		function->symbols +=
			g_hash_table_add(image->symbols_seen, GSIZE_TO_POINTER(address));
	return function;
}

static const char *symbol_at(struct gp_image *image, const struct gp_code *code, uint64_t offset,
			     uint64_t *start)
{
	const struct gp_jit_symbol *generated = jit_symbol_at(image, code->address);
	struct gp_function *function;

	if (image->kind == GP_IMAGE_KSYMBOL) {
		*start = code->address - offset;
		return image->path;
	}
	if (generated) {
		*start = generated->start;
		return generated->name;
	}
	function = code->object ? gp_function_at(code->object, code->address) : NULL;
	/* A live view does not wait for a server. */
	if (code->object && (image->images->needs_source || !function || !function->symbol) &&
	    !image->images->live && gp_debug_download(code->object))
		function = gp_function_at(code->object, code->address);
	if (!function)
		return NULL;
	*start = function->address;
	return gp_function_name(function);
}

static struct gp_location *describe(struct gp_image *image, const struct gp_code *code,
				    uint64_t offset, bool is_call)
{
	struct gp_source_frame source[MAX_INLINE_DEPTH];
	uint64_t start = 0;
	const char *symbol = symbol_at(image, code, offset, &start);
	size_t depth = code->object && !is_kernel(image)
			       ? gp_source_frames_at(code->object, code->address, source,
						     G_N_ELEMENTS(source))
			       : 0;
	struct gp_location *location;

	if (depth == 0)
		source[depth++] = (struct gp_source_frame){ NULL };
	/* The symbol is the name that perf shows, and that a point takes. */
	if (symbol)
		source[depth - 1].function = symbol;
	location = g_malloc(sizeof(*location) + depth * sizeof(struct gp_frame));
	location->n_frames = (uint32_t)depth;
	location->is_probe = image->is_probe;
	for (size_t i = 0; i < depth; i++)
		location->frames[i] = (struct gp_frame){
			.function = function_named(image, source[i].function,
						   i + 1 < depth ? 0 : start),
			.address = code->address,
			.offset = start || symbol ? code->address - start : 0,
			.file = source[i].file,
			.line = source[i].line,
			.id = image->images->n_frames++,
			.inlined = i + 1 < depth,
			.is_call = is_call,
		};
	return location;
}

static bool was_replaced(const struct gp_image *image, const struct gp_location *location)
{
	const struct gp_jit_symbol *now = jit_symbol_at(image, location->frames->address);

	return now && !g_str_equal(now->name, location->frames->function->name);
}

const struct gp_location *gp_image_locate(struct gp_image *image, uint64_t address, uint64_t offset,
					  bool is_call)
{
	struct gp_location *location;
	struct gp_code code;

	gp_image_code(image, address, offset, &code);
	location = g_hash_table_lookup(image->locations[is_call], GSIZE_TO_POINTER(code.address));
	if (location && was_replaced(image, location)) {
		g_hash_table_steal(image->locations[is_call], GSIZE_TO_POINTER(code.address));
		g_ptr_array_add(image->images->retired, g_steal_pointer(&location));
	}
	if (!location) {
		location = describe(image, &code, offset, is_call);
		g_hash_table_insert(image->locations[is_call], GSIZE_TO_POINTER(code.address),
				    location);
	}
	return location;
}
