/* Placing gates, changing them, and narrowing the profile to one. */
#include "actions.h"

#include <string.h>

#define ROW(model, i) (&g_array_index((model)->gate_rows, struct tui_gate_row, i))

static int find_row(const struct tui_model *model, const char *name)
{
	for (unsigned i = 0; i < model->gate_rows->len; i++)
		if (ROW(model, i)->name == name)
			return (int)i;
	return -1;
}

static void add_row(struct tui_model *model, const char *name, int gate, const struct gp_row *row)
{
	struct tui_gate_row entry = { tui_intern(name), gate, row };

	g_array_append_val(model->gate_rows, entry);
}

static const char *name_of(const struct gp_row *row)
{
	struct gp_row_info info = { sizeof(info) };

	gp_row_describe(row, &info);
	return info.name;
}

static bool is_applied(const struct tui_model *model, const GArray *gate)
{
	const GPtrArray *applied = model->snapshot->gates;
	g_autofree char *text = tui_gate_text(gate);

	return g_ptr_array_find_with_equal_func((GPtrArray *)applied, text, g_str_equal, NULL);
}

static bool is_placed(const struct tui_model *model, const char *name)
{
	for (unsigned i = 0; i < model->setup->gates->len; i++)
		if (tui_gate_name(model->setup->gates->pdata[i]) == name)
			return true;
	return false;
}

static bool is_matched(const struct tui_model *model, const char *name)
{
	for (unsigned i = 0; i < model->setup->gates->len; i++)
		if (tui_gate_is_glob(model->setup->gates->pdata[i]) &&
		    tui_gate_matches(model->setup->gates->pdata[i], name))
			return true;
	return false;
}

/* With `leftovers`, those that look like no glob's: a symbol may match by another of its names. */
static void list_matches(struct tui_model *model, int index, bool leftovers)
{
	const GArray *gate = model->setup->gates->pdata[index];
	const struct gp_row *row;

	for (size_t i = 0; (row = gp_result_gate(model->snapshot->result, i)); i++) {
		const char *name = tui_intern(name_of(row));

		if ((leftovers ? !is_matched(model, name) : tui_gate_matches(gate, name)) &&
		    !is_placed(model, name) && find_row(model, name) < 0)
			add_row(model, name, index, row);
	}
}

/* Numbers are shown only beside the very gate that they were counted with. */
static void list_gate(struct tui_model *model, int index)
{
	const GArray *gate = model->setup->gates->pdata[index];
	const struct gp_result *result = is_applied(model, gate) ? model->snapshot->result : NULL;
	const char *name = tui_gate_name(gate);
	const struct gp_row *row = result ? gp_result_find_gate(result, name) : NULL;
	unsigned before = model->gate_rows->len;

	if (result && !row && tui_gate_is_glob(gate)) {
		list_matches(model, index, false);
		if (model->gate_rows->len == before)
			list_matches(model, index, true);
	}
	if (model->gate_rows->len == before)
		add_row(model, name, index, row);
}

/* Those of on= and off= terms are in no setup, and nor are a recording's. */
static void list_other_gates(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->snapshot;
	bool current = !model->applying && snapshot->gates->len == model->setup->gates->len &&
		       snapshot->result && !snapshot->outdated;
	const struct gp_row *row;

	for (unsigned i = 0; i < model->gate_rows->len; i++)
		current &= ROW(model, i)->row != NULL;
	for (size_t i = 0; current && (row = gp_result_gate(snapshot->result, i)); i++)
		if (find_row(model, tui_intern(name_of(row))) < 0)
			add_row(model, name_of(row), -1, row);
	for (unsigned i = 0; model->input && i < snapshot->recorded_gates->len; i++) {
		const struct tui_recorded_gate *gate =
			&g_array_index(snapshot->recorded_gates, struct tui_recorded_gate, i);

		if (find_row(model, gate->name) < 0)
			add_row(model, gate->name, -1, NULL);
		ROW(model, find_row(model, gate->name))->recorded = true;
		ROW(model, find_row(model, gate->name))->recorded_spans = gate->spans;
	}
}

