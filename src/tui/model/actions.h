/* What keys do. keys.c binds them; `argument` is the one in the key's row. */
#pragma once

#include "model.h"

#define TUI_ACTION(name) void name(struct tui_model *model, int argument)
typedef TUI_ACTION(tui_action_fn);

/* browse.c */
TUI_ACTION(tui_step);
TUI_ACTION(tui_turn_page); /* in halves */
TUI_ACTION(tui_go_to_end);
TUI_ACTION(tui_go_to_view);
TUI_ACTION(tui_cycle_views);
TUI_ACTION(tui_open);
TUI_ACTION(tui_back);
TUI_ACTION(tui_cycle_modes);
TUI_ACTION(tui_search);
TUI_ACTION(tui_next_match);
TUI_ACTION(tui_shift);
TUI_ACTION(tui_repaint);

/* functions.c */
TUI_ACTION(tui_sort);
TUI_ACTION(tui_cycle_sampled);

/* gates.c */
enum tui_rule {
	TUI_CONDITION,
	TUI_SLOWER,
	TUI_LIMIT
};

TUI_ACTION(tui_toggle_gate);
TUI_ACTION(tui_mark); /* 1 for on, 0 for off */
TUI_ACTION(tui_nest);
TUI_ACTION(tui_exclude);
TUI_ACTION(tui_ask_rule);
TUI_ACTION(tui_ask_gate); /* 1 to edit the selected one */
TUI_ACTION(tui_remove_gate);
TUI_ACTION(tui_select_gate);
TUI_ACTION(tui_cycle_histogram);
TUI_ACTION(tui_narrow);
TUI_ACTION(tui_widen);

/* why.c */
TUI_ACTION(tui_ask_why);

/* tree.c */
TUI_ACTION(tui_open_tree);
TUI_ACTION(tui_count_calls);
TUI_ACTION(tui_unfold); /* 1 unfolds, -1 folds, 0 does whichever applies */
TUI_ACTION(tui_leave_tree);

/* events.c */
TUI_ACTION(tui_pick_events);

/* save.c */
TUI_ACTION(tui_save_gates);
TUI_ACTION(tui_save_recording);
TUI_ACTION(tui_run_again);
TUI_ACTION(tui_zero);
TUI_ACTION(tui_type_to_command);
TUI_ACTION(tui_end_command);
TUI_ACTION(tui_suspend);
TUI_ACTION(tui_quit);
TUI_ACTION(tui_leave); /* 1 to end the command too */
