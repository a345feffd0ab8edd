/* Finding a function among all the target's symbols, whether or not it has samples. */
#pragma once

#include "model.h"

struct tui_symbol_search {
	bool searching, search_stale;
	GArray *matches; /* struct tui_function, best first */
	unsigned match_count, loading;
};

struct tui_symbol_search *tui_symbol_search_new(void);
void tui_symbol_search_free(struct tui_symbol_search *symbols);

enum tui_rank {
	TUI_EXACT,
	TUI_PREFIX,
	TUI_WITHIN,
	TUI_NO_MATCH
};

/* NULL where the text has none. */
char **tui_search_words(const char *text);
enum tui_rank tui_rank(const struct tui_function *function, char **words);
/* These two return at once; `matches` follows. */
void tui_load_symbols(struct tui_model *model);
void tui_find_matches(struct tui_model *model);