void tui_list_gates(struct tui_model *model)
{
	struct tui_cursor *cursor = &model->cursors[TUI_GATES];

	g_array_set_size(model->gate_rows, 0);
	for (unsigned i = 0; i < model->setup->gates->len; i++)
		list_gate(model, (int)i);
	list_other_gates(model);
	if (find_row(model, model->gate) >= 0)
		cursor->at = find_row(model, model->gate);
	cursor->at = CLAMP(cursor->at, 0, MAX((int)model->gate_rows->len - 1, 0));
	model->gate = model->gate_rows->len ? ROW(model, cursor->at)->name : NULL;
	for (unsigned i = model->narrowed->len; i-- > 0;)
		if (find_row(model, model->narrowed->pdata[i]) < 0)
			g_ptr_array_remove_index(model->narrowed, i);
}

const struct tui_gate_row *tui_selected_gate(const struct tui_model *model)
{
	return model->gate_rows->len ? ROW(model, model->cursors[TUI_GATES].at) : NULL;
}

static GArray *gate_of(const struct tui_model *model, const char *name)
{
	int row = find_row(model, name);

	return row >= 0 && ROW(model, row)->gate >= 0
		       ? model->setup->gates->pdata[ROW(model, row)->gate]
		       : NULL;
}

static GArray *gate_to_change(struct tui_model *model)
{
	GArray *gate = gate_of(model, model->gate);

	if (!gate)
		tui_refuse(model, model->gate ? "the selected gate was not placed here"
					      : "there is no gate yet\nplace one first");
	return gate;
}

/* A command's own functions need no prefix. With no one target, an object needs its path. */
const char *tui_function_point(const struct tui_model *model, const struct tui_function *function)
{
	bool by_path = !model->program && !function->kernel;
	g_autofree char *point = NULL;

	if ((!function->kernel && !function->file) || g_str_equal(function->name, TUI_UNNAMED))
		return NULL;
	if (function->object == model->program && !g_str_has_prefix(function->name, "0x"))
		return tui_intern(function->name);
	point = g_strconcat(by_path ? function->path : function->object, ":", function->name, NULL);
	return tui_intern(point);
}

static const char *current_function_point(struct tui_model *model)
{
	const struct tui_function *function = tui_current_function(model);
	const char *point = function ? tui_function_point(model, function) : NULL;

	if (function && !point)
		tui_refuse(model,
			   "this code cannot be probed: it is in no function of a known file");
	return point;
}

static void commit(struct tui_model *model, GArray *gate)
{
	if (!g_ptr_array_find(model->setup->gates, gate, NULL))
		g_ptr_array_add(model->setup->gates, gate);
	tui_setup_name_apart(model->setup);
	model->gate = tui_gate_name(gate);
	tui_apply(model);
}

static void discard(struct tui_model *model, GArray *gate)
{
	tui_say(model, "Removed %s.", tui_gate_name(gate));
	g_ptr_array_remove(model->setup->gates, gate);
	tui_apply(model);
}

/* `point` under `outer`, where that is a gate that others can nest in. */
static const char *chain_under(const GArray *outer, const char *point)
{
	g_autofree char *chain = NULL;

	if (!outer || !tui_gate_get(outer, "in"))
		return point;
	if (tui_gate_is_in(outer, point))
		return tui_gate_get(outer, "in");
	chain = g_strconcat(tui_gate_get(outer, "in"), " > ", point, NULL);
	return tui_intern(chain);
}

static GArray *find_gate(const struct tui_model *model, const char *option, const char *value)
{
	for (unsigned i = 0; i < model->setup->gates->len; i++)
		if (tui_gate_has(model->setup->gates->pdata[i], option, value))
			return model->setup->gates->pdata[i];
	return NULL;
}

static void place(struct tui_model *model, const char *chain)
{
	GArray *gate = find_gate(model, "in", chain);

	if (gate) {
		model->gate = tui_gate_name(gate);
		tui_list_gates(model);
		return;
	}
	gate = tui_gate_new();
	tui_gate_add(gate, "in", chain);
	commit(model, gate);
}

TUI_ACTION(tui_toggle_gate)
{
	const char *point = current_function_point(model);
	const char *chain = point ? chain_under(gate_of(model, tui_narrowed(model)), point) : NULL;

	if (chain && find_gate(model, "in", chain))
		discard(model, find_gate(model, "in", chain));
	else if (chain)
		place(model, chain);
}

