/* From a point to its sites in one object: functions, offsets and addresses. */
#include "locate/calls.h"
#include "locate/coroutines.h"
#include "locate/ifunc.h"
#include "locate/inlined.h"
#include "locate/lines.h"
#include "locate/lost_names.h"
#include "locate/shared_code.h"
#include "locate/static_points.h"
#include "symbols/debuginfod.h"
#include "symbols/eh_frame.h"
#include "symbols/kernel.h"
#include "symbols/names.h"

#include <inttypes.h>

enum {
	NAMES_SHOWN = 4,
	MOST_DOWNLOADS = 16 /* for one point */
};

static struct gp_error *refuse_instruction(struct gp_object *object, const struct gp_body *body,
					   const struct gp_instruction *at)
{
	const struct gp_instruction *next = at, *end = body->instructions + body->count;
	g_autofree char *place = gp_place_name(object, at->address);
	g_autofree char *remedy = NULL;
	char text[128];

	while (next < end && gp_why_unprobeable(body, next))
		next++;
	if (next < end)
		remedy = g_strdup_printf("the next that can be probed is at +0x%" PRIx64
					 " (address 0x%" PRIx64 ")",
					 next->address - body->function->address, next->address);
	gp_object_isa(object)->format(gp_object_bytes(object, at->address, at->length), at->length,
				      at->address, text, sizeof(text));
	return gp_error_new(GP_ERROR_UNSUPPORTED, remedy, "cannot probe %s (%s): %s", place, text,
			    gp_why_unprobeable(body, at));
}

static struct gp_error *add_instruction(struct gp_object *object, struct gp_function *function,
					uint64_t address, unsigned flags, struct gp_match *match)
{
	g_autoptr(gp_body) body = gp_body_new(object, function);
	g_autofree char *place = gp_place_name(object, address);
	const struct gp_instruction *at = gp_body_find(body, address);
	g_autofree char *remedy = NULL;
	struct gp_copy *copy;
	struct gp_site site;

	if (!at)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "cannot probe %s: the code up to there cannot be decoded",
				    place);
	if (at->address != address) {
		remedy = g_strdup_printf("instructions start at +0x%" PRIx64 " and +0x%" PRIx64,
					 at->address - function->address,
					 gp_instruction_end(at) - function->address);
		return gp_error_new(GP_ERROR_USAGE, remedy, "%s is inside an instruction", place);
	}
	if (gp_why_unprobeable(body, at))
		return refuse_instruction(object, body, at);
	copy = gp_match_add_copy(match, object, function);
	site = gp_site_at(object, GP_SITE_HIT, at);
	if (flags & GP_LOCATE_ARGUMENTS)
		gp_site_take_arguments(object, copy, &site);
	g_array_append_val(copy->sites, site);
	return NULL;
}

/* The one function that an offset can count from: clones do not share the original's offsets. */
static struct gp_function *sole_function(struct gp_object *object,
					 const struct gp_candidate *candidate)
{
	struct gp_function *sole = NULL;

	GP_EACH(const uint64_t, entry, candidate->entries) {
		struct gp_function *function = gp_function_at(object, *entry);

		if (!function || (candidate->entries->len > 1 && function->symbol &&
				  gp_symbol_is_clone(function->symbol)))
			continue;
		if (sole)
			return NULL;
		sole = function;
	}
	return candidate->resolvers->len ? NULL : sole;
}

static struct gp_error *add_offset(struct gp_object *object, const struct gp_candidate *candidate,
				   uint64_t offset, unsigned flags, struct gp_match *match)
{
	struct gp_function *function = sole_function(object, candidate);
	uint64_t start;

	if (!function)
		return gp_error_new(GP_ERROR_USAGE,
				    "write OBJECT:0xADDR, with the address that objdump -d shows",
				    "%s in %s has no single body for an offset to count from",
				    candidate->name, gp_object_file_name(object));
	start = candidate->entries->len == 1 ? g_array_index(candidate->entries, uint64_t, 0)
					     : function->address;
	if (offset >= function->address + function->size - start)
		return gp_error_new(GP_ERROR_USAGE, NULL,
				    "offset 0x%" PRIx64
				    " is past the end of %s, which has 0x%" PRIx64 " bytes",
				    offset, candidate->name, function->size);
	return add_instruction(object, function, start + offset, flags, match);
}

