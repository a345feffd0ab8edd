/* Moving about: within a view, between views, into a function and back. */
#include "browse.h"

#include "actions.h"
#include "events.h"
#include "functions.h"
#include "gates.h"
#include "prompt.h"
#include "search.h"
#include "session.h"
#include "tree.h"

#include <string.h>

/* Somewhere to come back to. */
struct tui_place {
	enum tui_view view;
	struct tui_function function; /* in a listing, its address is the cursor's */
	int rows_above;
};

int tui_view_length(const struct tui_model *model)
{
	switch (model->browser->view) {
	case TUI_FUNCTIONS:
		return (int)model->profile->functions->len;
	case TUI_CALLS:
		return (int)model->profile->calls->len;
	case TUI_LISTING:
		return model->browser->listing ? (int)model->browser->listing->lines->len : 0;
	case TUI_GATES:
		return (int)model->gates->rows->len;
	case TUI_EVENTS:
		return (int)model->picker->rows->len;
	case TUI_TREE:
		return (int)model->tree->rows->len;
	default:
		/* Text has no cursor: `at` is the first row that is shown. */
		return MAX(model->browser->text_length - model->browser->page, 0) + 1;
	}
}

void tui_move_to(struct tui_model *model, int row)
{
	int last = MAX(tui_view_length(model) - 1, 0);

	row = CLAMP(row, 0, last);
	model->browser->cursors[model->browser->view].at = row;
	if (model->browser->view == TUI_LISTING)
		model->browser->seeks_heat = false;
	else if (model->browser->view == TUI_OUTPUT)
		model->browser->output_scrolled = row < last;
	else if (model->browser->view == TUI_GATES && model->gates->rows->len)
		model->gates->selected =
			g_array_index(model->gates->rows, struct tui_gate_row, row).name;
	else if (model->browser->view == TUI_FUNCTIONS && model->profile->functions->len) {
		model->profile->focus = *tui_current_function(model);
		tui_refresh(model);
	}
}

TUI_ACTION(tui_step)
{
	tui_move_to(model, model->browser->cursors[model->browser->view].at + argument);
}

TUI_ACTION(tui_turn_page)
{
	int rows = argument * MAX(model->browser->page, 2) / 2;

	model->browser->cursors[model->browser->view].top += rows;
	tui_step(model, rows);
}

TUI_ACTION(tui_go_to_end)
{
	tui_move_to(model, argument > 0 ? INT_MAX : 0);
}

static void put_cursor(struct tui_model *model, int line, int rows_above)
{
	if (line >= 0)
		model->browser->cursors[TUI_LISTING] =
			(struct tui_cursor){ line, line - rows_above };
}

static void jump_to(struct tui_model *model, int line)
{
	const struct tui_cursor *cursor = &model->browser->cursors[TUI_LISTING];
	bool visible = line >= cursor->top && line < cursor->top + model->browser->page;

	put_cursor(model, line, visible ? line - cursor->top : model->browser->page / 2);
	model->browser->seeks_heat = false;
}

void tui_update_listing(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;
	struct tui_listing *listing = model->browser->listing;

	if (!listing || !tui_same_function(&snapshot->query.listed, &listing->body->function) ||
	    snapshot->query.low != listing->body->function.address)
		return;
	tui_listing_set_heat(listing, snapshot->heat);
	if (model->browser->seeks_heat)
		jump_to(model, tui_listing_next_hot(listing, -1, 1));
}

static struct tui_place here(const struct tui_model *model)
{
	const struct tui_cursor *cursor = &model->browser->cursors[model->browser->view];
	struct tui_place place = { model->browser->view, model->profile->focus,
				   cursor->at - cursor->top };

	if (model->browser->view == TUI_LISTING && model->browser->listing) {
		place.function = model->browser->listing->body->function;
		place.function.address = tui_listing_address(model->browser->listing, cursor->at);
	}
	return place;
}

static void remember(struct tui_model *model)
{
	struct tui_place place = here(model);

	g_array_append_val(model->browser->history, place);
}

