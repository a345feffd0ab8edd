/* The list of functions: the profile, the search over every symbol, and callers and callees. */
#include "actions.h"

#include <string.h>

#define ENTRY(array, i) (&g_array_index(array, struct tui_entry, i))

enum {
	MOST_MATCHES = 2000
};

enum rank {
	EXACT,
	PREFIX,
	WITHIN,
	NO_MATCH
};

/* Each word must occur in the name or, if there are several, in the object's. */
static enum rank rank_of(const struct tui_function *function, char **words)
{
	const char *first = NULL;

	for (char **word = words; *word; word++) {
		const char *found = strcasestr(function->name, *word);

		if (!found && !(words[1] && strcasestr(function->object, *word)))
			return NO_MATCH;
		first = word == words ? found : first;
	}
	if (first != function->name)
		return WITHIN;
	return first[strlen(*words)] ? PREFIX : EXACT;
}

/* NULL for no search. "libc:mem*" is read as it would be in a point. */
static char **search_words(const struct tui_model *model)
{
	g_auto(GStrv) parts = g_strsplit_set(model->search ? model->search : "", " :*", -1);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	bool any = false;

	for (char **part = parts; *part; part++) {
		if (**part)
			g_strv_builder_add(words, *part);
		any |= **part != '\0';
	}
	return any ? g_strv_builder_end(words) : NULL;
}

static void find_matches(struct tui_model *model)
{
	g_auto(GStrv) words = search_words(model);
	GArray *ranked[NO_MATCH];

	model->match_count = 0;
	for (int rank = 0; rank < NO_MATCH; rank++)
		ranked[rank] = g_array_new(FALSE, FALSE, sizeof(struct tui_function));
	for (unsigned i = 0; words && i < model->catalogs->len; i++) {
		const GArray *catalog = model->catalogs->pdata[i];

		for (unsigned j = 0; j < catalog->len; j++) {
			const struct tui_function *function =
				&g_array_index(catalog, struct tui_function, j);
			enum rank rank = rank_of(function, words);

			model->match_count += rank != NO_MATCH;
			if (rank != NO_MATCH && ranked[rank]->len < MOST_MATCHES)
				g_array_append_vals(ranked[rank], function, 1);
		}
	}
	g_array_set_size(model->matches, 0);
	for (int rank = 0; rank < NO_MATCH; rank++) {
		g_array_append_vals(model->matches, ranked[rank]->data,
				    MIN(ranked[rank]->len, MOST_MATCHES - model->matches->len));
		g_array_unref(ranked[rank]);
	}
}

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
	return (rank_of(b, words) == EXACT) - (rank_of(a, words) == EXACT);
}

/* The profile comes by total, and both sorts are stable. */
static void fill_functions(struct tui_model *model)
{
	g_autoptr(GHashTable) listed = g_hash_table_new(hash_function, equal_functions);
	const GArray *profile = model->snapshot->functions;
	g_auto(GStrv) words = search_words(model);

	g_array_set_size(model->functions, 0);
	for (unsigned i = 0; i < profile->len; i++) {
		struct tui_entry *entry = ENTRY(profile, i);

		if (words && rank_of(&entry->function, words) == NO_MATCH)
			continue;
		g_array_append_vals(model->functions, entry, 1);
		if (words)
			g_hash_table_add(listed, &entry->function);
	}
	if (!model->by_total)
		g_array_sort(model->functions, by_self);
	if (!words)
		return;
	for (unsigned i = 0; i < model->matches->len; i++) {
		struct tui_function *match = &g_array_index(model->matches, struct tui_function, i);

		if (!g_hash_table_contains(listed, match))
			g_array_append_vals(model->functions, &(struct tui_entry){ *match }, 1);
	}
	g_array_sort_with_data(model->functions, exact_first, words);
}

static void fill_calls(struct tui_model *model)
{
	const struct tui_snapshot *snapshot = model->snapshot;
	bool known = tui_same_function(&snapshot->query.focus, &model->focus);
	struct tui_entry centre = { model->focus };

	g_array_set_size(model->calls, 0);
	if (!model->focus.name)
		return;
	for (unsigned i = 0; i < snapshot->functions->len; i++)
		if (tui_same_function(&ENTRY(snapshot->functions, i)->function, &model->focus))
			centre = *ENTRY(snapshot->functions, i);
	/* The heaviest caller and the heaviest callee are next to the function. */
	for (unsigned i = known ? snapshot->callers->len : 0; i-- > 0;)
		g_array_append_vals(model->calls, ENTRY(snapshot->callers, i), 1);
	model->centre = (int)model->calls->len;
	g_array_append_val(model->calls, centre);
	if (known)
		g_array_append_vals(model->calls, snapshot->callees->data, snapshot->callees->len);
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
	for (int i = from; i >= 0 && i < (int)entries->len; i += step)
		if (tui_same_function(&ENTRY(entries, i)->function, function))
			return i;
	return CLAMP(otherwise, 0, MAX((int)entries->len - 1, 0));
}