/* In a listing, the function that the line calls, if it calls one. */
static const char *inner_point(struct tui_model *model)
{
	const struct tui_instruction *call =
		model->view == TUI_LISTING && model->listing
			? tui_listing_exit(model->listing, model->cursors[TUI_LISTING].at)
			: NULL;
	struct tui_function callee;
	g_autofree char *name = NULL;

	if (!call || !call->target_name)
		return current_function_point(model);
	name = g_strndup(call->target_name, strcspn(call->target_name, "@"));
	/* Through a stub or a slot it may be in any library, and a bare name finds it there. */
	if (!call->target || strchr(call->target_name, '@'))
		return tui_intern(name);
	callee = model->listing->body->function;
	callee.name = name;
	return tui_function_point(model, &callee);
}

TUI_ACTION(tui_nest)
{
	const GArray *outer = gate_to_change(model);
	const char *point = outer ? inner_point(model) : NULL;

	if (point && !tui_gate_get(outer, "in"))
		tui_refuse(model,
			   "nothing can nest in a gate between two marks\nselect a gate on a "
			   "function");
	else if (point && tui_gate_is_in(outer, point))
		tui_refuse(model,
			   "that is the selected gate\nmove to a function that runs inside it");
	else if (point)
		place(model, chain_under(outer, point));
}

TUI_ACTION(tui_exclude)
{
	GArray *gate = gate_to_change(model);
	const char *point = gate ? inner_point(model) : NULL;

	if (!point)
		return;
	if (tui_gate_is_in(gate, point)) {
		tui_refuse(model,
			   "that is the selected gate\nmove to a function that runs inside it");
		return;
	}
	if (tui_gate_has(gate, "not-in", point))
		tui_gate_remove(gate, "not-in", point);
	else
		tui_gate_add(gate, "not-in", point);
	commit(model, gate);
}

struct marking {
	struct tui_model *model;
	const char *point;
	bool on;
	char *note;
	struct gp_error *error;
};

static void check_mark(void *data)
{
	struct marking *job = data;

	job->error = tui_code_check(job->model->code, job->point, &job->note);
}

static void set_mark(struct tui_model *model, const struct marking *job)
{
	GArray *gate;

	*(job->on ? &model->on : &model->off) = job->point;
	if (job->note)
		tui_say(model, "Note: %s", job->note);
	if (!model->on || !model->off)
		return;
	gate = tui_gate_new();
	tui_gate_add(gate, "on", g_steal_pointer(&model->on));
	tui_gate_add(gate, "off", g_steal_pointer(&model->off));
	commit(model, gate);
}

static void mark_checked(void *data)
{
	g_autofree struct marking *job = data;

	if (job->error)
		tui_refuse_with(job->model, job->error);
	else
		set_mark(job->model, job);
	g_free(job->note);
	job->model->changed(job->model->context);
}

TUI_ACTION(tui_mark)
{
	const struct tui_listing *listing = model->listing;
	const struct tui_line *line =
		listing ? tui_listing_line(listing, model->cursors[TUI_LISTING].at) : NULL;
	const char **half = argument ? &model->on : &model->off;
	g_autofree char *point = line ? tui_listing_point(listing, line) : NULL;
	const struct tui_instruction *at =
		line ? tui_listing_instruction(listing, line->instruction) : NULL;
	struct marking *job;

	model->seeks_heat = false;
	if (!line)
		return;
	if (*half == tui_intern(point)) {
		*half = NULL;
	} else if (!at) {
		tui_refuse(model,
			   "line %u cannot be probed: the compiler made no code for it here\n"
			   "mark a line whose number is bright",
			   line->number);
	} else if (!line->is_source && at->refusal) {
		tui_refuse(model, "this instruction cannot be probed: %s", at->refusal);
	} else {
		job = g_new0(struct marking, 1);
		*job = (struct marking){ model, tui_intern(point), argument };
		tui_worker_submit(model->reader, G_PRIORITY_DEFAULT, check_mark, mark_checked, job);
	}
}

static void set_rule(struct tui_model *model, const char *option, const char *value)
{
	GArray *gate = gate_to_change(model);

	if (!gate)
		return;
	tui_gate_remove(gate, option, NULL);
	if (*value)
		tui_gate_add(gate, option, value);
	commit(model, gate);
}