static void focus_on(struct tui_model *model, const struct tui_function *function)
{
	model->profile->focus = *function;
	model->browser->cursors[TUI_CALLS] = (struct tui_cursor){ model->profile->centre };
	tui_list_functions(model);
	tui_refresh(model);
}

struct opening {
	struct tui_model *model;
	unsigned number;
	struct tui_place place;
	bool exactly; /* at the place's address, and not at the hottest line */
	struct tui_body *body;
	struct gp_error *error;
};

static void read_body(void *data)
{
	struct opening *job = data;

	job->error = tui_code_open(job->model->code, &job->place.function, &job->body);
}

static void show_body(struct tui_model *model, struct opening *job)
{
	tui_listing_free(model->browser->listing);
	model->browser->listing = tui_listing_new(job->body, model->browser->mode);
	model->browser->cursors[TUI_LISTING] = (struct tui_cursor){ 0 };
	model->browser->seeks_heat = !job->exactly;
	model->browser->shift = 0;
	if (job->exactly)
		put_cursor(
			model,
			tui_listing_line_at(model->browser->listing, job->place.function.address),
			job->place.rows_above);
	model->browser->view = TUI_LISTING;
	focus_on(model, &job->body->function);
}

static void body_read(void *data)
{
	g_autofree struct opening *job = data;
	struct tui_model *model = job->model;

	if (job->number != model->browser->opening) {
		g_clear_pointer(&job->body, tui_body_free);
		gp_error_free(job->error);
		return;
	}
	model->browser->awaited = NULL;
	if (job->error) {
		model->browser->unreadable = job->place.function.name;
		tui_refuse_with(model, job->error);
	} else {
		if (job->place.view != TUI_LISTING)
			remember(model);
		show_body(model, job);
	}
	model->changed(model->context);
}

/* `place.view` is TUI_LISTING for a return to it, which adds nothing to the history. */
static void request(struct tui_model *model, struct tui_place place)
{
	struct opening *job;

	if (place.function.kernel && model->session->snapshot->foreign_kernel) {
		model->browser->unreadable = place.function.name;
		tui_refuse(model, "this was recorded on another kernel, whose code is not here");
		return;
	}
	job = g_new0(struct opening, 1);
	*job = (struct opening){ model, ++model->browser->opening, place,
				 place.view == TUI_LISTING || place.function.inlined };
	model->browser->awaited = place.function.name;
	tui_worker_submit(model->reader, G_PRIORITY_DEFAULT, read_body, body_read, job);
}

static void open_function(struct tui_model *model, const struct tui_function *function)
{
	request(model, (struct tui_place){ TUI_FUNCTIONS, *function, model->browser->page / 2 });
}

static void drop_request(struct tui_model *model)
{
	model->browser->opening++;
	model->browser->awaited = NULL;
}

void tui_show(struct tui_model *model, enum tui_view view)
{
	drop_request(model);
	if (view >= TUI_TABS) {
		model->browser->cursors[view] = (struct tui_cursor){ 0 };
		if (model->browser->view < TUI_TABS)
			model->browser->covered = model->browser->view;
	}
	model->browser->view = view;
	tui_list_functions(model);
}

TUI_ACTION(tui_go_to_view)
{
	const struct tui_function *under = tui_current_function(model);
	struct tui_function function = under ? *under : model->profile->focus;
	bool listed =
		model->browser->listing &&
		(!under || tui_same_function(under, &model->browser->listing->body->function));

	if (argument == (int)model->browser->view) {
		if (argument >= TUI_TABS)
			tui_back(model, 0);
	} else if (argument == TUI_LISTING && function.name && !listed) {
		open_function(model, &function);
	} else {
		if (argument == TUI_FUNCTIONS)
			g_array_set_size(model->browser->history, 0);
		else if (argument < TUI_TABS && model->browser->view < TUI_TABS)
			remember(model);
		tui_show(model, argument);
		if (argument == TUI_CALLS && function.name)
			focus_on(model, &function);
	}
}

