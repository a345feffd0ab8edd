#include "locate/match.h"

#include "symbols/eh_frame.h"
#include "symbols/go.h"
#include "symbols/names.h"

#include <inttypes.h>

enum {
	LONGEST_EXCLUSIVE_SEQUENCE = 32
};

static void copy_free(void *data)
{
	struct gp_copy *copy = data;

	g_array_unref(copy->sites);
	g_free(copy);
}

struct gp_match *gp_match_new(const char *name)
{
	struct gp_match *match = g_new0(struct gp_match, 1);

	match->name = g_strdup(name);
	match->copies = g_ptr_array_new_with_free_func(copy_free);
	return match;
}

void gp_match_free(struct gp_match *match)
{
	if (!match)
		return;
	g_ptr_array_unref(match->copies);
	g_free(match->name);
	g_free(match->note);
	g_free(match);
}

struct gp_copy *gp_match_add_copy(struct gp_match *match, struct gp_object *object,
				  const struct gp_function *function)
{
	struct gp_copy *copy = g_new0(struct gp_copy, 1);

	if (function) {
		copy->address = function->address;
		copy->size = function->size;
		copy->go = gp_is_go_function(object, function);
	}
	copy->sites = g_array_new(FALSE, FALSE, sizeof(struct gp_site));
	g_ptr_array_add(match->copies, copy);
	return copy;
}

void gp_match_mark(struct gp_match *match, const char *reason, const char *format, ...)
{
	va_list arguments;

	if (match->mark)
		return;
	match->mark = reason;
	g_free(match->note);
	va_start(arguments, format);
	match->note = g_strdup_vprintf(format, arguments);
	va_end(arguments);
}

void gp_match_warn(struct gp_match *match, const char *format, ...)
{
	va_list arguments;

	if (match->note)
		return;
	va_start(arguments, format);
	match->note = g_strdup_vprintf(format, arguments);
	va_end(arguments);
}

struct gp_site gp_site_at(struct gp_object *object, enum gp_site_role role,
			  const struct gp_instruction *instruction)
{
	struct gp_site site = {
		.role = role,
		.address = instruction->address,
		.emulated = instruction->emulated,
		.is_call = gp_instruction_is_call(instruction),
	};

	gp_object_offset_of(object, site.address, &site.file_offset);
	return site;
}

struct gp_site gp_border_at(struct gp_object *object, enum gp_site_role role,
			    const struct gp_instruction *instruction)
{
	struct gp_site site = gp_site_at(object, role, instruction);

	site.frame.size = 8;
	if (gp_object_cfa(object, site.address, &site.frame.reg, &site.frame.offset))
		site.frame.kind = GP_OPERAND_REGISTER;
	return site;
}

void gp_site_take_arguments(struct gp_object *object, const struct gp_copy *copy,
			    struct gp_site *site)
{
	const uint8_t *registers =
		copy->go ? gp_object_isa(object)->go_arguments : gp_object_isa(object)->arguments;

	for (size_t i = 0; i < GP_ARGUMENTS; i++)
		site->arguments[i] = (struct gp_operand){ .kind = GP_OPERAND_REGISTER,
							  .reg = registers[i],
							  .size = 8,
							  .is_signed = true };
}

/* A trap between an exclusive load and its store makes the store fail, on every try. */
static bool is_in_exclusive_sequence(const struct gp_body *body, const struct gp_instruction *at)
{
	for (int steps = 0; at > body->instructions && steps < LONGEST_EXCLUSIVE_SEQUENCE;
	     steps++) {
		at--;
		if (at->operation == GP_OP_LOAD_EXCLUSIVE)
			return true;
		if (at->operation == GP_OP_STORE_EXCLUSIVE || !gp_instruction_falls_through(at))
			break;
	}
	return false;
}

const char *gp_why_unprobeable(const struct gp_body *body, const struct gp_instruction *instruction)
{
	if (!instruction->probeable)
		return "the kernel cannot run this instruction safely under a probe";
	if (is_in_exclusive_sequence(body, instruction))
		return "a probe inside an atomic sequence would make it fail for ever";
	return NULL;
}

char *gp_place_name(struct gp_object *object, uint64_t address)
{
	uint64_t start;
	const char *whole = gp_object_function_at(object, address, &start);
	g_autofree char *name =
		whole && strchr(whole, '<') ? gp_short_name(whole) : g_strdup(whole);
	const char *file = gp_object_file_name(object);

	if (!name)
		return g_strdup_printf("%s:0x%" PRIx64, file, address);
	if (address == start)
		return g_strdup_printf("%s in %s", name, file);
	return g_strdup_printf("%s+0x%" PRIx64 " in %s", name, address - start, file);
}