static const struct {
	const char *option, *label, *hint;
} rules[] = {
	[TUI_CONDITION] = { "if", "Keep spans if", "arg0 == 3 && ret < 0; empty for all" },
	[TUI_SLOWER] = { "slower-than", "Keep spans slower than", "500us, 2ms; empty for all" },
	[TUI_LIMIT] = { "limit", "Samples to keep", "a number; empty for no limit" },
};

static void accept_rule(struct tui_model *model, const char *text)
{
	set_rule(model, rules[model->prompt.subject].option, text);
}

TUI_ACTION(tui_ask_rule)
{
	const GArray *gate = gate_to_change(model);
	const char *value = gate ? tui_gate_get(gate, rules[argument].option) : NULL;

	if (gate)
		tui_ask(model,
			(struct tui_prompt){ rules[argument].label, rules[argument].hint,
					     .accept = accept_rule, .subject = argument },
			value ? value : "");
}

static void accept_gate(struct tui_model *model, const char *text)
{
	g_autoptr(GPtrArray) typed = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	GPtrArray *gates = model->setup->gates;
	struct gp_error *error = *text ? tui_gates_parse(text, typed) : NULL;
	unsigned at = gates->len;

	if (error)
		tui_refuse_with(model, error);
	if (error || !typed->len)
		return;
	if (model->prompt.subject && g_ptr_array_find(gates, gate_of(model, model->gate), &at))
		g_ptr_array_remove_index(gates, at);
	for (unsigned i = 0; i < typed->len; i++)
		g_ptr_array_insert(gates, (int)(at + i), g_array_ref(typed->pdata[i]));
	commit(model, typed->pdata[0]);
}

TUI_ACTION(tui_ask_gate)
{
	const GArray *gate = argument ? gate_to_change(model) : NULL;
	g_autofree char *text = gate ? tui_gate_text(gate) : NULL;

	if (gate || !argument)
		tui_ask(model,
			(struct tui_prompt){ "Gate", "syscall:read, 'a > b', or --on A --off B ...",
					     .accept = accept_gate, .subject = argument },
			text ? text : "");
}

TUI_ACTION(tui_remove_gate)
{
	GArray *gate;

	if (model->on || model->off) {
		model->on = model->off = NULL;
		return;
	}
	gate = gate_to_change(model);
	if (gate)
		discard(model, gate);
}

TUI_ACTION(tui_select_gate)
{
	int count = (int)model->gate_rows->len;

	if (count)
		model->gate =
			ROW(model, (model->cursors[TUI_GATES].at + count + argument) % count)->name;
	tui_list_gates(model);
}

TUI_ACTION(tui_cycle_histogram)
{
	model->histogram += argument;
}

/* In a listing, the selected gate is meant if one of its marks is there. */
static bool means_selected_gate(const struct tui_model *model)
{
	const GArray *gate = gate_of(model, model->gate);
	const char *on = gate ? tui_gate_get(gate, "on") : NULL;

	if (model->view == TUI_LISTING && model->listing && on)
		return tui_listing_find_point(model->listing, on) >= 0;
	return !tui_current_function(model);
}

TUI_ACTION(tui_narrow)
{
	if (model->input) {
		if (!model->gate || !tui_selected_gate(model)->recorded) {
			tui_refuse(model,
				   "a recording can be narrowed only to a gate that it was made "
				   "with\nsee 'gateprof record --in'");
			return;
		}
	} else if (!means_selected_gate(model)) {
		const char *point = current_function_point(model);

		if (!point)
			return;
		place(model, chain_under(gate_of(model, tui_narrowed(model)), point));
	}
	if (!model->gate)
		return;
	g_ptr_array_remove(model->narrowed, (void *)model->gate);
	g_ptr_array_add(model->narrowed, (void *)model->gate);
	if (model->view != TUI_LISTING) {
		tui_go_to_view(model, TUI_FUNCTIONS);
		model->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
		tui_search_functions(model, "");
	}
	tui_refresh(model);
}

TUI_ACTION(tui_widen)
{
	if (model->narrowed->len)
		g_ptr_array_set_size(model->narrowed, (int)model->narrowed->len - 1);
	tui_refresh(model);
}
