/* Writes an object's probes, and the gates that they act on, into the control file. */
#include "engine/inline/patch_sets.h"

#include "base/array.h"
#include "engine/inline/called_functions.h"
#include "engine/inline/check.h"
#include "engine/inline/probes.h"
#include "engine/inline/trampolines.h"
#include "plan/keyed.h"

#include <string.h>

_Static_assert(GP_AGENT_EVENTS == GP_MAX_EVENTS && GP_AGENT_GATES == GP_MAX_GATES,
	       "the agent has room for any plan");

#define CHANGED_CODE "another tool has a uprobe there, or the program has changed it"

struct known_gate {
	uint32_t offset;     /* of its struct gp_agent_gate, once it has one */
	const char *refusal; /* why some point of it was not patched; or NULL */
};

/* The offsets of its first patch sets, with the gates' probes and without them. */
struct known_object {
	uint32_t offsets[2];
	bool is_written[2];
	uint64_t bindings; /* a digest of those that the set with gates was made for */
};

/* What is lost if a function's patches are left out. A function has one for each such probe. */
struct dependent {
	uint64_t function; /* its object's number, and below that the index of its first patch */
	int gate;	   /* or -1, and every gate depends on it: */
	const char *needed;
};

struct gp_patch_sets {
	struct gp_plan *plan;
	struct gp_channel *channel;
	struct gp_inline_notes *notes;
	GHashTable *objects; /* struct gp_object -> struct known_object */
	struct gp_trampolines *trampolines;
	GArray *gates;	       /* struct known_gate */
	GArray *dependents;    /* struct dependent, by rising function */
	uint32_t span_indexes; /* how many have been given out */
	bool gates_are_out;
};

struct gp_patch_sets *gp_patch_sets_new(struct gp_plan *plan, struct gp_channel *channel,
					struct gp_inline_notes *notes)
{
	struct gp_patch_sets *sets = g_new(struct gp_patch_sets, 1);

	*sets = (struct gp_patch_sets){ plan,
					channel,
					notes,
					g_hash_table_new_full(NULL, NULL, NULL, g_free),
					gp_trampolines_new(channel),
					g_array_new(FALSE, TRUE, sizeof(struct known_gate)),
					GP_ARRAY_OF(struct dependent) };
	return sets;
}

void gp_patch_sets_free(struct gp_patch_sets *sets)
{
	g_hash_table_unref(sets->objects);
	gp_trampolines_free(sets->trampolines);
	g_array_unref(sets->gates);
	g_array_unref(sets->dependents);
	g_free(sets);
}

static struct known_gate *known_gate(struct gp_patch_sets *sets, unsigned index)
{
	if (index >= sets->gates->len)
		g_array_set_size(sets->gates, index + 1);
	return &g_array_index(sets->gates, struct known_gate, index);
}

static bool pauses_any(const struct gp_plan *plan, uint64_t guard)
{
	for (unsigned i = 0; i < plan->gates->len; i++)
		if (((const struct gp_gate *)plan->gates->pdata[i])->paused_by & guard)
			return true;
	return false;
}

static uint32_t write_program(struct gp_patch_sets *sets, const struct gp_value_program *program)
{
	return program ? gp_channel_add(sets->channel, program, gp_program_bytes(program)) : 0;
}

static uint32_t write_rules(struct gp_patch_sets *sets, const struct gp_gate *gate)
{
	struct gp_rules rules = gate->rules;

	for (size_t i = 0; i < G_N_ELEMENTS(rules.programs); i++)
		rules.programs[i] = write_program(sets, gate->programs[i]);
	return gp_channel_add(sets->channel, &rules, sizeof(rules));
}

static void describe_captures(const struct gp_rules *rules, struct gp_agent_gate *out)
{
	for (unsigned slot = 0; slot < rules->n_captures; slot++) {
		const struct gp_capture *capture = &rules->captures[slot];
		uint16_t *strings = capture->is_hashed ? out->hashed_strings : out->shown_strings;

		out->has_closing_values |= capture->at_close;
		strings[capture->at_close] |= !!capture->string << slot;
	}
}

