/* Writes an object's probes, and the gates that they act on, into the control file. */
#include "engine/inline/session.h"

#include <gelf.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE_BYTES UINT64_C(4096)
#define MOST_OBJECTS UINT16_MAX

_Static_assert(GP_AGENT_EVENTS == GP_MAX_EVENTS && GP_AGENT_GATES == GP_MAX_GATES,
	       "the agent has room for any plan");

struct gp_inline_gate *gp_inline_gate(struct gp_inline *session, unsigned index)
{
	if (index >= session->gates->len)
		g_array_set_size(session->gates, index + 1);
	return &g_array_index(session->gates, struct gp_inline_gate, index);
}

static bool pauses_any(const struct gp_plan *plan, uint64_t guard)
{
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (((const struct gp_gate *)plan->gates->pdata[i])->paused_by & guard)
			return true;
	return false;
}

static uint32_t write_gate(struct gp_inline *session, unsigned index)
{
	const struct gp_control_file *control = session->channel->control;
	const struct gp_gate *gate = session->plan->gates->pdata[index];
	struct gp_inline_gate *known = gp_inline_gate(session, index);
	struct gp_agent_gate out = { .index = index,
				     .delivers = control->delivers,
				     .events = 1,
				     .needs = gate->needs,
				     .paused_by = gate->paused_by };

	if (known->offset)
		return known->offset;
	out.span_index = ++session->span_indexes;
	if (gate->features & (GP_FEATURE_SELECTION | GP_FEATURE_VALUES))
		out.rules = gp_channel_add(session->channel, &gate->rules, sizeof(gate->rules));
	if (gate->guard >= 0) {
		out.guard = UINT64_C(1) << gate->guard;
		out.delivers = session->plan->samples && pauses_any(session->plan, out.guard);
	}
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			out.events |= gate->rules.events & 1U << event;
	out.plain = !out.rules && !out.guard && !out.needs && !out.paused_by && !out.delivers &&
		    !control->by_caller && !control->by_value;
	return known->offset = gp_channel_add(session->channel, &out, sizeof(out));
}

static uint32_t write_follower(struct gp_inline *session, const struct gp_binding *binding,
			       GHashTable *followers)
{
	uint32_t offset = GPOINTER_TO_UINT(g_hash_table_lookup(followers, binding));
	struct gp_agent_gate out = { .index = binding->gate };

	if (offset)
		return offset;
	out.target = write_gate(session, binding->gate);
	out.then = binding->effect == GP_EFFECT_ON ? GP_ACTION_ON : GP_ACTION_OFF;
	out.span_index = ++session->span_indexes;
	offset = gp_channel_add(session->channel, &out, sizeof(out));
	g_hash_table_insert(followers, (void *)binding, GUINT_TO_POINTER(offset));
	return offset;
}

static uint32_t write_operands(struct gp_inline *session, const struct gp_plan_action *action)
{
	const struct gp_gate *gate = session->plan->gates->pdata[action->gate];
	struct gp_operands out = { .at[GP_FRAME_OPERAND] = action->site->frame };

	if (action->site->frame.kind == GP_OPERAND_NONE && !gate->rules.n_captures)
		return 0;
	memcpy(out.at, action->site->arguments, sizeof(action->site->arguments));
	return gp_channel_add(session->channel, &out, sizeof(out));
}

static void add_action(struct gp_inline *session, const struct gp_probe *probe, GArray *actions,
		       GHashTable *followers)
{
	const struct gp_plan_action *planned = probe->planned;
	struct gp_action action = probe->action;

	if (action.kind == GP_ACTION_RETURN || action.kind == GP_ACTION_DIVERT) {
		/* One serves every span of its frame. */
		if (actions->len &&
		    g_array_index(actions, struct gp_action, actions->len - 1).kind == action.kind)
			return;
	} else if (planned) {
		action.gate = gp_action_follows(planned)
				      ? write_follower(session, planned->binding, followers)
				      : write_gate(session, planned->gate);
		action.operands = write_operands(session, planned);
	}
	g_array_append_val(actions, action);
}

/* The quick probes hand over to the general one, so this only saves them the attempt. */
static enum gp_entry choose_entry(const struct gp_inline *session, GArray *actions)
{
	struct gp_action *action = (struct gp_action *)actions->data;
	const struct gp_agent_gate *gate =
		(const void *)((const char *)session->channel->control + action->gate);

	if (actions->len > 1)
		return GP_ENTRY_GENERAL;
	if (action->kind == GP_ACTION_RETURN)
		return GP_ENTRY_CLOSE;
	if (action->kind != GP_ACTION_ENTER || !action->gate || !gate->plain)
		return GP_ENTRY_GENERAL;
	action->span_index = gate->span_index;
	return GP_ENTRY_OPEN;
}

static void write_function(struct gp_inline *session, const struct gp_probed_function *function,
			   struct gp_machine_code *code, GHashTable *followers)
{
	g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(struct gp_call));
	g_autoptr(GArray) actions = g_array_new(TRUE, TRUE, sizeof(struct gp_action));
	const struct gp_probe *probes = (const struct gp_probe *)function->probes->data;

	for (unsigned i = 0; i < function->probes->len; i++) {
		struct gp_call call = { probes[i].address };

		add_action(session, &probes[i], actions, followers);
		if (i + 1 < function->probes->len && probes[i + 1].address == call.address)
			continue;
		call.entry = choose_entry(session, actions);
		call.site = gp_channel_add(session->channel, actions->data,
					   (actions->len + 1) * sizeof(struct gp_action));
		g_array_append_val(calls, call);
		g_array_set_size(actions, 0);
	}
	if (calls->len)
		gp_rewriter.emit(code, function->layout, calls);
}

