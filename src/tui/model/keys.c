#include "keys.h"

#include "browse.h"
#include "functions.h"
#include "gates.h"
#include "prompt.h"
#include "session.h"

#include <string.h>

enum {
	FUNCTIONS = 1 << TUI_FUNCTIONS,
	CALLS = 1 << TUI_CALLS,
	LISTING = 1 << TUI_LISTING,
	GATES = 1 << TUI_GATES,
	OUTPUT = 1 << TUI_OUTPUT,
	TEXT = 1 << TUI_COMMAND | 1 << TUI_WHY | 1 << TUI_HELP,
	TREE = 1 << TUI_TREE,
	LEAVING = 1 << TUI_LEAVING,
	CODE = FUNCTIONS | CALLS | LISTING,
	TABS = CODE | GATES | OUTPUT,
	ALL = (1 << TUI_VIEWS) - 1,
};

static bool has_gate(const struct tui_model *model)
{
	return gp_spec_gate_count(model->session->setup->spec);
}

static bool has_gates(const struct tui_model *model)
{
	return model->gates->rows->len > 1;
}

static bool is_narrowed(const struct tui_model *model)
{
	return model->gates->narrowed->len;
}

static bool can_run_again(const struct tui_model *model)
{
	return gp_spec_command(model->session->setup->spec) && !tui_command_runs(model);
}

static bool has_sampled_events(const struct tui_model *model)
{
	return model->session->snapshot->events > 1;
}

static bool can_go_back(const struct tui_model *model)
{
	return model->browser->view != TUI_FUNCTIONS || model->profile->search;
}

static bool takes_input(const struct tui_model *model)
{
	return tui_command_runs(model) && model->keyboard_fd >= 0;
}

