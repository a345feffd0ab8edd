/* Placing gates, changing them, and narrowing the profile to one. */
#include "gates.h"

#include "actions.h"
#include "browse.h"
#include "functions.h"
#include "prompt.h"
#include "session.h"

#include <string.h>

#define ROW(model, i) (&g_array_index((model)->gates->rows, struct tui_gate_row, i))

static int find_row(const struct tui_model *model, const char *name)
{
	for (unsigned i = 0; i < model->gates->rows->len; i++)
		if (ROW(model, i)->name == name)
			return (int)i;
	return -1;
}

static void add_row(struct tui_model *model, const char *name, int gate, const struct gp_row *row)
{
	struct tui_gate_row entry = { tui_intern(name), gate, row };

	g_array_append_val(model->gates->rows, entry);
}

static struct gp_row_info info_of(const struct gp_row *row)
{
	struct gp_row_info info = { sizeof(info) };

	gp_row_describe(row, &info);
	return info;
}

/* The rows of the result (a GPtrArray for each) by the id of the gate that made them. */
static GHashTable *rows_by_id(const struct gp_result *result)
{
	GHashTable *by_id =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	const struct gp_row *row;

	for (size_t i = 0; result && (row = gp_result_gate(result, i)); i++) {
		void *id = GSIZE_TO_POINTER(info_of(row).gate_id);

		if (!g_hash_table_contains(by_id, id))
			g_hash_table_insert(by_id, id, g_ptr_array_new());
		g_ptr_array_add(g_hash_table_lookup(by_id, id), (void *)row);
	}
	return by_id;
}

/* An edited gate has a new id, so numbers are shown only beside the gate that counted them. */
static void list_gate(struct tui_model *model, int gate, GHashTable *by_id)
{
	const struct gp_spec *spec = model->session->setup->spec;
	uint64_t id = gate < 0 ? 0 : gp_spec_gate_id(spec, gate);
	const GPtrArray *rows = g_hash_table_lookup(by_id, GSIZE_TO_POINTER(id));

	for (unsigned i = 0; rows && i < rows->len; i++)
		add_row(model, info_of(rows->pdata[i]).name, gate, rows->pdata[i]);
	if (!rows && gate >= 0)
		add_row(model, tui_gate_name(spec, gate), gate, NULL);
}

static void list_recorded_gates(struct tui_model *model)
{
	const GArray *gates = model->session->snapshot->recorded_gates;

	for (unsigned i = 0; model->input && i < gates->len; i++) {
		const struct tui_recorded_gate *gate =
			&g_array_index(gates, struct tui_recorded_gate, i);

		if (find_row(model, gate->name) < 0)
			add_row(model, gate->name, -1, NULL);
		ROW(model, find_row(model, gate->name))->recorded = true;
		ROW(model, find_row(model, gate->name))->recorded_spans = gate->spans;
	}
}

void tui_list_gates(struct tui_model *model)
{
	struct tui_cursor *cursor = &model->browser->cursors[TUI_GATES];
	g_autoptr(GHashTable) by_id = rows_by_id(model->session->snapshot->result);

	g_array_set_size(model->gates->rows, 0);
	for (unsigned i = 0; i < gp_spec_gate_count(model->session->setup->spec); i++)
		list_gate(model, (int)i, by_id);
	/* The gates of on= and off= terms are in no spec. */
	list_gate(model, -1, by_id);
	list_recorded_gates(model);
	if (find_row(model, model->gates->selected) >= 0)
		cursor->at = find_row(model, model->gates->selected);
	cursor->at = CLAMP(cursor->at, 0, MAX((int)model->gates->rows->len - 1, 0));
	model->gates->selected = model->gates->rows->len ? ROW(model, cursor->at)->name : NULL;
	for (unsigned i = model->gates->narrowed->len; i-- > 0;)
		if (find_row(model, model->gates->narrowed->pdata[i]) < 0)
			g_ptr_array_remove_index(model->gates->narrowed, i);
}

const struct tui_gate_row *tui_selected_gate(const struct tui_model *model)
{
	return model->gates->rows->len ? ROW(model, model->browser->cursors[TUI_GATES].at) : NULL;
}

/* Its number in the spec, or -1. */
static int gate_of(const struct tui_model *model, const char *name)
{
	int row = find_row(model, name);

	return row >= 0 ? ROW(model, row)->gate : -1;
}