static bool holds_patch(const GElf_Phdr *header, const GArray *patches)
{
	for (unsigned i = 0; i < patches->len; i++)
		if (g_array_index(patches, struct gp_patch, i).address - header->p_vaddr <
		    header->p_filesz)
			return true;
	return false;
}

/* False if the patches are spread over more segments than an image can name. */
static bool describe_segments(Elf *elf, const GArray *patches, struct gp_patch_set *image)
{
	size_t count = 0;
	GElf_Phdr header;

	image->start = image->text_start = UINT64_MAX;
	elf_getphdrnum(elf, &count);
	for (size_t i = 0; i < count; i++) {
		struct gp_code_segment *segment = image->segments + image->n_segments;

		if (!gelf_getphdr(elf, (int)i, &header) || header.p_type != PT_LOAD)
			continue;
		image->start = MIN(image->start, header.p_vaddr);
		image->end = MAX(image->end, header.p_vaddr + header.p_memsz);
		if (header.p_flags & PF_X) {
			image->text_start = MIN(image->text_start, header.p_vaddr);
			image->text_end = MAX(image->text_end, header.p_vaddr + header.p_memsz);
		}
		if (!holds_patch(&header, patches))
			continue;
		if (image->n_segments++ == GP_CODE_SEGMENTS || !(header.p_flags & PF_R))
			return false;
		segment->start = header.p_vaddr & -PAGE_BYTES;
		segment->bytes =
			((header.p_vaddr + header.p_filesz + PAGE_BYTES - 1) & -PAGE_BYTES) -
			segment->start;
		segment->protection = PROT_READ | (header.p_flags & PF_X ? PROT_EXEC : 0) |
				      (header.p_flags & PF_W ? PROT_WRITE : 0);
	}
	return true;
}

static void note_placements(struct gp_inline *session, const struct gp_probes *probes)
{
	for (unsigned i = 0; i < probes->n_placements; i++) {
		const struct gp_placement *placement = &probes->placements[i];
		struct gp_inline_gate *gate = gp_inline_gate(session, placement->binding->gate);
		g_autofree char *why = NULL;

		if (!placement->refusal ||
		    gp_inline_delegates(session->plan, probes->object, placement->binding->gate))
			continue;
		why = gp_placement_refusal(probes, placement);
		gate->refusal = g_intern_string(why);
	}
	if (probes->hazard)
		gp_inline_note(session, g_strdup_printf("%s %s", gp_object_path(probes->object),
							probes->hazard));
	if (probes->is_loader && probes->n_placements)
		gp_inline_note(
			session,
			g_strdup("what the loader does before the agent starts is in no span"));
	if (probes->unwatched)
		gp_inline_mark(session, "the agent could not follow the target everywhere",
			       "%s in %s could not be patched", probes->unwatched,
			       gp_object_path(probes->object));
}

static uint32_t write_image(struct gp_inline *session, struct gp_object *object)
{
	const struct gp_probes *probes = gp_probes_of(session->plan, object);
	g_autoptr(GHashTable) followers = g_hash_table_new(NULL, NULL);
	g_autoptr(gp_machine_code) code = gp_machine_code_new();
	struct gp_channel *channel = session->channel;
	struct gp_patch_set image = { 0 };

	note_placements(session, probes);
	for (unsigned i = 0; i < probes->functions->len; i++)
		write_function(session, probes->functions->pdata[i], code, followers);
	if (session->objects->len == MOST_OBJECTS ||
	    !describe_segments(gp_object_elf(object), code->patches, &image))
		return 0;
	g_ptr_array_add(session->objects, object);
	image.object = session->objects->len;
	image.code_bytes = code->bytes->len;
	image.code = gp_channel_add(channel, code->bytes->data, image.code_bytes);
	image.n_fixups = code->fixups->len;
	image.fixups =
		gp_channel_add(channel, code->fixups->data, image.n_fixups * sizeof(uint32_t));
	image.n_patches = code->patches->len;
	image.patches = gp_channel_add(channel, code->patches->data,
				       image.n_patches * sizeof(struct gp_patch));
	image.n_moved = code->moved->len;
	image.moved =
		gp_channel_add(channel, code->moved->data, image.n_moved * sizeof(struct gp_moved));
	/* Once anything has not fitted, nothing does: so no image refers to what is not there. */
	return gp_channel_add(channel, &image, sizeof(image));
}

uint32_t gp_inline_image(struct gp_inline *session, struct gp_object *object)
{
	void *known;
	uint32_t offset;

	if (g_hash_table_lookup_extended(session->images, object, NULL, &known))
		return GPOINTER_TO_UINT(known);
	offset = write_image(session, object);
	gp_probes_forget(session->plan, object);
	if (!offset)
		gp_inline_mark(session, "some code could not be patched",
			       "the inline engine has no room for the patches of %s",
			       gp_object_path(object));
	g_hash_table_insert(session->images, object, GUINT_TO_POINTER(offset));
	return offset;
}
