/*
 * Either every variant has a tag of its own, or the tag is a *niche*: it lies in the data of one
 * variant, and consecutive values that this data never has stand for the others. So the None of an
 * Option<&T> is the null pointer.
 */
#include "values/variants.h"

#include "base/array.h"

struct niche {
	int owner;	       /* the variant whose data holds the tag; -1 if there is none */
	uint64_t first, count; /* of the variants that it stands for */
	uint64_t first_tag;
};

static const struct gp_variant *variant_at(const struct gp_data_type *type, unsigned index)
{
	return &g_array_index(type->variants, struct gp_variant, index);
}

static struct niche niche_of(const struct gp_data_type *type)
{
	struct niche niche = { -1 };

	for (unsigned i = 0; i < type->variants->len; i++) {
		if (!variant_at(type, i)->has_tag) {
			niche.owner = (int)i;
			continue;
		}
		if (!niche.count)
			niche = (struct niche){ niche.owner, i,
						.first_tag = variant_at(type, i)->tag };
		niche.count = i - niche.first + 1;
	}
	return niche;
}

/* The tag less `start`, wrapping at the tag's own size. */
static const struct gp_formula *tag_from(const struct gp_data_type *type,
					 const struct gp_formula *tag, uint64_t start)
{
	return gp_formula_bits(gp_formula_with(GP_STEP_ADD, tag, -start), 0,
			       8 * type->tag.type->size, false);
}

const struct gp_formula *gp_variant_is_held(const struct gp_data_type *type, unsigned variant,
					    const struct gp_formula *tag)
{
	struct niche niche = niche_of(type);

	if (variant_at(type, variant)->has_tag)
		return gp_formula_equals(tag_from(type, tag, variant_at(type, variant)->tag), 0);
	return gp_formula_equals(
		gp_formula_with(GP_STEP_BELOW, tag_from(type, tag, niche.first_tag), niche.count),
		0);
}

const struct gp_formula *gp_variant_held(const struct gp_data_type *type,
					 const struct gp_formula *tag)
{
	struct niche niche = niche_of(type);
	const struct gp_formula *place, *is_other;

	if (niche.owner < 0)
		return tag_from(type, tag, 0);
	place = tag_from(type, tag, niche.first_tag);
	is_other = gp_formula_with(GP_STEP_BELOW, place, niche.count);
	place = gp_formula_with(GP_STEP_ADD, place, niche.first - niche.owner);
	return gp_formula_with(GP_STEP_ADD,
			       gp_formula_of((struct gp_step){ GP_STEP_MULTIPLY }, place, is_other),
			       niche.owner);
}

struct gp_data_type *gp_variant_names(struct gp_data_type *type)
{
	struct gp_data_type *known = gp_types_find(type->owner, type->variants);
	struct gp_data_type model = { GP_DATA_ENUM, type->name, sizeof(uint64_t) };
	bool has_niche = niche_of(type).owner >= 0;

	if (known)
		return known;
	model.enumerators = GP_ARRAY_OF(struct gp_enumerator);
	for (unsigned i = 0; i < type->variants->len; i++) {
		struct gp_enumerator each = { variant_at(type, i)->member.name,
					      has_niche ? i : variant_at(type, i)->tag };

		g_array_append_val(model.enumerators, each);
	}
	return gp_types_add(type->owner, type->variants, model);
}