static int gate_to_change(struct tui_model *model)
{
	int gate = gate_of(model, model->gates->selected);

	if (gate < 0)
		tui_refuse(model, model->gates->selected ? "the selected gate was not placed here"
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

/* Takes the error of an edit of that gate, which then changed nothing. */
static void commit(struct tui_model *model, size_t gate, struct gp_error *error)
{
	if (error) {
		tui_refuse_with(model, error);
		return;
	}
	tui_setup_name_apart(model->session->setup);
	model->gates->selected = tui_gate_name(model->session->setup->spec, gate);
	tui_apply(model);
}

static void discard(struct tui_model *model, size_t gate)
{
	tui_say(model, "Removed %s.", tui_gate_name(model->session->setup->spec, gate));
	gp_spec_remove_gate(model->session->setup->spec, gate);
	tui_apply(model);
}

/* `point` under the gate `outer`, where that is one that others can nest in. */
static const char *chain_under(const struct tui_model *model, int outer, const char *point)
{
	const char *above =
		outer < 0 ? NULL : gp_spec_gate_get(model->session->setup->spec, outer, "in");
	g_autofree char *chain = above ? g_strconcat(above, " > ", point, NULL) : NULL;

	if (!above)
		return point;
	return tui_intern(tui_gate_is_in(model->session->setup->spec, outer, point) ? above
										    : chain);
}

static int find_gate(const struct tui_model *model, const char *chain)
{
	for (size_t i = 0; i < gp_spec_gate_count(model->session->setup->spec); i++)
		if (!g_strcmp0(gp_spec_gate_get(model->session->setup->spec, i, "in"), chain))
			return (int)i;
	return -1;
}

static void place(struct tui_model *model, const char *chain)
{
	struct gp_spec *spec = model->session->setup->spec;
	size_t count = gp_spec_gate_count(spec);
	int gate = find_gate(model, chain);

	if (gate < 0) {
		commit(model, count, gp_spec_set(spec, "in", chain));
		return;
	}
	model->gates->selected = tui_gate_name(spec, gate);
	tui_list_gates(model);
}

TUI_ACTION(tui_toggle_gate)
{
	const char *point = current_function_point(model);
	const char *chain =
		point ? chain_under(model, gate_of(model, tui_narrowed(model)), point) : NULL;

	if (chain && find_gate(model, chain) >= 0)
		discard(model, find_gate(model, chain));
	else if (chain)
		place(model, chain);
}

/* In a listing, the function that the line calls, if it calls one. */
static const char *inner_point(struct tui_model *model)
{
	const struct tui_instruction *call =
		model->browser->view == TUI_LISTING && model->browser->listing
			? tui_listing_exit(model->browser->listing,
					   model->browser->cursors[TUI_LISTING].at)
			: NULL;
	struct tui_function callee;
	g_autofree char *name = NULL;

	if (!call || !call->target_name)
		return current_function_point(model);
	name = g_strndup(call->target_name, strcspn(call->target_name, "@"));
	/* Through a stub or a slot it may be in any library, and a bare name finds it there. */
	if (!call->target || strchr(call->target_name, '@'))
		return tui_intern(name);
	callee = model->browser->listing->body->function;
	callee.name = name;
	return tui_function_point(model, &callee);
}

TUI_ACTION(tui_nest)
{
	int outer = gate_to_change(model);
	const char *point = outer >= 0 ? inner_point(model) : NULL;

	if (point && !gp_spec_gate_get(model->session->setup->spec, outer, "in"))
		tui_refuse(model,
			   "nothing can nest in a gate between two marks\nselect a gate on a "
			   "function");
	else if (point && tui_gate_is_in(model->session->setup->spec, outer, point))
		tui_refuse(model,
			   "that is the selected gate\nmove to a function that runs inside it");
	else if (point)
		place(model, chain_under(model, outer, point));
}

TUI_ACTION(tui_exclude)
{
	struct gp_spec *spec = model->session->setup->spec;
	int gate = gate_to_change(model);
	const char *point = gate >= 0 ? inner_point(model) : NULL;

	if (!point)
		return;
	if (tui_gate_is_in(spec, gate, point)) {
		tui_refuse(model,
			   "that is the selected gate\nmove to a function that runs inside it");
		return;
	}
	if (tui_gate_has(spec, gate, "not-in", point))
		commit(model, gate, gp_spec_gate_remove(spec, gate, "not-in", point));
	else
		commit(model, gate, gp_spec_gate_add(spec, gate, "not-in", point));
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
	size_t count = gp_spec_gate_count(model->session->setup->spec);
	g_autoptr(gp_spec) made = gp_spec_new(GP_FOR_TUI);
	struct gp_error *error;

	*(job->on ? &model->gates->on : &model->gates->off) = job->point;
	if (job->note)
		tui_say(model, "Note: %s", job->note);
	if (!model->gates->on || !model->gates->off)
		return;
	error = gp_spec_parse(made, (const char *[]){ "--on", model->gates->on, "--off",
						      model->gates->off, NULL });
	model->gates->on = model->gates->off = NULL;
	commit(model, count,
	       error ? error : gp_spec_insert_gates(model->session->setup->spec, count, made));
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
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_line *line =
		listing ? tui_listing_line(listing, model->browser->cursors[TUI_LISTING].at) : NULL;
	const char **half = argument ? &model->gates->on : &model->gates->off;
	g_autofree char *point = line ? tui_listing_point(listing, line) : NULL;
	const struct tui_instruction *at =
		line ? tui_listing_instruction(listing, line->instruction) : NULL;
	struct marking *job;

	model->browser->seeks_heat = false;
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

static const struct {
	const char *option, *label, *hint;
} rules[] = {
	[TUI_CONDITION] = { "if", "Keep spans if", "arg0 == 3 && ret < 0; empty for all" },
	[TUI_SLOWER] = { "slower-than", "Keep spans slower than", "500us, 2ms; empty for all" },
	[TUI_LIMIT] = { "limit", "Samples to keep", "a number; empty for no limit" },
};

static void accept_rule(struct tui_model *model, const char *text)
{
	const char *option = rules[model->dialog->prompt.subject].option;
	int gate = gate_to_change(model);

	if (gate >= 0)
		commit(model, gate,
		       gp_spec_gate_set(model->session->setup->spec, gate, option,
					*text ? text : NULL));
}

TUI_ACTION(tui_ask_rule)
{
	int gate = gate_to_change(model);
	const char *value =
		gp_spec_gate_get(model->session->setup->spec, gate, rules[argument].option);

	if (gate >= 0)
		tui_ask(model,
			(struct tui_prompt){ rules[argument].label, rules[argument].hint,
					     .accept = accept_rule, .subject = argument },
			value ? value : "");
}

static void accept_gate(struct tui_model *model, const char *text)
{
	struct gp_spec *spec = model->session->setup->spec;
	int edited = model->dialog->prompt.subject ? gate_of(model, model->gates->selected) : -1;
	size_t at = edited < 0 ? gp_spec_gate_count(spec) : (size_t)edited;
	g_autoptr(gp_spec) typed = NULL;
	struct gp_error *error;

	if (!*text)
		return;
	error = tui_gates_parse(text, &typed);
	if (!error)
		error = gp_spec_insert_gates(spec, at, typed);
	if (!error && edited >= 0)
		gp_spec_remove_gate(spec, at + gp_spec_gate_count(typed));
	commit(model, at, error);
}

TUI_ACTION(tui_ask_gate)
{
	int gate = argument ? gate_to_change(model) : -1;
	g_autofree char *text = gp_spec_gate_text(model->session->setup->spec, gate);

	if (gate >= 0 || !argument)
		tui_ask(model,
			(struct tui_prompt){ "Gate", "syscall:read, 'a > b', or --on A --off B ...",
					     .accept = accept_gate, .subject = argument },
			text);
}

TUI_ACTION(tui_remove_gate)
{
	int gate;

	if (model->gates->on || model->gates->off) {
		model->gates->on = model->gates->off = NULL;
		return;
	}
	gate = gate_to_change(model);
	if (gate >= 0)
		discard(model, gate);
}

TUI_ACTION(tui_select_gate)
{
	int count = (int)model->gates->rows->len;

	if (count)
		model->gates->selected =
			ROW(model,
			    (model->browser->cursors[TUI_GATES].at + count + argument) % count)
				->name;
	tui_list_gates(model);
}

TUI_ACTION(tui_cycle_histogram)
{
	model->gates->histogram += argument;
}

/* In a listing, the selected gate is meant if one of its marks is there. */
static bool means_selected_gate(const struct tui_model *model)
{
	const char *on = gp_spec_gate_point(model->session->setup->spec,
					    gate_of(model, model->gates->selected), "on", 0);

	if (model->browser->view == TUI_LISTING && model->browser->listing && on)
		return tui_listing_find_point(model->browser->listing, on) >= 0;
	return !tui_current_function(model);
}

TUI_ACTION(tui_narrow)
{
	if (model->input) {
		if (!model->gates->selected || !tui_selected_gate(model)->recorded) {
			tui_refuse(model,
				   "a recording can be narrowed only to a gate that it was made "
				   "with\nsee 'gateprof record --in'");
			return;
		}
	} else if (!means_selected_gate(model)) {
		const char *point = current_function_point(model);

		if (!point)
			return;
		place(model, chain_under(model, gate_of(model, tui_narrowed(model)), point));
	}
	if (!model->gates->selected)
		return;
	g_ptr_array_remove(model->gates->narrowed, (void *)model->gates->selected);
	g_ptr_array_add(model->gates->narrowed, (void *)model->gates->selected);
	if (model->browser->view != TUI_LISTING) {
		tui_go_to_view(model, TUI_FUNCTIONS);
		model->browser->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
		tui_search_functions(model, "");
	}
	tui_refresh(model);
}

TUI_ACTION(tui_widen)
{
	if (model->gates->narrowed->len)
		g_ptr_array_set_size(model->gates->narrowed, (int)model->gates->narrowed->len - 1);
	tui_refresh(model);
}

const char *tui_narrowed(const struct tui_model *model)
{
	return model->gates->narrowed->len
		       ? model->gates->narrowed->pdata[model->gates->narrowed->len - 1]
		       : NULL;
}

struct tui_gates *tui_gates_new(void)
{
	struct tui_gates *gates = g_new0(struct tui_gates, 1);

	gates->rows = g_array_new(FALSE, FALSE, sizeof(struct tui_gate_row));
	gates->narrowed = g_ptr_array_new();
	return gates;
}

void tui_gates_free(struct tui_gates *gates)
{
	g_array_unref(gates->rows);
	g_ptr_array_unref(gates->narrowed);
	g_free(gates);
}