static uint32_t write_gate(struct gp_patch_sets *sets, unsigned index)
{
	const struct gp_control_file *control = sets->channel->control;
	const struct gp_gate *gate = sets->plan->gates->pdata[index];
	struct known_gate *known = known_gate(sets, index);
	struct gp_agent_gate out = { .index = index,
				     .delivers = gp_plan_wants_spans_of(sets->plan, gate),
				     .sends_keys = gp_keyed_hit_is_brief(sets->plan, gate),
				     .closes_keys = gate->keying.role == GP_KEY_CLOSES,
				     .key_slot = gate->keying.slot,
				     .events = 1,
				     .needs = gate->needs,
				     .paused_by = gate->paused_by };

	if (known->offset)
		return known->offset;
	out.span_index = ++sets->span_indexes;
	if (gate->features & (GP_FEATURE_SELECTION | GP_FEATURE_VALUES))
		out.rules = write_rules(sets, gate);
	describe_captures(&gate->rules, &out);
	if (gate->guard >= 0) {
		out.guard = UINT64_C(1) << gate->guard;
		out.delivers = sets->plan->samples && pauses_any(sets->plan, out.guard);
	}
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			out.events |= gate->rules.events & 1U << event;
	out.closes_routinely = !control->trees && !out.guard && !out.delivers &&
			       !control->by_caller && !control->by_cpu &&
			       !gp_rules_may_reject_at_close(&gate->rules);
	out.finds_row_early = out.closes_routinely && control->by_value && !out.has_closing_values;
	out.closes_routinely &= !control->by_value;
	return known->offset = gp_channel_add(sets->channel, &out, sizeof(out));
}

uint32_t gp_patch_sets_write_gate(struct gp_patch_sets *sets, unsigned gate)
{
	return write_gate(sets, gate);
}

static uint32_t write_follower(struct gp_patch_sets *sets, const struct gp_binding *binding,
			       GHashTable *followers)
{
	uint32_t offset = GPOINTER_TO_UINT(g_hash_table_lookup(followers, binding));
	struct gp_agent_gate out = { .index = binding->gate };

	if (offset)
		return offset;
	out.target = write_gate(sets, binding->gate);
	out.then = binding->effect == GP_EFFECT_ON ? GP_ACTION_ON : GP_ACTION_OFF;
	out.span_index = ++sets->span_indexes;
	offset = gp_channel_add(sets->channel, &out, sizeof(out));
	g_hash_table_insert(followers, (void *)binding, GUINT_TO_POINTER(offset));
	return offset;
}

static uint32_t write_operands(struct gp_patch_sets *sets, const struct gp_plan_action *action)
{
	const struct gp_gate *gate = sets->plan->gates->pdata[action->gate];
	struct gp_operands out = { .at[GP_FRAME_OPERAND] = action->site->frame,
				   .at[GP_COROUTINE_OPERAND] = action->site->coroutine };

	if (!action->site->frame.kind && !action->site->coroutine.kind && !gate->rules.n_captures)
		return 0;
	out.program = write_program(sets, action->site->program);
	memcpy(out.at, action->site->arguments, sizeof(action->site->arguments));
	return gp_channel_add(sets->channel, &out, sizeof(out));
}

static void add_action(struct gp_patch_sets *sets, const struct gp_probe *probe, GArray *actions,
		       GHashTable *followers)
{
	const struct gp_plan_action *planned = probe->planned;
	struct gp_action action = probe->action;

	if (action.kind == GP_ACTION_RETURN || action.kind == GP_ACTION_TAIL) {
		/* One serves every span of its frame. */
		if (actions->len &&
		    g_array_index(actions, struct gp_action, actions->len - 1).kind == action.kind)
			return;
	} else if (planned) {
		/* Such a gate is never open. */
		if (action.kind == GP_ACTION_OFF &&
		    gp_keyed_hit_is_brief(sets->plan, sets->plan->gates->pdata[planned->gate]))
			return;
		action.gate = gp_action_follows(planned)
				      ? write_follower(sets, planned->binding, followers)
				      : write_gate(sets, planned->gate);
		action.operands = write_operands(sets, planned);
	} else if (probe->coroutine.kind) {
		struct gp_operands operands = { .at[GP_COROUTINE_OPERAND] = probe->coroutine };

		action.operands = gp_channel_add(sets->channel, &operands, sizeof(operands));
	}
	g_array_append_val(actions, action);
}

