/* The profile as it is listed: functions, and one function's callers and callees. */
#pragma once

#include "model.h"

struct tui_profile {
	GArray *functions; /* struct tui_entry: the profile, then other matches of the search */
	bool by_total;
	char *search;
	unsigned event; /* see struct tui_query */

	struct tui_function focus;
	GArray *calls; /* struct tui_entry: callers, the focus at `centre`, callees */
	int centre;
};

struct tui_profile *tui_profile_new(void);
void tui_profile_free(struct tui_profile *profile);

void tui_list_functions(struct tui_model *model);
void tui_search_functions(struct tui_model *model, const char *text);
/* The function that the cursor is on or in, or NULL. */
const struct tui_function *tui_current_function(const struct tui_model *model);