TUI_ACTION(tui_cycle_views)
{
	const struct tui_function *under = tui_current_function(model);
	int next = ((model->browser->awaited ? TUI_LISTING : (int)model->browser->view) + TUI_TABS +
		    argument) %
		   TUI_TABS;

	/* A function whose code cannot be read must not bar the way to the views behind it. */
	if (next == TUI_LISTING && under && under->name == model->browser->unreadable)
		next += argument;
	tui_go_to_view(model, next);
}

static void follow_line(struct tui_model *model)
{
	const struct tui_listing *listing = model->browser->listing;
	const struct tui_instruction *exit =
		tui_listing_exit(listing, model->browser->cursors[TUI_LISTING].at);
	struct tui_function callee = listing->body->function;

	if (!exit) {
		tui_say(model, "No call or jump to follow on this line.");
	} else if (exit->is_jump && tui_listing_line_at(listing, exit->target) >= 0) {
		remember(model);
		jump_to(model, tui_listing_line_at(listing, exit->target));
	} else if (exit->target || exit->target_name) {
		callee.name = exit->target_name ? tui_intern(exit->target_name)
						: tui_address_name(exit->target);
		callee.address = exit->target;
		open_function(model, &callee);
	} else {
		tui_say(model, "It goes through a pointer. The Calls view shows where to.");
	}
}

TUI_ACTION(tui_open)
{
	const struct tui_function *under = tui_current_function(model);
	struct tui_function function;

	if (!under)
		return;
	function = *under;
	if (model->browser->view == TUI_LISTING) {
		follow_line(model);
	} else if (model->browser->view == TUI_CALLS &&
		   model->browser->cursors[TUI_CALLS].at != model->profile->centre) {
		remember(model);
		focus_on(model, &function);
	} else {
		open_function(model, &function);
	}
}

static void return_to(struct tui_model *model, struct tui_place place)
{
	int line = model->browser->listing && model->browser->listing->body->function.object ==
						      place.function.object
			   ? tui_listing_line_at(model->browser->listing, place.function.address)
			   : -1;

	if (place.view == TUI_LISTING && line < 0 && place.function.name) {
		request(model, place);
		return;
	}
	tui_show(model, place.view);
	if (place.view == TUI_LISTING)
		put_cursor(model, line, place.rows_above);
	else if (place.view == TUI_CALLS)
		focus_on(model, &place.function);
}

TUI_ACTION(tui_back)
{
	GArray *history = model->browser->history;

	if (model->browser->view >= TUI_TABS) {
		tui_show(model, model->browser->covered);
	} else if (model->browser->awaited) {
		drop_request(model);
	} else if (model->browser->view == TUI_FUNCTIONS && model->profile->search) {
		tui_search_functions(model, "");
	} else if (model->browser->view == TUI_FUNCTIONS && model->gates->narrowed->len) {
		tui_widen(model, 0);
	} else if (history->len) {
		struct tui_place place = g_array_index(history, struct tui_place, history->len - 1);

		g_array_set_size(history, history->len - 1);
		return_to(model, place);
	} else {
		tui_show(model, TUI_FUNCTIONS);
	}
}

/* Of a source line's instructions, the one that a reader came for. */
static uint64_t hottest_address(const struct tui_model *model, uint64_t otherwise)
{
	const GArray *heat = model->session->snapshot->heat;
	double most = 0;

	for (unsigned i = 0; i < heat->len; i++) {
		const struct tui_heat *at = &g_array_index(heat, struct tui_heat, i);

		if (at->self + at->below > most &&
		    tui_listing_line_at(model->browser->listing, at->address) ==
			    model->browser->cursors[TUI_LISTING].at) {
			most = at->self + at->below;
			otherwise = at->address;
		}
	}
	return otherwise;
}

