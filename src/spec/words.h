/* The small pieces of every option's value: numbers, times, keywords and lists. */
#pragma once

#include "base/error.h"

/* All of `text`, as a decimal or 0x number. */
bool gp_read_number(const char *text, uint64_t *out);

/* A whole number in a range. "1,000", "1_000", "10k" and "2M" are understood. */
struct gp_error *gp_parse_count(const char *text, uint64_t least, uint64_t most, uint64_t *out);
/* "500us", "1.5 ms", "2s". A bare number is in units of `bare_ns`, or refused where that is 0. */
struct gp_error *gp_parse_time(const char *text, uint64_t bare_ns, uint64_t *out_ns);
/* Appends the ints of "0,2-4" that `numbers` lacks. */
struct gp_error *gp_parse_numbers(const char *text, int least, int most, bool ranges,
				  GArray *numbers);

/* The place of `word` among NULL-terminated `names`, in any letter case; `what` is "scope". */
struct gp_error *gp_parse_keyword(const char *word, const char *const *names, const char *what,
				  unsigned *out);

/* The items between commas, without the spaces around them. Empty items are dropped. */
char **gp_split_list(const char *text);
/* Appends the text as one word for a shell, in quotes if it needs them. */
void gp_append_word(GString *line, const char *text);
