/* The list of functions: the profile, what a search adds to it, and callers and callees. */
#include "functions.h"

#include "actions.h"
#include "browse.h"
#include "prompt.h"
#include "search.h"
#include "session.h"

#define ENTRY(array, i) (&g_array_index(array, struct tui_entry, i))

static unsigned hash_function(const void *key)
{
	return g_direct_hash(((const struct tui_function *)key)->name);
}

static gboolean equal_functions(const void *a, const void *b)
{
	return tui_same_function(a, b);
}

static int by_self(const void *a, const void *b)
{
	const struct tui_entry *first = a, *second = b;

	return (first->self < second->self) - (first->self > second->self);
}

static int exact_first(const void *a, const void *b, void *words)
{
	return (tui_rank(b, words) == TUI_EXACT) - (tui_rank(a, words) == TUI_EXACT);
}

/* A profile adds up overloads and other namesakes in one row, and each must be within reach. */
static void add_matches(struct tui_model *model, GHashTable *sampled, char **words)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(hash_function, equal_functions);
	GArray *matches = model->symbols->matches;

	for (unsigned i = 0; i < matches->len; i++)
		if (!g_hash_table_add(seen, &g_array_index(matches, struct tui_function, i)))
			g_hash_table_remove(sampled,
					    &g_array_index(matches, struct tui_function, i));
	for (unsigned i = 0; i < matches->len; i++) {
		struct tui_function *match = &g_array_index(matches, struct tui_function, i);

		if (tui_rank(match, words) != TUI_NO_MATCH &&
		    !g_hash_table_contains(sampled, match))
			g_array_append_vals(model->profile->functions,
					    &(struct tui_entry){ *match }, 1);
	}
}

/* The profile comes by total, and both sorts are stable. */
static void fill_functions(struct tui_model *model)
{
	g_autoptr(GHashTable) listed = g_hash_table_new(hash_function, equal_functions);
	const GArray *profile = model->session->snapshot->functions;
	g_auto(GStrv) words = tui_search_words(model->profile->search);

	g_array_set_size(model->profile->functions, 0);
	for (unsigned i = 0; i < profile->len; i++) {
		struct tui_entry *entry = ENTRY(profile, i);

		if (words && tui_rank(&entry->function, words) == TUI_NO_MATCH)
			continue;
		g_array_append_vals(model->profile->functions, entry, 1);
		if (words)
			g_hash_table_add(listed, &entry->function);
	}
	if (!model->profile->by_total)
		g_array_sort(model->profile->functions, by_self);
	if (!words)
		return;
	add_matches(model, listed, words);
	g_array_sort_with_data(model->profile->functions, exact_first, words);
}

static void fill_calls(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->session->snapshot;
	bool known = tui_same_function(&snapshot->query.focus, &model->profile->focus);
	struct tui_entry centre = { model->profile->focus };

	g_array_set_size(model->profile->calls, 0);
	if (!model->profile->focus.name)
		return;
	for (unsigned i = 0; i < snapshot->functions->len; i++)
		if (tui_same_function(&ENTRY(snapshot->functions, i)->function,
				      &model->profile->focus))
			centre = *ENTRY(snapshot->functions, i);
	/* The heaviest caller and the heaviest callee are next to the function. */
	for (unsigned i = known ? snapshot->callers->len : 0; i-- > 0;)
		g_array_append_vals(model->profile->calls, ENTRY(snapshot->callers, i), 1);
	model->profile->centre = (int)model->profile->calls->len;
	g_array_append_val(model->profile->calls, centre);
	if (known)
		g_array_append_vals(model->profile->calls, snapshot->callees->data,
				    snapshot->callees->len);
}

static struct tui_function function_at(const GArray *entries, int row)
{
	return row >= 0 && row < (int)entries->len ? ENTRY(entries, row)->function
						   : (struct tui_function){ 0 };
}

/* Rows change places as samples come, and the cursor stays with its function. */
static int follow(const GArray *entries, const struct tui_function *function, int from, int step,
		  int otherwise)
{
	int found = -1, best = 0;

	for (int i = from; i >= 0 && i < (int)entries->len; i += step) {
		const struct tui_function *candidate = &ENTRY(entries, i)->function;
		int fit = 1 + 2 * (candidate->address == function->address) + (i == otherwise);

		if (tui_same_function(candidate, function) && fit > best) {
			found = i;
			best = fit;
		}
	}
	return found >= 0 ? found : CLAMP(otherwise, 0, MAX((int)entries->len - 1, 0));
}

void tui_list_functions(struct tui_model *model)
{
	struct tui_cursor *list = &model->browser->cursors[TUI_FUNCTIONS],
			  *calls = &model->browser->cursors[TUI_CALLS];
	struct tui_function in_list = function_at(model->profile->functions, list->at);
	struct tui_function in_calls = function_at(model->profile->calls, calls->at);
	int side = CLAMP(calls->at - model->profile->centre, -1, 1);

	fill_functions(model);
	if (list->at || model->browser->view != TUI_FUNCTIONS)
		list->at = follow(model->profile->functions, &in_list, 0, 1, list->at);
	if (model->browser->view == TUI_FUNCTIONS) {
		model->profile->focus = function_at(model->profile->functions, list->at);
		if (!tui_same_function(&model->profile->focus,
				       &model->session->snapshot->query.focus))
			tui_refresh(model);
	}
	fill_calls(model);
	calls->at = side ? follow(model->profile->calls, &in_calls, model->profile->centre + side,
				  side, model->profile->centre)
			 : model->profile->centre;
}

void tui_search_functions(struct tui_model *model, const char *text)
{
	g_free(model->profile->search);
	model->profile->search = *text ? g_strdup(text) : NULL;
	if (*text)
		model->browser->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
	tui_find_matches(model);
	tui_list_functions(model);
}

const struct tui_function *tui_current_function(const struct tui_model *model)
{
	const GArray *entries = model->browser->view == TUI_CALLS ? model->profile->calls
								  : model->profile->functions;
	int at = model->browser->cursors[model->browser->view].at;

	if (model->browser->view == TUI_LISTING)
		return model->browser->listing ? &model->browser->listing->body->function : NULL;
	if (model->browser->view > TUI_LISTING || at >= (int)entries->len)
		return NULL;
	return &ENTRY(entries, at)->function;
}

TUI_ACTION(tui_sort)
{
	model->profile->by_total = !model->profile->by_total;
	model->browser->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
	tui_list_functions(model);
}

TUI_ACTION(tui_cycle_sampled)
{
	if (model->session->snapshot->events < 2) {
		tui_say(model, "Only one event was sampled.");
		return;
	}
	model->profile->event++;
	tui_refresh(model);
}

struct tui_profile *tui_profile_new(void)
{
	struct tui_profile *profile = g_new0(struct tui_profile, 1);

	profile->functions = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	profile->calls = g_array_new(FALSE, FALSE, sizeof(struct tui_entry));
	return profile;
}

void tui_profile_free(struct tui_profile *profile)
{
	g_array_unref(profile->functions);
	g_array_unref(profile->calls);
	g_free(profile->search);
	g_free(profile);
}