/* See agent/routine.h. */
static void mark_routine(const struct gp_patch_sets *sets, GArray *actions)
{
	const struct gp_control_file *control = sets->channel->control;
	struct gp_action *action = (struct gp_action *)actions->data;
	const struct gp_agent_gate *gate = (const void *)((const char *)control + action->gate);

	if (actions->len == 1 && action->kind == GP_ACTION_ENTER && action->gate &&
	    gate->closes_routinely && !gate->rules && !gate->paused_by)
		action->routine_span = gate->span_index;
}

static void write_function(struct gp_patch_sets *sets, const struct gp_probed_function *function,
			   struct gp_machine_code *code, GHashTable *followers)
{
	g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(struct gp_call));
	g_autoptr(GArray) actions = g_array_new(TRUE, TRUE, sizeof(struct gp_action));
	const struct gp_probe *probes = (const struct gp_probe *)function->probes->data;

	for (unsigned i = 0; i < function->probes->len; i++) {
		struct gp_call call = { probes[i].address };

		add_action(sets, &probes[i], actions, followers);
		if (i + 1 < function->probes->len && probes[i + 1].address == call.address)
			continue;
		mark_routine(sets, actions);
		call.site = gp_channel_add(sets->channel, actions->data,
					   (actions->len + 1) * sizeof(struct gp_action));
		g_array_append_val(calls, call);
		g_array_set_size(actions, 0);
	}
	if (calls->len)
		gp_rewriter.emit(code, function->layout, calls);
}

/* For the patches from `first` on, which are one function's. */
static void describe_patches(const struct gp_probed_function *function, GArray *patches,
			     unsigned first, GArray *dependents)
{
	bool watches_filters = false;

	if (first == patches->len)
		return;
	GP_EACH(const struct gp_probe, probe, function->probes) {
		struct dependent dependent = { first, -1, probe->needed };

		watches_filters |= probe->watches_filters;
		if (probe->planned)
			dependent.gate = (int)probe->planned->gate;
		if (dependent.gate >= 0 || dependent.needed)
			g_array_append_val(dependents, dependent);
	}
	for (unsigned i = first; i < patches->len; i++) {
		g_array_index(patches, struct gp_patch, i).starts_function = i == first;
		g_array_index(patches, struct gp_patch, i).watches_filters = watches_filters;
	}
}

static uint64_t number_of(const struct gp_patch_sets *sets, uint32_t offset)
{
	const struct gp_patch_set *set =
		(const void *)((const char *)sets->channel->control + offset);

	return offset ? set->object : 0;
}

static void note_placements(struct gp_patch_sets *sets, const struct gp_probes *probes)
{
	for (unsigned i = 0; i < probes->n_placements; i++) {
		const struct gp_placement *placement = &probes->placements[i];
		struct known_gate *gate = known_gate(sets, placement->binding->gate);
		g_autofree char *why = NULL;

		if (!placement->refusal ||
		    gp_inline_delegates(sets->plan, probes->object, placement->binding->gate))
			continue;
		why = gp_placement_refusal(probes, placement);
		gate->refusal = g_intern_string(why);
	}
	if (probes->hides_stack_switch)
		gp_inline_mark(sets->notes, "spans could not follow their coroutines everywhere",
			       "a switch of stacks in %s could not be patched",
			       gp_object_path(probes->object));
	if (probes->unwatched)
		gp_inline_mark(sets->notes, "the agent could not follow the target everywhere",
			       "%s in %s could not be patched", probes->unwatched,
			       gp_object_path(probes->object));
}

/* A program works out a USDT probe's arguments, and passes the probe, only while this is raised. */
static void write_semaphores(struct gp_patch_sets *sets, const struct gp_probes *probes,
			     struct gp_object_facts *facts)
{
	g_autoptr(GArray) addresses = gp_addresses_new();

