#include "plan/programs.h"

#include "base/array.h"
#include "locate/body.h"
#include "plan/kernel_points.h"
#include "values/compile.h"

#include <string.h>

struct gp_programs {
	struct gp_types *types;
	GHashTable *all; /* GBytes of struct gp_value_program */
};

struct gp_programs *gp_programs_new(void)
{
	struct gp_programs *programs = g_new(struct gp_programs, 1);

	programs->types = gp_types_new();
	programs->all = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
					      (GDestroyNotify)g_bytes_unref, NULL);
	return programs;
}

void gp_programs_free(struct gp_programs *programs)
{
	gp_types_free(programs->types);
	g_hash_table_unref(programs->all);
	g_free(programs);
}

static const struct gp_value_program *keep(struct gp_programs *programs,
					   const struct gp_value_program *program)
{
	g_autoptr(GBytes) bytes = g_bytes_new(program, gp_program_bytes(program));
	GBytes *known = g_hash_table_lookup(programs->all, bytes);

	if (!known)
		g_hash_table_add(programs->all, known = g_bytes_ref(bytes));
	return g_bytes_get_data(known, NULL);
}

/* Every place where the end fires (struct gp_value_site). */
static GArray *sites_of(struct gp_programs *programs, const struct gp_end *end)
{
	GArray *sites = GP_ARRAY_OF(struct gp_value_site);
	struct gp_value_site each = { programs->types,
				      end->point,
				      end->is_return,
				      end->object,
				      .program = end->program,
				      .libraries = end->libraries,
				      .tracepoint = end->tracepoint };

	if (end->hooked) {
		each.point = end->hooked;
		each.btf = gp_kernel_btf(end->btf);
		g_array_append_val(sites, each);
	}
	for (unsigned i = 0; end->match && i < end->match->copies->len; i++) {
		each.copy = end->match->copies->pdata[i];
		if (end->is_return) {
			g_array_append_val(sites, each);
			continue;
		}
		GP_EACH(const struct gp_site, site, each.copy->sites) {
			each.site = site;
			if (gp_site_opens(site))
				g_array_append_val(sites, each);
		}
	}
	return sites;
}

struct gp_error *gp_programs_type(struct gp_programs *programs, const struct gp_end *end,
				  const char *option, const struct gp_expression *value,
				  const struct gp_data_type **type)
{
	g_autoptr(GArray) sites = sites_of(programs, end);
	g_autoptr(gp_error) first = NULL;

	*type = NULL;
	GP_EACH(const struct gp_value_site, site, sites) {
		struct gp_value_program scratch = { 0 };
		struct gp_error *error =
			gp_value_compile(site, option, value, 0, 0, &scratch, type);

		if (!error)
			return NULL;
		gp_error_keep_first(&first, error);
	}
	return g_steal_pointer(&first);
}

static bool are_alike(const struct gp_data_type *a, const struct gp_data_type *b)
{
	return a->kind == b->kind &&
	       (a->kind == GP_DATA_TEXT || (a->size == b->size && a->is_signed == b->is_signed)) &&
	       (a->kind != GP_DATA_ENUM || !g_strcmp0(a->name, b->name));
}

static struct gp_error *differs(const struct gp_end *end, const struct gp_expression *value)
{
	return gp_error_new(
		GP_ERROR_USAGE,
		"name one, as in 'f(int)' or 'f<int>', or give its address: see --dry-run",
		"%s stands for several functions, which differ in the type of %.*s",
		end->point->text, (int)(value->end - value->start), value->text + value->start);
}

/* The registers that are written between a function's entry and its probe, a bit for each. */
static uint32_t overwritten(const struct gp_value_site *at)
{
	struct gp_instruction instruction;
	uint32_t registers = 0;

	if (!at->site || at->site->role != GP_SITE_ENTER)
		return 0;
	for (uint64_t address = at->copy->address;
	     address < at->site->address && gp_object_decode(at->object, address, &instruction);
	     address += instruction.length)
		registers |= instruction.writes;
	return registers;
}

static bool reads_any(const struct gp_value_program *program, uint64_t first, uint32_t registers)
{
	for (uint64_t i = first; i < program->count; i++)
		if (program->steps[i].op == GP_STEP_REGISTER && program->steps[i].reg < 32 &&
		    registers >> program->steps[i].reg & 1)
			return true;
	return false;
}

static bool reads_floats(const struct gp_value_program *program)
{
	for (uint64_t i = 0; i < program->count; i++)
		if (program->steps[i].op == GP_STEP_REGISTER &&
		    program->steps[i].reg >= GP_FIRST_FLOAT_REGISTER &&
		    program->steps[i].reg != GP_REGISTER_SITE)
			return true;
	return false;
}

/* Adds one slot's steps to the program of each site. */
static struct gp_error *place_value(const struct gp_end *end, const GArray *sites, unsigned slot,
				    struct gp_gate *gate, struct gp_value_program *made)
{
	const struct gp_expression *value = gate->computed[slot];
	g_autoptr(gp_error) first = NULL;
	g_autofree char *note = NULL;
	unsigned lacking = 0;

	for (unsigned i = 0; i < sites->len; i++) {
		const struct gp_value_site *site = &g_array_index(sites, struct gp_value_site, i);
		const struct gp_data_type *type = NULL;
		uint64_t before = made[i].count;
		struct gp_error *error =
			gp_value_compile(site, NULL, value, slot,
					 gate->rules.captures[slot].string_slot, &made[i], &type);

		if (!error && reads_any(&made[i], before, overwritten(site))) {
			made[i].count = before;
			error = gp_error_new(GP_ERROR_UNSUPPORTED, "read it in a caller",
					     "%s overwrites a value before it can be probed",
					     end->point->text);
		}
		if (!error && !are_alike(type, gate->types[slot]))
			return differs(end, value);
		lacking += error != NULL;
		gp_error_keep_first(&first, error);
	}
	if (!first || lacking == sites->len || end->is_return)
		return g_steal_pointer(&first);
	note = g_strdup_printf("%.*s cannot be read at %u of the %u sites: %s",
			       (int)(value->end - value->start), value->text + value->start,
			       lacking, sites->len, gp_error_message(first));
	gp_notes_add(&gate->notes, GP_NOTE_VALUES, note);
	return NULL;
}

struct gp_error *gp_programs_place(struct gp_programs *programs, const struct gp_end *end,
				   bool at_close, struct gp_gate *gate)
{
	uint32_t slots = gate->rules.computed[at_close];
	g_autoptr(GArray) sites = slots ? sites_of(programs, end) : NULL;
	g_autofree struct gp_value_program *made =
		slots ? g_new0(struct gp_value_program, sites->len) : NULL;

	if (!slots)
		return NULL;
	for (unsigned slot = 0; slot < gate->rules.n_captures; slot++)
		/* A value has no type if the first match refused it. */
		if (slots >> slot & 1 && gate->types[slot])
			GP_TRY(place_value(end, sites, slot, gate, made));
	for (unsigned i = 0; i < sites->len; i++) {
		const struct gp_site *site = g_array_index(sites, struct gp_value_site, i).site;
		const struct gp_value_program *program = keep(programs, &made[i]);

		if (reads_floats(program))
			gate->features |= GP_FEATURE_FLOAT_REGISTERS;
		/* An engine does not know which copy has returned, so they must all agree. */
		if (!site && gate->programs[at_close] && gate->programs[at_close] != program)
			return differs(end, gate->computed[__builtin_ctz(slots)]);
		if (site)
			((struct gp_site *)site)->program = program;
		else
			gate->programs[at_close] = program;
	}
	return NULL;
}
