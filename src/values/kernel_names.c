/* The names at a point in the kernel: a record's fields, parameters, enumerators and globals. */
#include "values/names.h"

#include "arch/instruction.h"
#include "base/array.h"
#include "linux/kallsyms.h"

#include <bpf/btf.h>
#include <string.h>

struct gp_data_type *gp_kernel_name_type(const struct gp_value_site *site, const char *name)
{
	static const unsigned kinds[] = { BTF_KIND_STRUCT, BTF_KIND_TYPEDEF, BTF_KIND_UNION,
					  BTF_KIND_ENUM, BTF_KIND_ENUM64 };

	for (size_t i = 0; site->btf && i < G_N_ELEMENTS(kinds); i++) {
		int id = btf__find_by_name_kind(site->btf, name, kinds[i]);

		if (id > 0)
			return gp_btf_type(site->types, site->btf, id);
	}
	return NULL;
}

static const struct btf_type *prototype_of(const struct gp_value_site *site)
{
	int id = site->btf && site->point->kind == GP_POINT_KERNEL && !site->point->offset
			 ? btf__find_by_name_kind(site->btf, site->point->name, BTF_KIND_FUNC)
			 : -1;

	return id > 0 ? btf__type_by_id(site->btf, btf__type_by_id(site->btf, id)->type) : NULL;
}

static struct gp_data_type *plain_long(const struct gp_value_site *site)
{
	return gp_scalar_type(site->types, GP_DATA_INTEGER, sizeof(long), true);
}

static struct gp_error *field_value(const struct gp_value_site *site, GPtrArray *pool,
				    const struct gp_tracepoint_field *field, struct gp_datum *out)
{
	struct gp_data_type *type = NULL;

	if (field->is_array || field->size > sizeof(uint64_t))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "is %s, which can be read only as a whole string", field->type);
	gp_error_free(gp_name_type(site, field->type, &type));
	if (!type || !gp_data_type_is_integral(type) || type->size > field->size)
		type = gp_scalar_type(site->types, GP_DATA_INTEGER, field->size, field->is_signed);
	*out = gp_datum_at(type, gp_formula_leaf(pool, GP_STEP_RECORD, 0, field->offset));
	return NULL;
}

static const struct gp_tracepoint_field *find_field(const struct gp_tracepoint *tracepoint,
						    const char *name)
{
	int number = gp_argument_number(name);

	if (gp_tracepoint_field(tracepoint, name))
		return gp_tracepoint_field(tracepoint, name);
	GP_EACH(const struct gp_tracepoint_field, field, tracepoint->fields)
		if (gp_tracepoint_field_is_own(field) && number-- == 0)
			return field;
	return NULL;
}

static const char *parameter_name(const struct gp_value_site *site,
				  const struct btf_type *prototype, unsigned index)
{
	return btf__name_by_offset(site->btf, btf_params(prototype)[index].name_off);
}

static struct gp_error *parameter_value(const struct gp_value_site *site, GPtrArray *pool,
					const struct btf_type *prototype, unsigned number,
					struct gp_datum *out)
{
	const struct gp_isa *isa = GP_NATIVE_ISA;
	struct gp_data_type *type = plain_long(site);

	if (site->is_return || site->point->offset)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "is known only at the function's entry");
	if (number >= (prototype ? btf_vlen(prototype) : GP_ARGUMENTS) ||
	    (number >= GP_ARGUMENTS && !isa->pushed_by_call))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "is past the last argument");
	for (unsigned i = 0; prototype && i <= number; i++) {
		type = gp_btf_type(site->types, site->btf, btf_params(prototype)[i].type);
		if (type->size > sizeof(long))
			return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
					    "is or follows a structure that is passed by value");
	}
	if (number < GP_ARGUMENTS)
		*out = gp_datum_of(
			type, gp_formula_leaf(pool, GP_STEP_REGISTER, isa->arguments[number], 0));
	else
		*out = gp_datum_at(type,
				   gp_formula_leaf(pool, GP_STEP_REGISTER, isa->stack_pointer,
						   sizeof(long) * (number - GP_ARGUMENTS + 1)));
	return NULL;
}