/* The legend takes rows in this order, as far as it has room. */
static const struct tui_key keys[] = {
#define SECTION "Looking"
	{ SECTION, "Enter Right l", CODE, tui_open, 0, "Open the function; follow the call or jump",
	  "open", FUNCTIONS | CALLS },
	{ SECTION, "Enter", LISTING, tui_open, 0, NULL, "follow", LISTING },
	{ SECTION, "Right l", GATES, tui_cycle_histogram, 1,
	  "In Gates: the histogram of the next event", "histogram", GATES, has_gate },
	{ SECTION, "Left h", GATES, tui_cycle_histogram, -1, "In Gates: that of the previous one" },
	{ SECTION, "Esc Left h Backspace", TABS | TEXT | LEAVING, tui_back, 0,
	  "Go back; drop the search; widen", "back", ALL, can_go_back },
	{ SECTION, "/", TABS, tui_search, 0, "Search every function, or the listing", "search",
	  CODE },
	{ SECTION, "v", LISTING, tui_cycle_modes, 0, "Source, both interleaved, or assembly",
	  "source/asm", LISTING },
	{ SECTION, "t", FUNCTIONS, tui_sort, 0, "Sort by self or by total", "sort", FUNCTIONS },
	{ SECTION, "T", CODE, tui_cycle_sampled, 0, "The next event that was sampled", "next event",
	  FUNCTIONS, has_sampled_events },
	{ SECTION, ".", LISTING, tui_next_match, 2, "The next hottest line", "hot line", LISTING },
	{ SECTION, ",", LISTING, tui_next_match, -2, "The next hotter one" },
	{ SECTION, "n", LISTING, tui_next_match, 1, "The next match" },
	{ SECTION, "N", LISTING, tui_next_match, -1, "The previous match" },
#undef SECTION
#define SECTION "Placing gates"
	{ SECTION, "g Space", CODE, tui_toggle_gate, 0, "Gate the function, or take its gate off",
	  "gate", CODE },
	{ SECTION, "[", LISTING, tui_mark, 1, "Start measuring before this line or instruction",
	  "on", LISTING },
	{ SECTION, "]", LISTING, tui_mark, 0, "Stop measuring before this one", "off", LISTING },
	{ SECTION, "z", CODE | GATES, tui_narrow, 0,
	  "Narrow the profile to the inside of this function or gate", "narrow", CODE },
	{ SECTION, "Enter", GATES, tui_narrow, 0, NULL, "narrow", GATES, has_gate },
	{ SECTION, "Z", TABS, tui_widen, 0, "Widen it again, by one step", "widen", TABS,
	  is_narrowed },
	{ SECTION, "r", TABS, tui_run_again, 0, "Run a finished command again, with these gates",
	  "run again", TABS, can_run_again },
	{ SECTION, "a", TABS, tui_ask_gate, 0, "Add a gate by typing any point", "add", GATES },
	{ SECTION, "e", TABS, tui_pick_events, 0, "Pick the events to count", "events",
	  CODE | GATES },
#undef SECTION
#define SECTION "The selected gate"
	{ SECTION, "d Delete", CODE | GATES, tui_remove_gate, 0, "Remove it", "remove",
	  CODE | GATES, has_gate },
	{ SECTION, "W", TABS, tui_ask_why, 0,
	  "Say why its slow spans are slow, and list the slowest", "why", GATES, has_gate },
	{ SECTION, "u", TABS, tui_open_tree, 0,
	  "Count every call under it, and unfold them as a tree", "tree", GATES, has_gate },
	{ SECTION, ">", CODE, tui_nest, 0, "Nest this function, or this line's callee, in it",
	  "nest", CODE, has_gate },
	{ SECTION, "x", CODE, tui_exclude, 0,
	  "Exclude this function, or this line's callee, from it", "exclude", CODE, has_gate },
	{ SECTION, "i", CODE | GATES, tui_ask_rule, TUI_CONDITION,
	  "Keep only the spans that pass a condition", "if", CODE | GATES, has_gate },
	{ SECTION, "S", CODE | GATES, tui_ask_rule, TUI_SLOWER, "Keep only the slow spans", "slow",
	  GATES, has_gate },
	{ SECTION, "L", CODE | GATES, tui_ask_rule, TUI_LIMIT, "Limit its samples", "limit", GATES,
	  has_gate },
	{ SECTION, "E", CODE | GATES, tui_ask_gate, 1, "Edit all its options", "edit", GATES,
	  has_gate },
	{ SECTION, "}", TABS, tui_select_gate, 1, "Select the next gate", "next gate", CODE,
	  has_gates },
	{ SECTION, "{", TABS, tui_select_gate, -1, "Select the previous one" },
#undef SECTION
#define SECTION "In a tree"
	{ SECTION, "Enter Space", TREE, tui_unfold, 0, "Unfold the function, or fold it", "unfold",
	  TREE },
	{ SECTION, "Right l", TREE, tui_unfold, 1, "Unfold it; go to its longest callee", "deeper",
	  TREE },
	{ SECTION, "Left h", TREE, tui_unfold, -1, "Fold it; go to its caller", "fold", TREE },
	{ SECTION, "r", TREE, tui_count_calls, 0, "Count again", "count again", TREE },
	{ SECTION, "Esc q u Backspace", TREE, tui_leave_tree, 0, "Stop counting; go back", "back",
	  TREE },
#undef SECTION
#define SECTION "Taking it with you"
	{ SECTION, "c", TABS | TEXT, tui_go_to_view, TUI_COMMAND,
	  "Show the equivalent command line", "command", CODE | GATES },
	{ SECTION, "s", TABS | TEXT, tui_save_gates, 0, "Save the gates, for --gates", "save gates",
	  GATES | 1 << TUI_COMMAND, has_gate },
	{ SECTION, "w", TABS | TEXT, tui_save_recording, 0, "Save the recording", "save recording",
	  GATES | 1 << TUI_COMMAND },
#undef SECTION
#define SECTION "The target"
	{ SECTION, "0", TABS, tui_zero, 0, "Count and sample from zero", "zero", GATES },
	{ SECTION, "Enter i", OUTPUT, tui_type_to_command, 0, "In Output: type to the command",
	  "type", OUTPUT, takes_input },
	{ SECTION, "D", OUTPUT, tui_type_to_command, 1, "In Output: end its input", "end input",
	  OUTPUT, takes_input },
	{ SECTION, "K", TABS, tui_end_command, 0, "End the command, with SIGTERM", "end command",
	  OUTPUT, tui_command_runs },
#undef SECTION
#define SECTION "Moving"
	{ SECTION, "Down j ^N", ALL, tui_step, 1, "Down", "scroll", 1 << TUI_HELP },
	{ SECTION, "Up k ^P", ALL, tui_step, -1, "Up" },
	{ SECTION, "WheelDown", ALL, tui_step, 3 },
	{ SECTION, "WheelUp", ALL, tui_step, -3 },
	{ SECTION, "PgDn ^F", ALL, tui_turn_page, 2, "A page down" },
	{ SECTION, "PgUp ^B", ALL, tui_turn_page, -2, "A page up" },
	{ SECTION, "^D", ALL, tui_turn_page, 1, "Half a page down" },
	{ SECTION, "^U", ALL, tui_turn_page, -1, "Half a page up" },
	{ SECTION, "Home H", ALL, tui_go_to_end, -1, "The first row" },
	{ SECTION, "End G", ALL, tui_go_to_end, 1, "The last row" },
	{ SECTION, ")", LISTING, tui_shift, 16, "Scroll the code to the right" },
	{ SECTION, "(", LISTING, tui_shift, -16, "And back" },
	{ SECTION, "Tab", TABS, tui_cycle_views, 1, "The next view" },
	{ SECTION, "BackTab", TABS, tui_cycle_views, -1, "The previous view" },
	{ SECTION, "1", TABS | TEXT, tui_go_to_view, TUI_FUNCTIONS, "Functions" },
	{ SECTION, "2", TABS | TEXT, tui_go_to_view, TUI_CALLS, "Callers and callees" },
	{ SECTION, "3", TABS | TEXT, tui_go_to_view, TUI_LISTING, "Listing" },
	{ SECTION, "4", TABS | TEXT, tui_go_to_view, TUI_GATES, "Gates, with all their numbers" },
	{ SECTION, "5", TABS | TEXT, tui_go_to_view, TUI_OUTPUT, "The command's output" },
	{ SECTION, "^L", ALL, tui_repaint, 0, "Repaint the screen" },
#undef SECTION
#define SECTION "Leaving"
	{ SECTION, "q y Enter", LEAVING, tui_leave, 1, NULL, "end it and quit", LEAVING },
	{ SECTION, "d", LEAVING, tui_leave, 0, NULL, "detach and quit", LEAVING },
	{ SECTION, "q Enter", TEXT, tui_back, 0 },
	{ SECTION, "? F1", TABS | TEXT, tui_go_to_view, TUI_HELP, "This help", "help", TABS },
	{ SECTION, "q", TABS, tui_quit, 0, "Quit, and print the results and the command line",
	  "quit", TABS },
	{ SECTION, "^Z", ALL, tui_suspend, 0, "Suspend" },
	{ SECTION, "^C", ALL, tui_leave, 1,
	  "Quit at once, and end a command that was started here" },
#undef SECTION
};