	GP_EACH(const struct gp_plan_action, action, probes->actions) {
		uint64_t offset = action->site->semaphore_offset;

		GP_EACH(const struct gp_segment, segment, gp_object_segments(probes->object))
			if (offset && segment->writable &&
			    offset - segment->offset < segment->size - 1)
				gp_addresses_add(addresses,
						 segment->address + (offset - segment->offset));
	}
	gp_addresses_sort(addresses);
	facts->n_semaphores = addresses->len;
	facts->semaphores =
		gp_channel_add(sets->channel, addresses->data, addresses->len * sizeof(uint64_t));
}

static uint32_t write_set(struct gp_patch_sets *sets, struct gp_object *object, bool without_gates)
{
	const struct gp_probes *probes = without_gates ? gp_probes_without_gates(sets->plan, object)
						       : gp_probes_of(sets->plan, object);
	g_autoptr(GHashTable) followers = g_hash_table_new(NULL, NULL);
	struct gp_machine_code *code = gp_machine_code_new();
	struct gp_object_facts facts = gp_watched_facts(probes);
	g_autoptr(GArray) dependents = GP_ARRAY_OF(struct dependent);
	uint32_t offset;

	note_placements(sets, probes);
	for (unsigned i = 0; i < probes->functions->len; i++) {
		unsigned first = code->patches->len;

		write_function(sets, probes->functions->pdata[i], code, followers);
		describe_patches(probes->functions->pdata[i], code->patches, first, dependents);
	}
	facts.has_gates = probes->n_placements || probes->opens_whole_program;
	if (sets->channel->control->trees)
		gp_called_functions_write(sets->plan, sets->channel, probes, &facts);
	write_semaphores(sets, probes, &facts);
	offset = gp_trampolines_add(sets->trampolines, object, code, facts);
	GP_EACH(struct dependent, dependent, dependents)
		dependent->function |= number_of(sets, offset) << 32;
	if (offset)
		g_array_append_vals(sets->dependents, dependents->data, dependents->len);
	return offset;
}

/* Gates keep their indexes for good, so the list of those says all. 0 for none. */
static uint64_t digest_bindings(struct gp_plan *plan, struct gp_object *object)
{
	uint64_t digest = gp_plan_follows_calls(plan);

	GP_EACH(struct gp_binding, binding, gp_plan_bind(plan, object, 0))
		digest = (digest + binding->gate + 1) * 0x9e3779b97f4a7c15;
	return digest;
}

uint32_t gp_patch_sets_get(struct gp_patch_sets *sets, struct gp_object *object)
{
	struct known_object *known = g_hash_table_lookup(sets->objects, object);
	uint32_t before;
	bool out;

	if (!known) {
		known = g_new0(struct known_object, 1);
		known->bindings = digest_bindings(sets->plan, object);
		g_hash_table_insert(sets->objects, object, known);
	}
	out = sets->gates_are_out && known->bindings;
	if (known->is_written[out])
		return known->offsets[out];
	before = known->offsets[out];
	known->offsets[out] = write_set(sets, object, out);
	known->is_written[out] = true;
	gp_probes_forget(sets->plan, object);
	/* Spans that are open may be waiting for the probes at these return addresses. */
	gp_trampolines_copy_returns(sets->trampolines, number_of(sets, before),
				    number_of(sets, known->offsets[out]));
	if (!known->offsets[out])
		gp_inline_mark(sets->notes, GP_UNPATCHED,
			       "the inline engine has no room for the patches of %s",
			       gp_object_path(object));
	return known->offsets[out];
}

void gp_patch_sets_take_gates_out(struct gp_patch_sets *sets, bool out)
{
	sets->gates_are_out = out;
}

static struct gp_error *check_new_gates(struct gp_patch_sets *sets, struct gp_object *object)
{
	const struct gp_probes *probes = gp_probes_of(sets->plan, object);

	for (unsigned i = 0; i < probes->n_placements; i++) {
		const struct gp_binding *binding = probes->placements[i].binding;
		g_autofree char *why = gp_placement_refusal(probes, &probes->placements[i]);

		if (why && !gp_point_is_glob(binding->point) &&
		    !known_gate(sets, binding->gate)->refusal &&
		    !gp_inline_delegates(sets->plan, object, binding->gate))
			return gp_error_new(GP_ERROR_UNSUPPORTED, NULL, "%s", why);
	}
	return NULL;
}

