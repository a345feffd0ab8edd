/* The kernel's types, from its BTF. */
#include "values/type.h"

#include "base/array.h"

#include <bpf/btf.h>

static const char *name_at(const struct btf *btf, uint32_t offset)
{
	return offset ? btf__name_by_offset(btf, offset) : NULL;
}

static void expand(struct gp_data_type *type)
{
	const struct btf_type *raw = btf__type_by_id(type->btf, type->btf_id);

	if (type->kind != GP_DATA_STRUCT) {
		type->target = gp_btf_type(type->owner, type->btf,
					   btf_is_array(raw) ? btf_array(raw)->type : raw->type);
		return;
	}
	type->members = GP_ARRAY_OF(struct gp_member);
	for (unsigned i = 0; i < btf_vlen(raw); i++) {
		struct gp_member member = {
			name_at(type->btf, btf_members(raw)[i].name_off),
			gp_btf_type(type->owner, type->btf, btf_members(raw)[i].type),
			btf_member_bit_offset(raw, i),
			btf_member_bitfield_size(raw, i),
		};

		g_array_append_val(type->members, member);
	}
}

static GArray *enumerators_of(const struct btf *btf, const struct btf_type *raw)
{
	GArray *all = GP_ARRAY_OF(struct gp_enumerator);

	for (unsigned i = 0; i < btf_vlen(raw); i++) {
		struct gp_enumerator each;

		if (btf_is_enum(raw))
			each = (struct gp_enumerator){ name_at(btf, btf_enum(raw)[i].name_off),
						       (uint64_t)btf_enum(raw)[i].val };
		else
			each = (struct gp_enumerator){ name_at(btf, btf_enum64(raw)[i].name_off),
						       btf_enum64_value(&btf_enum64(raw)[i]) };
		g_array_append_val(all, each);
	}
	return all;
}

struct gp_data_type *gp_btf_type(struct gp_types *types, const struct btf *btf, uint32_t id)
{
	int resolved = btf__resolve_type(btf, id);
	const struct btf_type *raw = resolved > 0 ? btf__type_by_id(btf, resolved) : NULL;
	struct gp_data_type type = { .btf = btf, .btf_id = resolved };

	if (!raw)
		return gp_scalar_type(types, GP_DATA_VOID, 0, false);
	if (gp_types_find(types, raw))
		return gp_types_find(types, raw);
	type.name = name_at(btf, raw->name_off);
	type.size = MAX(btf__resolve_size(btf, resolved), 0);
	if (btf_is_int(raw) && type.size <= sizeof(uint64_t)) {
		type.kind = btf_int_encoding(raw) & BTF_INT_BOOL ? GP_DATA_BOOL : GP_DATA_INTEGER;
		type.is_signed = btf_int_encoding(raw) & BTF_INT_SIGNED;
	} else if (btf_is_any_enum(raw)) {
		type.kind = GP_DATA_ENUM;
		type.is_signed = btf_kflag(raw);
		type.enumerators = enumerators_of(btf, raw);
	} else if (btf_is_ptr(raw) || btf_is_array(raw)) {
		type.kind = btf_is_ptr(raw) ? GP_DATA_POINTER : GP_DATA_ARRAY;
		type.expand = expand;
	} else if (btf_is_composite(raw)) {
		type.kind = GP_DATA_STRUCT;
		type.expand = expand;
	}
	return gp_types_add(types, raw, type);
}