const struct tui_key *tui_key_at(size_t index)
{
	return index < G_N_ELEMENTS(keys) ? &keys[index] : NULL;
}

bool tui_key_in_legend(const struct tui_model *model, const struct tui_key *key)
{
	return key->legend && (key->legend_views & key->views) >> model->browser->view & 1 &&
	       (!key->offered || key->offered(model));
}

char *tui_key_for(tui_action_fn *action, int argument)
{
	const struct tui_key *key = keys;

	while (key->action != action || key->argument != argument)
		key++;
	return g_strndup(key->names, strcspn(key->names, " "));
}

static const struct tui_key *find(enum tui_view view, const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
		g_auto(GStrv) names = g_strsplit(keys[i].names, " ", -1);

		if (keys[i].views >> view & 1 && g_strv_contains((const char *const *)names, name))
			return &keys[i];
	}
	return NULL;
}

void tui_press(struct tui_model *model, const char *name)
{
	const struct tui_key *key = find(model->browser->view, name);

	g_clear_pointer(&model->dialog->message, g_free);
	if (tui_prompt_key(model, name))
		return;
	if (key)
		key->action(model, key->argument);
	else if (model->browser->view < TUI_TABS && find(TUI_LISTING, name) &&
		 model->browser->view != TUI_LISTING)
		tui_say(model, "That key works in a listing: open a function first.");
}

void tui_click(struct tui_model *model, int row)
{
	g_clear_pointer(&model->dialog->message, g_free);
	if (row == model->browser->cursors[model->browser->view].at ||
	    model->browser->view == TUI_EVENTS) {
		tui_move_to(model, row);
		tui_press(model, "Enter");
	} else {
		tui_move_to(model, row);
	}
}