struct gp_error *gp_patch_sets_update(struct gp_patch_sets *sets)
{
	g_autoptr(GList) objects = g_hash_table_get_keys(sets->objects);
	g_autoptr(GPtrArray) changed = g_ptr_array_new();
	struct gp_error *error = NULL;

	if (sets->channel->control->used_bytes > GP_CONTROL_BYTES / 4 * 3)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "the inline engine has no room for more patches");
	for (GList *item = objects; item && !error; item = item->next) {
		const struct known_object *known = g_hash_table_lookup(sets->objects, item->data);

		if (known->bindings == digest_bindings(sets->plan, item->data))
			continue;
		g_ptr_array_add(changed, item->data);
		gp_probes_forget(sets->plan, item->data);
		error = check_new_gates(sets, item->data);
	}
	for (unsigned i = 0; i < changed->len; i++) {
		struct known_object *known = g_hash_table_lookup(sets->objects, changed->pdata[i]);

		if (error || sets->gates_are_out)
			gp_probes_forget(sets->plan, changed->pdata[i]);
		if (error)
			continue;
		known->bindings = digest_bindings(sets->plan, changed->pdata[i]);
		known->is_written[0] = false;
	}
	return error;
}

struct gp_object *gp_patch_sets_object(const struct gp_patch_sets *sets, uint64_t number)
{
	return gp_trampolines_object(sets->trampolines, number);
}

/* The agent may name an object by any of the numbers that it has had. */
uint64_t gp_patch_sets_watch_return(struct gp_patch_sets *sets, uint64_t number, uint64_t address)
{
	struct gp_object *object = gp_patch_sets_object(sets, number);

	number = object ? number_of(sets, gp_patch_sets_get(sets, object)) : 0;
	return gp_trampolines_watch_return(sets->trampolines, number, address);
}

uint64_t gp_patch_sets_original(const struct gp_patch_sets *sets, uint64_t number, uint64_t offset)
{
	return gp_trampolines_original(sets->trampolines, number, offset);
}

void gp_patch_sets_note_mapping(struct gp_patch_sets *sets, struct gp_object *object,
				uint64_t offset, uint64_t bytes)
{
	g_autoptr(GArray) actions = gp_plan_actions(sets->plan, object, 0);

	GP_EACH(const struct gp_plan_action, action, actions)
		if (action->file_offset - offset < bytes)
			known_gate(sets, action->gate)->refusal =
				"the target mapped this code from its file by itself, and there it "
				"runs without probes";
}

void gp_patch_sets_note_left_out(struct gp_patch_sets *sets, uint32_t set, uint32_t first_patch)
{
	const struct gp_patch_set *first =
		(const void *)((const char *)sets->channel->control + set);
	const struct dependent *all = (const void *)sets->dependents->data;
	uint64_t index = (first_patch - first->patches) / sizeof(struct gp_patch);
	uint64_t function = (uint64_t)first->object << 32 | index;

	/* It is a probe at a return address, whose absence the agent sees for itself. */
	if (index >= first->n_patches)
		return;
	for (size_t i = gp_first_from(all, sets->dependents->len, sizeof(*all), function);
	     i < sets->dependents->len && all[i].function == function; i++) {
		if (all[i].gate >= 0)
			known_gate(sets, all[i].gate)->refusal =
				"some of its code could not be patched: " CHANGED_CODE;
		else
			gp_inline_mark(sets->notes, GP_UNPATCHED,
				       "%s in %s could not be patched: " CHANGED_CODE,
				       all[i].needed,
				       gp_object_path(gp_patch_sets_object(sets, first->object)));
	}
}

const char *gp_patch_sets_refusal(struct gp_patch_sets *sets, unsigned gate)
{
	const char *refusal = known_gate(sets, gate)->refusal;

	if (!refusal && GP_PEEK(sets->channel->arena->gates[gate].lost_returns))
		return "some calls were not seen to end: they left by a tail call, or an exit with "
		       "no probe, and returned to code that cannot be patched";
	if (!refusal && GP_PEEK(sets->channel->arena->gates[gate].parking_full))
		return GP_PARKING_FULL;
	return refusal;
}