TUI_ACTION(tui_cycle_modes)
{
	struct tui_place place = here(model);

	if (!model->browser->listing)
		return;
	if (model->browser->listing->body->source->missing) {
		tui_refuse(model, "%s", model->browser->listing->body->source->missing);
		return;
	}
	place.function.address = hottest_address(model, place.function.address);
	model->browser->mode = (model->browser->listing->mode + 1) % TUI_MODES;
	tui_listing_lay_out(model->browser->listing, model->browser->mode);
	model->browser->cursors[TUI_LISTING] = (struct tui_cursor){ 0 };
	put_cursor(model, tui_listing_line_at(model->browser->listing, place.function.address),
		   place.rows_above);
	tui_update_listing(model);
}

/* Digits alone are also a line's number. */
static bool line_holds(const struct tui_listing *listing, const struct tui_line *line,
		       const char *text)
{
	const struct tui_instruction *at = tui_listing_instruction(listing, line->instruction);
	guint64 number;

	if (line->is_source && g_ascii_string_to_unsigned(text, 10, 1, UINT_MAX, &number, NULL) &&
	    number == line->number)
		return true;
	if (line->is_source)
		return strcasestr(line->text, text);
	return strcasestr(at->text, text) || (at->target_name && strcasestr(at->target_name, text));
}

static bool find_line(struct tui_model *model, int from, int direction)
{
	int count = (int)model->browser->listing->lines->len;

	for (int i = 0; i < count; i++) {
		int line = ((from + i * direction) % count + count) % count;

		if (line_holds(model->browser->listing,
			       tui_listing_line(model->browser->listing, line),
			       model->browser->listing_search)) {
			jump_to(model, line);
			return true;
		}
	}
	return false;
}

static void search_listing(struct tui_model *model, const char *text)
{
	g_free(model->browser->listing_search);
	model->browser->listing_search = *text ? g_strdup(text) : NULL;
	if (*text && !find_line(model, model->browser->cursors[TUI_LISTING].at, 1))
		tui_say(model, "No line of this function holds '%s'.", text);
}

/* The matches stay listed until the search is dropped. */
static void keep_search(struct tui_model *model, const char *text)
{
}

TUI_ACTION(tui_search)
{
	if (model->browser->view == TUI_LISTING && model->browser->listing) {
		g_clear_pointer(&model->browser->listing_search, g_free);
		tui_ask(model,
			(struct tui_prompt){ "Find in listing", "text, or a line's number",
					     .change = search_listing, .accept = search_listing },
			"");
		return;
	}
	tui_go_to_view(model, TUI_FUNCTIONS);
	tui_ask(model,
		(struct tui_prompt){ "Search", "any part of a name; or as in 'libc mem'",
				     .change = tui_search_functions, .accept = keep_search,
				     .enter = "keep the matches" },
		"");
	tui_load_symbols(model);
}

/* With an argument of 2 or -2 it goes by heat. */
TUI_ACTION(tui_next_match)
{
	int at = model->browser->cursors[TUI_LISTING].at, direction = argument > 0 ? 1 : -1;
	int line;

	if (!model->browser->listing)
		return;
	if (model->browser->listing_search && ABS(argument) == 1) {
		find_line(model, at + direction, direction);
		return;
	}
	line = tui_listing_next_hot(model->browser->listing, at, direction);
	jump_to(model, line < 0 ? tui_listing_next_hot(model->browser->listing, -1, 1) : line);
}

TUI_ACTION(tui_shift)
{
	model->browser->shift = MAX(model->browser->shift + argument, 0);
}

TUI_ACTION(tui_repaint)
{
	model->browser->repainting = true;
}

struct tui_browser *tui_browser_new(void)
{
	struct tui_browser *browser = g_new0(struct tui_browser, 1);

	browser->history = g_array_new(FALSE, FALSE, sizeof(struct tui_place));
	return browser;
}

void tui_browser_free(struct tui_browser *browser)
{
	g_array_unref(browser->history);
	tui_listing_free(browser->listing);
	g_free(browser->listing_search);
	g_free(browser);
}
