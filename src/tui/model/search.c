/* Searching every symbol. The catalogs are read and searched on the reader's thread. */
#include "search.h"

#include "code.h"
#include "functions.h"
#include "prompt.h"
#include "session.h"

#include <string.h>

#define ENTRY(array, i) (&g_array_index(array, struct tui_entry, i))

enum {
	MOST_MATCHES = 2000
};

/* Each word must occur in the name or, if there are several, in the object's. */
enum tui_rank tui_rank(const struct tui_function *function, char **words)
{
	const char *first = NULL;

	for (char **word = words; *word; word++) {
		const char *found = strcasestr(function->name, *word);

		if (!found && !(words[1] && strcasestr(function->object, *word)))
			return TUI_NO_MATCH;
		first = word == words ? found : first;
	}
	if (!first || first != function->name)
		return TUI_WITHIN;
	return first[strlen(*words)] ? TUI_PREFIX : TUI_EXACT;
}

/* "libc:mem*" is read as it would be in a point. */
char **tui_search_words(const char *text)
{
	g_auto(GStrv) parts = g_strsplit_set(text ? text : "", " :*", -1);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	bool any = false;

	for (char **part = parts; *part; part++) {
		if (**part)
			g_strv_builder_add(words, *part);
		any |= **part != '\0';
	}
	return any ? g_strv_builder_end(words) : NULL;
}

struct search {
	struct tui_model *model;
	char **words;
	GArray *matches;
	unsigned count;
};

static void search_catalog(struct search *job, const GArray *catalog, GArray **ranked)
{
	for (unsigned i = 0; i < catalog->len; i++) {
		const struct tui_function *function =
			&g_array_index(catalog, struct tui_function, i);
		enum tui_rank rank = tui_rank(function, job->words);

		job->count += rank != TUI_NO_MATCH;
		if (rank != TUI_NO_MATCH && ranked[rank]->len < MOST_MATCHES)
			g_array_append_vals(ranked[rank], function, 1);
	}
}

static void search(void *data)
{
	struct search *job = data;
	const GPtrArray *catalogs = tui_code_catalogs(job->model->code);
	GArray *ranked[TUI_NO_MATCH];

	for (int rank = 0; rank < TUI_NO_MATCH; rank++)
		ranked[rank] = g_array_new(FALSE, FALSE, sizeof(struct tui_function));
	for (unsigned i = 0; job->words && i < catalogs->len; i++)
		search_catalog(job, catalogs->pdata[i], ranked);
	job->matches = ranked[0];
	for (int rank = 1; rank < TUI_NO_MATCH; rank++) {
		g_array_append_vals(job->matches, ranked[rank]->data,
				    MIN(ranked[rank]->len, MOST_MATCHES - job->matches->len));
		g_array_unref(ranked[rank]);
	}
}

static void searched(void *data)
{
	g_autofree struct search *job = data;
	struct tui_model *model = job->model;

	g_strfreev(job->words);
	g_array_unref(model->symbols->matches);
	model->symbols->matches = job->matches;
	model->symbols->match_count = job->count;
	model->symbols->searching = false;
	if (model->symbols->search_stale)
		tui_find_matches(model);
	tui_list_functions(model);
	model->changed(model->context);
}

void tui_find_matches(struct tui_model *model)
{
	struct search *job;

	model->symbols->search_stale = model->symbols->searching;
	if (model->symbols->searching)
		return;
	model->symbols->searching = true;
	job = g_new(struct search, 1);
	*job = (struct search){ model, tui_search_words(model->profile->search) };
	tui_worker_submit(model->reader, G_PRIORITY_DEFAULT, search, searched, job);
}

/* One object a job, so that a listing never waits for more than one symbol table. */
struct loading {
	struct tui_model *model;
	const char *program;
	int pid;
	GArray *sampled; /* struct tui_function: one of each object */
	bool wants_kernel, grew;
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
	while (!(job->grew = tui_code_catalog_next(code)) && job->sampled->len) {
		tui_code_add_object_of(code, &g_array_index(job->sampled, struct tui_function, 0));
		g_array_remove_index(job->sampled, 0);
	}
	if (!job->grew && job->wants_kernel) {
		tui_code_add_kernel(code);
		job->wants_kernel = false;
		job->grew = tui_code_catalog_next(code);
	}
}

static void loaded(void *data)
{
	struct loading *job = data;
	struct tui_model *model = job->model;

	if (model->profile->search)
		tui_find_matches(model);
	if (job->grew) {
		tui_worker_submit(model->reader, G_PRIORITY_LOW, load, loaded, job);
		return;
	}
	model->symbols->loading--;
	g_array_unref(job->sampled);
	g_free(job);
}

/* The kernel's table is large, and waits until somebody searches. */
void tui_load_symbols(struct tui_model *model)
{
	const char *const *command = gp_spec_command(model->session->setup->spec);
	const struct tui_snapshot *snapshot = model->session->snapshot;
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	bool searches = model->profile->search || model->dialog->prompt.label;
	struct loading *job = g_new0(struct loading, 1);

	job->model = model;
	job->program = command ? tui_intern(command[0]) : NULL;
	job->wants_kernel = searches && !snapshot->foreign_kernel;
	/* A command that has just started may not have come to its exec. */
	if (snapshot->state == TUI_RUNNING && (!command || searches))
		job->pid = snapshot->pid;
	job->sampled = g_array_new(FALSE, FALSE, sizeof(struct tui_function));
	for (unsigned i = 0; searches && i < snapshot->functions->len; i++) {
		const struct tui_function *function = &ENTRY(snapshot->functions, i)->function;

		if (function->file && !function->kernel &&
		    g_hash_table_add(seen, (void *)function->file))
			g_array_append_vals(job->sampled, function, 1);
	}
	model->symbols->loading++;
	tui_worker_submit(model->reader, G_PRIORITY_LOW, load, loaded, job);
}

struct tui_symbol_search *tui_symbol_search_new(void)
{
	struct tui_symbol_search *symbols = g_new0(struct tui_symbol_search, 1);

	symbols->matches = g_array_new(FALSE, FALSE, sizeof(struct tui_function));
	return symbols;
}

void tui_symbol_search_free(struct tui_symbol_search *symbols)
{
	g_array_unref(symbols->matches);
	g_free(symbols);
}