static struct gp_error *add_candidate(struct gp_object *object, const struct gp_point *point,
				      struct gp_candidate *candidate, unsigned flags,
				      struct gp_match *match)
{
	if (point->has_offset)
		return add_offset(object, candidate, point->offset, flags, match);
	if (candidate->future && flags & GP_LOCATE_COROUTINES)
		return gp_add_future(object, candidate->future, flags, match);
	if (candidate->future)
		gp_match_mark(
			match, GP_ONLY_CREATOR,
			"its body is %s: a gate on that has a span each time that it is polled",
			candidate->future->name);
	if (flags & GP_LOCATE_COROUTINES)
		gp_drop_inlined_bodies(object, candidate, match);
	/* First, since it names the cause of what the others would mark only as merged calls. */
	gp_mark_merged_by_gcc(object, candidate, match);
	gp_add_inlined(object, candidate->inlined, candidate->entries, flags, match);
	gp_mark_copies_in_stand_ins(object, candidate, match);
	gp_separate_shared_code(object, candidate, flags, match);
	GP_EACH(const uint64_t, resolver, candidate->resolvers)
		GP_TRY(gp_add_implementations(object, candidate->name, *resolver,
					      candidate->entries));
	gp_addresses_sort(candidate->entries);
	gp_mark_shared_implementations(object, candidate, match);
	gp_mark_lost_names(object, candidate, match);
	gp_mark_unseen_copies(object, candidate, match);
	GP_TRY(gp_add_functions(object, candidate->entries, flags, match));
	if (flags & GP_LOCATE_SPAN && !point->is_return)
		gp_add_coroutine_bodies(object, flags, match);
	return NULL;
}

static struct gp_error *ambiguous(struct gp_object *object, const char *name,
				  const GPtrArray *candidates)
{
	g_autoptr(GString) remedy = g_string_new("name one: ");

	for (unsigned i = 0; i < MIN(candidates->len, NAMES_SHOWN); i++)
		g_string_append_printf(remedy, i ? ", %s" : "%s",
				       ((const struct gp_candidate *)candidates->pdata[i])->name);
	if (candidates->len > NAMES_SHOWN)
		g_string_append(remedy, ", ...");
	return gp_error_new(GP_ERROR_USAGE, remedy->str, "'%s' could be any of %u functions in %s",
			    name, candidates->len, gp_object_file_name(object));
}

static struct gp_lookup *look_up(struct gp_object *object, const struct gp_point *point,
				 unsigned flags)
{
	enum gp_lookup_depth depth = point->object ? GP_LOOKUP_EVERYTHING : GP_LOOKUP_USUAL;
	struct gp_lookup *lookup = gp_lookup_new(object, point->name, depth);

	if (flags & GP_LOCATE_SPAN && !point->is_return && !point->has_offset)
		gp_lookup_add_futures(object, point->name, depth, lookup);
	return lookup;
}

static struct gp_error *locate_function(struct gp_object *object, const struct gp_point *point,
					unsigned flags, GPtrArray *matches)
{
	g_autoptr(gp_lookup) lookup = look_up(object, point, flags);

	/* Types are needed to read values, and an object that the point names should have it. */
	if ((lookup->candidates->len ? flags & GP_LOCATE_ARGUMENTS : !!point->object) &&
	    gp_debug_download(object)) {
		gp_lookup_free(lookup);
		lookup = look_up(object, point, flags);
	}
	if (lookup->candidates->len > 1 && !lookup->globbed)
		return ambiguous(object, point->name, lookup->candidates);
	for (unsigned i = 0; i < lookup->candidates->len; i++) {
		struct gp_candidate *candidate = lookup->candidates->pdata[i];
		g_autoptr(gp_match) match = gp_match_new(candidate->name);
		g_autoptr(gp_error) error = add_candidate(object, point, candidate, flags, match);

		if (error && !lookup->globbed)
			return g_steal_pointer(&error);
		if (error) {
			g_ptr_array_set_size(match->copies, 0);
			g_free(match->note);
			match->note = g_strdup(gp_error_message(error));
		}
		match->globbed = lookup->globbed;
		if (error || match->copies->len)
			g_ptr_array_add(matches, g_steal_pointer(&match));
	}
	return NULL;
}