static bool find_enumerator(const struct gp_value_site *site, GPtrArray *pool, const char *name,
			    struct gp_datum *out)
{
	for (uint32_t id = 1; site->btf && id < btf__type_cnt(site->btf); id++) {
		struct gp_data_type *type;

		if (!btf_is_any_enum(btf__type_by_id(site->btf, id)))
			continue;
		type = gp_btf_type(site->types, site->btf, id);
		GP_EACH(const struct gp_enumerator, each, type->enumerators) {
			if (!g_strcmp0(each->name, name)) {
				*out = gp_datum_of(type, gp_formula_constant(pool, each->value));
				return true;
			}
		}
	}
	return false;
}

/* 0 where the kernel has no such variable, or more than one. */
static uint64_t address_of_global(const char *name)
{
	g_autoptr(gp_kallsyms) symbols = NULL;
	g_autoptr(gp_error) error = gp_kallsyms_open(&symbols);
	struct gp_kallsym symbol;
	uint64_t address = 0;
	unsigned count = 0;

	while (!error && gp_kallsyms_next(symbols, &symbol)) {
		if (strchr("aAbBdDrRvV", symbol.type) && g_str_equal(symbol.name, name)) {
			address = symbol.address;
			count++;
		}
	}
	return count == 1 ? address : 0;
}

static bool is_per_cpu(const struct btf *btf, int variable)
{
	int id = btf__find_by_name_kind(btf, ".data..percpu", BTF_KIND_DATASEC);
	const struct btf_type *section = id > 0 ? btf__type_by_id(btf, id) : NULL;

	for (unsigned i = 0; section && i < btf_vlen(section); i++)
		if (btf_var_secinfos(section)[i].type == (unsigned)variable)
			return true;
	return false;
}

/* Most kernels' BTF has no types for their globals. */
static struct gp_error *global_value(const struct gp_value_site *site, GPtrArray *pool,
				     const char *name, struct gp_datum *out)
{
	int id = site->btf ? btf__find_by_name_kind(site->btf, name, BTF_KIND_VAR) : -1;
	uint64_t address;

	if (id > 0 && is_per_cpu(site->btf, id))
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "has a copy for each CPU, and cannot be read");
	address = address_of_global(name);
	if ((int64_t)address >= 0)
		return gp_name_unknown(site, name, NULL);
	*out = gp_datum_at(
		id > 0 ? gp_btf_type(site->types, site->btf, btf__type_by_id(site->btf, id)->type)
		       : gp_scalar_type(site->types, GP_DATA_VOID, 0, false),
		gp_formula_constant(pool, address));
	return NULL;
}

struct gp_error *gp_kernel_name_value(const struct gp_value_site *site, GPtrArray *pool,
				      const char *name, struct gp_datum *out)
{
	const struct gp_tracepoint_field *field =
		site->tracepoint ? find_field(site->tracepoint, name) : NULL;
	const struct btf_type *prototype = prototype_of(site);
	bool is_function = site->point->kind == GP_POINT_KERNEL;

	if (field)
		return field_value(site, pool, field, out);
	if (is_function && site->is_return && g_str_equal(name, "ret")) {
		*out = gp_datum_of(prototype ? gp_btf_type(site->types, site->btf, prototype->type)
					     : plain_long(site),
				   gp_formula_leaf(pool, GP_STEP_RESULT, 0, 0));
		return NULL;
	}
	if (is_function && gp_argument_number(name) >= 0)
		return parameter_value(site, pool, prototype, gp_argument_number(name), out);
	for (unsigned i = 0; prototype && i < btf_vlen(prototype); i++)
		if (!g_strcmp0(parameter_name(site, prototype, i), name))
			return parameter_value(site, pool, prototype, i, out);
	if (g_str_equal(name, "current") && gp_kernel_name_type(site, "task_struct")) {
		*out = gp_datum_of(gp_pointer_type(gp_kernel_name_type(site, "task_struct")),
				   gp_formula_leaf(pool, GP_STEP_TASK, 0, 0));
		return NULL;
	}
	return find_enumerator(site, pool, name, out) ? NULL : global_value(site, pool, name, out);
}

void gp_kernel_names_list(const struct gp_value_site *site,
			  void (*each)(void *context, const char *name), void *context)
{
	const struct btf_type *prototype = prototype_of(site);

	for (unsigned i = 0; prototype && i < btf_vlen(prototype); i++)
		each(context, parameter_name(site, prototype, i));
	if (!site->tracepoint)
		return;
	GP_EACH(const struct gp_tracepoint_field, field, site->tracepoint->fields)
		if (gp_tracepoint_field_is_own(field))
			each(context, field->name);
}