void tui_list_functions(struct tui_model *model)
{
	struct tui_cursor *list = &model->cursors[TUI_FUNCTIONS],
			  *calls = &model->cursors[TUI_CALLS];
	struct tui_function in_list = function_at(model->functions, list->at);
	struct tui_function in_calls = function_at(model->calls, calls->at);
	int side = CLAMP(calls->at - model->centre, -1, 1);

	fill_functions(model);
	if (list->at || model->view != TUI_FUNCTIONS)
		list->at = follow(model->functions, &in_list, 0, 1, list->at);
	if (model->view == TUI_FUNCTIONS) {
		model->focus = function_at(model->functions, list->at);
		if (!tui_same_function(&model->focus, &model->snapshot->query.focus))
			tui_refresh(model);
	}
	fill_calls(model);
	calls->at =
		side ? follow(model->calls, &in_calls, model->centre + side, side, model->centre)
		     : model->centre;
}

void tui_search_functions(struct tui_model *model, const char *text)
{
	g_free(model->search);
	model->search = *text ? g_strdup(text) : NULL;
	if (*text)
		model->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
	find_matches(model);
	tui_list_functions(model);
}

const struct tui_function *tui_current_function(const struct tui_model *model)
{
	const GArray *entries = model->view == TUI_CALLS ? model->calls : model->functions;
	int at = model->cursors[model->view].at;

	if (model->view == TUI_LISTING)
		return model->listing ? &model->listing->body->function : NULL;
	if (model->view > TUI_LISTING || at >= (int)entries->len)
		return NULL;
	return &ENTRY(entries, at)->function;
}

TUI_ACTION(tui_sort)
{
	model->by_total = !model->by_total;
	model->cursors[TUI_FUNCTIONS] = (struct tui_cursor){ 0 };
	tui_list_functions(model);
}

TUI_ACTION(tui_cycle_sampled)
{
	if (model->snapshot->events < 2) {
		tui_say(model, "Only one event was sampled.");
		return;
	}
	model->event = (model->event + 1) % model->snapshot->events;
	tui_refresh(model);
}

/* One object a job, so that a listing never waits for more than one symbol table. */
struct loading {
	struct tui_model *model;
	const char *program;
	int pid;
	GPtrArray *files;
	bool wants_kernel;
	GArray *catalog;
};

static void load(void *data)
{
	struct loading *job = data;
	struct tui_code *code = job->model->code;

	if (job->program)
		tui_code_add_command(code, g_steal_pointer(&job->program));
	if (job->pid)
		tui_code_add_process(code, job->pid);
	job->pid = 0;
	while (!(job->catalog = tui_code_next_catalog(code)) && job->files->len)
		tui_code_add_file(code, g_ptr_array_steal_index(job->files, job->files->len - 1));
	if (!job->catalog && job->wants_kernel) {
		tui_code_add_kernel(code);
		job->wants_kernel = false;
		job->catalog = tui_code_next_catalog(code);
	}
}

static void loaded(void *data)
{
	struct loading *job = data;
	struct tui_model *model = job->model;

	if (job->catalog) {
		g_ptr_array_add(model->catalogs, job->catalog);
		tui_worker_submit(model->reader, G_PRIORITY_LOW, load, loaded, job);
	} else {
		model->loading--;
		g_ptr_array_unref(job->files);
		g_free(job);
	}
	if (model->search) {
		find_matches(model);
		tui_list_functions(model);
		model->changed(model->context);
	}
}

/* The kernel's table is large, and waits until somebody searches. */
void tui_load_symbols(struct tui_model *model)
{
	const char *const *command = gp_spec_command(model->setup->base);
	const struct tui_snapshot *snapshot = model->snapshot;
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	struct loading *job = g_new0(struct loading, 1);

	job->model = model;
	job->program = command ? tui_intern(command[0]) : NULL;
	job->wants_kernel = model->prompt.label && !snapshot->foreign_kernel;
	/* A command that has just started may not have come to its exec. */
	if (snapshot->state == TUI_RUNNING && (!command || model->prompt.label))
		job->pid = snapshot->pid;
	job->files = g_ptr_array_new();
	for (unsigned i = 0; model->prompt.label && i < snapshot->functions->len; i++) {
		const struct tui_function *function = &ENTRY(snapshot->functions, i)->function;

		if (function->file && !function->kernel &&
		    g_hash_table_add(seen, (void *)function->file))
			g_ptr_array_add(job->files, (void *)function->file);
	}
	model->loading++;
	tui_worker_submit(model->reader, G_PRIORITY_LOW, load, loaded, job);
}
