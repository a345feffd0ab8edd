/* The parts of a sample that are worked out only when a visitor asks for them. */
#include "perfdata/visited.h"

struct gp_payload gp_visit_payload(const struct gp_visit *visit)
{
	return (struct gp_payload){ visit->metadata, visit->event,
				    gp_cursor(visit->parsed.raw, visit->parsed.raw_size,
					      visit->metadata->swap) };
}

static void add_registers(const struct gp_visit *visit, const struct gp_perf_regs *regs,
			  struct gp_fields *out)
{
	const struct gp_register_set *arch = gp_images_origin(visit->metadata->images)->arch;
	uint64_t value;

	for (unsigned bit = 0; bit < 64; bit++) {
		const char *name = arch && bit < arch->count ? arch->registers[bit].name : NULL;

		if (gp_perf_regs_get(regs, bit, &value))
			gp_fields_add(out, name ? name : gp_fields_keep(out, "reg%u", bit),
				      GP_FIELD_ADDRESS, value);
	}
}

static void add_readings(const struct gp_visit *visit, struct gp_fields *out)
{
	const struct gp_metadata *metadata = visit->metadata;

	for (unsigned i = 0; i < visit->parsed.n_read; i++) {
		uint64_t id, value = gp_perf_sample_read(&visit->parsed, i, &id);
		/* Without ids, a group's members are the events after its leader. */
		const struct gp_file_event *member =
			visit->parsed.read_format & PERF_FORMAT_ID
				? gp_metadata_event_by_id(metadata, id)
				: gp_metadata_event(metadata, visit->event->index + i);

		if (member)
			gp_fields_add(out, member->info.name, GP_FIELD_UNSIGNED, value);
	}
}

static void add_branches(const struct gp_words *branches, struct gp_fields *out)
{
	for (size_t i = 0; i < branches->count; i += 3) {
		uint64_t flags = gp_word(branches, i + 2);

		/* The hardware's unused entries. */
		if (!gp_word(branches, i) && !gp_word(branches, i + 1))
			continue;

		gp_fields_add(out, "from", GP_FIELD_ADDRESS, gp_word(branches, i));
		gp_fields_add(out, "to", GP_FIELD_ADDRESS, gp_word(branches, i + 1));
		/* They are bit fields, which a big-endian compiler lays out from the top. */
		gp_fields_add(out, "mispredicted", GP_FIELD_FLAG,
			      (branches->swap ? flags >> 63 : flags) & 1);
		gp_fields_add(out, "cycles", GP_FIELD_UNSIGNED,
			      flags >> (branches->swap ? 44 : 4) & 0xffff);
	}
}

size_t gp_sample_fields(const struct gp_sample *sample, enum gp_sample_part part,
			const struct gp_field **fields)
{
	const struct gp_visit *visit = (const struct gp_visit *)sample;
	struct gp_fields *out = visit->fields;
	struct gp_payload payload = gp_visit_payload(visit);

	gp_fields_reset(out);
	if (part == GP_PART_USER_REGS && visit->parsed.user_regs.mask)
		add_registers(visit, &visit->parsed.user_regs, out);
	else if (part == GP_PART_INTR_REGS && visit->parsed.intr_regs.mask)
		add_registers(visit, &visit->parsed.intr_regs, out);
	else if (part == GP_PART_READ)
		add_readings(visit, out);
	else if (part == GP_PART_RAW && gp_sample_raw_kind(sample))
		gp_payload_decode(&payload, out);
	else if (part == GP_PART_BRANCHES)
		add_branches(&visit->parsed.branches, out);
	*fields = (const struct gp_field *)out->items->data;
	return out->items->len;
}

const char *gp_sample_raw_kind(const struct gp_sample *sample)
{
	const struct gp_visit *visit = (const struct gp_visit *)sample;
	struct gp_payload payload = gp_visit_payload(visit);

	return visit->parsed.raw_size ? gp_payload_decode(&payload, NULL) : NULL;
}

const char *gp_sample_data_symbol(const struct gp_sample *sample, const char **mapping)
{
	const struct gp_visit *visit = (const struct gp_visit *)sample;
	const char *unwanted;

	mapping = mapping ? mapping : &unwanted;
	*mapping = NULL;
	if (!(sample->has & GP_HAS_ADDR) || !sample->addr)
		return NULL;
	return gp_tasks_variable(visit->tasks, visit->parsed.pid, sample->addr, mapping);
}
