#include "values/scope.h"

#include "locate/dwarf_index.h"

#include <dwarf.h>

/* Code that was inlined into a line has variables of its own, which the line does not see. */
static bool is_called_from(struct gp_object *object, const struct gp_point *point, Dwarf_Die *copy)
{
	unsigned line = gp_call_site(object, copy).line;

	return point->kind == GP_POINT_LINE && line >= point->first_line &&
	       line <= point->last_line;
}

static bool enter_block(struct gp_value_scope *scope)
{
	GP_EACH_CHILD(child, &scope->blocks[scope->depth - 1]) {
		bool is_copy = dwarf_tag(&child) == DW_TAG_inlined_subroutine;

		if ((!is_copy && dwarf_tag(&child) != DW_TAG_lexical_block) ||
		    dwarf_haspc(&child, scope->frame.address) != 1)
			continue;
		if (is_copy && is_called_from(scope->frame.object, scope->site->point, &child))
			return false;
		if (is_copy)
			scope->depth = 0;
		scope->blocks[scope->depth++] = child;
		return true;
	}
	return false;
}

void gp_scope_open(const struct gp_value_site *site, GPtrArray *pool, struct gp_value_scope *scope)
{
	struct gp_frame_view *frame = &scope->frame;
	bool is_call = !site->site || site->site->role == GP_SITE_ENTER;
	Dwarf_Die origin;

	*scope = (struct gp_value_scope){ site, { site->types, pool, site->object } };
	frame->site = site->site ? site->site->address : 0;
	frame->address = is_call ? site->copy->address : frame->site;
	frame->is_go = site->copy->go;
	if (!gp_subprogram_at(site->object, frame->address, &frame->function)) {
		frame->function.addr = NULL;
		return;
	}
	frame->at_entry =
		site->site && frame->address == gp_subprogram_entry(site->object, &frame->function);
	frame->at_start = is_call || site->copy->instance;
	scope->blocks[scope->depth++] =
		site->copy->instance ? gp_instance(site->object, site->copy->instance - 1)->die
				     : frame->function;
	for (unsigned i = 1; !frame->at_start && i < GP_DEEPEST_BLOCK && enter_block(scope); i++)
		;
	/* With link-time optimisation, the source's own unit is that of the abstract function. */
	origin = gp_die_origin(scope->blocks[0]);
	dwarf_diecu(&origin, &scope->unit, NULL, NULL);
}

static bool is_variable(Dwarf_Die *die)
{
	int tag = dwarf_tag(die);

	return (tag == DW_TAG_formal_parameter || tag == DW_TAG_variable) && dwarf_diename(die) &&
	       !dwarf_hasattr(die, DW_AT_declaration);
}

bool gp_variable_is_static(Dwarf_Die *variable)
{
	Dwarf_Attribute attribute;
	Dwarf_Op *operations;
	size_t count;

	return !dwarf_getlocation(gp_location_attribute(variable, DW_AT_location, &attribute),
				  &operations, &count) &&
	       ((count == 1 &&
		 (operations->atom == DW_OP_addr || operations->atom == DW_OP_addrx)) ||
		(count == 2 && (operations[1].atom == DW_OP_form_tls_address ||
				operations[1].atom == DW_OP_GNU_push_tls_address)));
}

bool gp_scope_has_begun(const struct gp_value_scope *scope, Dwarf_Die *variable)
{
	if (gp_variable_is_static(variable))
		return true;
	if (!scope->site->site)
		return false;
	return !(scope->frame.at_start || scope->frame.at_entry) ||
	       (dwarf_tag(variable) == DW_TAG_formal_parameter &&
		!gp_die_flag(variable, DW_AT_variable_parameter));
}

/* Go calls a variable that it has moved to the heap "&name". */
static bool find_in_block(Dwarf_Die block, const char *name, Dwarf_Die *out)
{
	bool found = false;

	/* A copy's entry has the variable's place, if it has one; only the original lists all. */
	for (int pass = 0; pass < 2 && !found; pass++, block = gp_die_origin(block)) {
		GP_EACH_CHILD(child, &block) {
			const char *own = is_variable(&child) ? dwarf_diename(&child) : "";

			if (g_str_equal(own + (*own == '&'), name) &&
			    (!found || *own == '&' || !dwarf_hasattr(out, DW_AT_location))) {
				*out = child;
				found = true;
			}
		}
	}
	return found;
}

bool gp_scope_find_local(const struct gp_value_scope *scope, const char *name, Dwarf_Die *out)
{
	for (unsigned i = scope->depth; i-- > 0;)
		if (find_in_block(scope->blocks[i], name, out))
			return true;
	return false;
}

static bool is_defined(struct gp_declaration *found, enum gp_declared what)
{
	return found->found &&
	       (what != GP_DECLARED_VALUE || !dwarf_hasattr(&found->die, DW_AT_declaration) ||
		dwarf_hasattr(&found->die, DW_AT_const_value));
}

struct gp_declaration gp_scope_find_outside(struct gp_value_scope *scope, enum gp_declared what,
					    const char *name, struct gp_object **object)
{
	struct gp_object *program = scope->site->program;
	struct gp_declaration near = { 0 }, far;

	*object = scope->site->object;
	if (scope->depth) {
		Dwarf_Die function = gp_die_origin(scope->blocks[0]);

		near = gp_find_declaration(*object, &function, what, name);
		if (!near.found || dwarf_tag(&near.die) == DW_TAG_variable)
			near = gp_find_declaration(*object, &scope->unit, what, name);
	}
	if (is_defined(&near, what))
		return near;
	far = gp_find_declaration(*object, NULL, what, near.found ? near.name : name);
	/* What the unit declares is no other file's static variable. */
	if (near.found)
		return is_defined(&far, what) && gp_die_flag(&far.die, DW_AT_external) ? far : near;
	if (far.found || !program || program == *object)
		return far;
	*object = program;
	return gp_find_declaration(program, NULL, what, name);
}

void gp_scope_list_locals(const struct gp_value_scope *scope,
			  void (*each)(void *context, const char *name), void *context)
{
	for (unsigned i = 0; i < scope->depth; i++) {
		Dwarf_Die block = gp_die_origin(scope->blocks[i]);

		GP_EACH_CHILD(child, &block)
			if (is_variable(&child) && gp_scope_has_begun(scope, &child))
				each(context, dwarf_diename(&child));
	}
}