/* With GP_LOCATE_SPAN the address stands for the function that starts there, stripped or not. */
static struct gp_error *locate_address(struct gp_object *object, const struct gp_point *point,
				       unsigned flags, GPtrArray *matches)
{
	struct gp_function *function = gp_function_at(object, point->offset);
	g_autoptr(gp_match) match = gp_match_new(point->text);
	g_autoptr(GArray) entries = gp_addresses_new();

	if (!function || !gp_object_is_code(object, point->offset))
		return gp_error_new(GP_ERROR_NOT_FOUND, "give the address as objdump -d shows it",
				    "%s has no function at 0x%" PRIx64
				    ", so no instruction is known to start there",
				    gp_object_file_name(object), point->offset);
	gp_addresses_add(entries, point->offset);
	GP_TRY(flags & GP_LOCATE_SPAN
		       ? gp_add_functions(object, entries, flags, match)
		       : add_instruction(object, function, point->offset, flags, match));
	g_ptr_array_add(matches, g_steal_pointer(&match));
	return NULL;
}

struct gp_error *gp_locate(struct gp_object *object, const struct gp_point *point, unsigned flags,
			   GPtrArray *matches)
{
	if (!gp_object_isa(object) || gp_object_is_kernel(object) ||
	    (point->object && !gp_object_is_named(object, point->object)))
		return NULL;
	if (point->is_return && point->kind == GP_POINT_FUNCTION)
		flags |= GP_LOCATE_SPAN;
	switch (point->kind) {
	case GP_POINT_FUNCTION:
		return locate_function(object, point, flags, matches);
	case GP_POINT_ADDRESS:
		return locate_address(object, point, flags, matches);
	case GP_POINT_LINE:
		if (point->object)
			gp_debug_download(object);
		return gp_locate_lines(object, point, flags, matches);
	case GP_POINT_USDT:
	case GP_POINT_MARKER:
		return gp_locate_static_point(object, point, flags, matches);
	default:
		return NULL;
	}
}

static bool has_point(struct gp_object *object, const struct gp_point *point)
{
	g_autoptr(gp_lookup) lookup = NULL;

	if (point->kind == GP_POINT_LINE)
		return !gp_is_system_library(object) && gp_nearby_lines(object, point).has_file;
	lookup = look_up(object, point, GP_LOCATE_SPAN);
	return lookup->candidates->len;
}

void gp_locate_download(const GPtrArray *objects, const struct gp_point *point)
{
	unsigned asked = 0;

	if (!gp_debuginfod_is_set() || point->object ||
	    (point->kind != GP_POINT_FUNCTION && point->kind != GP_POINT_LINE))
		return;
	for (unsigned i = 0; i < objects->len; i++)
		if (has_point(objects->pdata[i], point))
			return;
	/* The programs first. A library's lines are found only when the point names the library. */
	for (int libraries = 0; libraries <= (point->kind == GP_POINT_FUNCTION); libraries++) {
		for (unsigned i = 0; i < objects->len && asked < MOST_DOWNLOADS; i++) {
			struct gp_object *object = objects->pdata[i];

			if (gp_object_is_program(object) == libraries || gp_debug_exists(object))
				continue;
			asked++;
			if (gp_debug_download(object) && has_point(object, point))
				return;
		}
	}
}

/* Where an x86-64 signal handler returns to: mov $SYS_rt_sigreturn, %rax; syscall. */
bool gp_locate_return_address(struct gp_object *object, uint64_t file_offset, struct gp_site *site)
{
	g_autoptr(gp_body) body = NULL;
	const struct gp_instruction *at;
	struct gp_instruction restorer;
	struct gp_function *function;
	uint64_t address;

	if (!gp_object_address_of(object, file_offset, &address))
		return false;
	if (gp_is_signal_return(object, address) && gp_object_decode(object, address, &restorer)) {
		*site = gp_site_at(object, GP_SITE_HIT, &restorer);
		return true;
	}
	function = gp_function_at(object, address);
	body = function ? gp_body_new(object, function) : NULL;
	at = body ? gp_body_find(body, address) : NULL;
	if (!at || at->address != address || at == body->instructions ||
	    !gp_instruction_is_call(at - 1))
		return false;
	at = gp_next_probeable(object, body, at);
	if (at)
		*site = gp_site_at(object, GP_SITE_HIT, at);
	return at;
}
