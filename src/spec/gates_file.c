/*
 * The file of --gates: the command line's gate options, one gate a line.
 *
 *	# a comment
 *	--in 'commit > syscall:write' --name flush
 *	--in parse --if arg0 > 3      # no shell reads this, so the quotes can go
 *	lookup                        # short for --in lookup
 *
 * A line's options belong to the line's gate wherever they stand in it. A line with no gate
 * carries on the gate above it, or, at the top of the file, is for all of the file's gates.
 */
#include "spec/options.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
	LARGEST_FILE = 16 << 20,
	MOST_SHARED = 64,
};

struct word {
	char *text;
	bool quoted; /* it starts in quotes, so it is no option */
};

/* An option with its value, from the file. */
struct entry {
	const struct gp_option_row *row;
	char *value;
};

struct reader {
	struct gp_spec *spec;
	const char *at;
	unsigned line;
	unsigned first_gate;
	GArray *shared; /* struct entry: the gate options above the first gate */
};

static void clear_word(void *word)
{
	g_free(((struct word *)word)->text);
}

static void clear_entry(void *entry)
{
	g_free(((struct entry *)entry)->value);
}

static GArray *array_new(size_t size, GDestroyNotify clear)
{
	GArray *array = g_array_new(FALSE, FALSE, size);

	g_array_set_clear_func(array, clear);
	return array;
}

/* Undoes what editors and word processors do to plain text. */
static char *plain_text(const char *text)
{
	static const struct {
		const char *from, *to;
	} swaps[] = {
		{ "\r\n", "\n" },   { "\r", "\n" },    { "\ufeff", "" },  { "\u200b", "" },
		{ "\u00a0", " " },  { "\u2018", "'" }, { "\u2019", "'" }, { "\u201c", "\"" },
		{ "\u201d", "\"" }, { "\x1a", "" },
	};
	GString *plain = g_string_sized_new(strlen(text));

	while (*text) {
		size_t i = 0;

		while (i < G_N_ELEMENTS(swaps) &&
		       strncmp(text, swaps[i].from, strlen(swaps[i].from)) != 0)
			i++;
		if (i == G_N_ELEMENTS(swaps)) {
			g_string_append_c(plain, *text++);
		} else {
			g_string_append(plain, swaps[i].to);
			text += strlen(swaps[i].from);
		}
	}
	return g_string_free(plain, FALSE);
}

static struct gp_error *decode(const char *bytes, size_t size, char **out)
{
	bool wide = size >= 2 &&
		    (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
	gsize length = size;
	g_autofree char *text =
		wide ? g_convert(bytes, (gssize)size, "UTF-8", "UTF-16", NULL, &length, NULL)
		     : g_strndup(size ? bytes : "", size);

	if (!text || strlen(text) != length)
		return gp_error_new(GP_ERROR_FORMAT, "save it as UTF-8", "this is not a text file");
	*out = plain_text(text);
	return NULL;
}

/* A backslash at the end of a line joins the next one to it. */
static bool skip_continuation(struct reader *reader)
{
	const char *end =
		*reader->at == '\\' ? reader->at + 1 + strspn(reader->at + 1, " \t") : "x";

	if (*end && *end != '\n')
		return false;
	reader->at = *end ? end + 1 : end;
	reader->line++;
	return true;
}

static struct gp_error *read_quoted(struct reader *reader, GString *word)
{
	char quote = *reader->at++;

	for (; *reader->at != quote; reader->at++) {
		if (!*reader->at || *reader->at == '\n')
			return gp_error_new(GP_ERROR_FORMAT, NULL, "a %c is never closed", quote);
		if (quote == '"' && reader->at[0] == '\\' && reader->at[1] &&
		    strchr("\"\\$`", reader->at[1]))
			reader->at++;
		g_string_append_c(word, *reader->at);
	}
	reader->at++;
	return NULL;
}

static struct gp_error *read_word(struct reader *reader, GArray *words)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct word word = { .quoted = strchr("'\"", *reader->at) };

	while (*reader->at && !g_ascii_isspace(*reader->at) && !skip_continuation(reader)) {
		if (strchr("'\"", *reader->at)) {
			GP_TRY(read_quoted(reader, text));
			continue;
		}
		if (*reader->at == '\\')
			reader->at++;
		g_string_append_c(text, *reader->at++);
	}
	word.text = g_strdup(text->str);
	g_array_append_val(words, word);
	return NULL;
}

static struct gp_error *read_line(struct reader *reader, GArray *words)
{
	while (*reader->at && *reader->at != '\n') {
		if (*reader->at == '#')
			reader->at += strcspn(reader->at, "\n");
		else if (g_ascii_isspace(*reader->at))
			reader->at++;
		else if (!skip_continuation(reader))
			GP_TRY(read_word(reader, words));
	}
	if (*reader->at)
		reader->at++;
	return NULL;
}

/* In a condition, "-1" and "-ENOENT" are values; -e is the only letter that a file may hold. */
static bool is_option(const struct word *word)
{
	return !word->quoted && word->text[0] == '-' &&
	       (word->text[1] == '-' || g_ascii_islower(word->text[1]));
}

static struct gp_error *find_row(const struct gp_spec *spec, const char *word, struct entry *entry)
{
	bool is_long = word[1] == '-';
	const char *start = word + 1 + is_long;
	size_t length = is_long ? strcspn(start, "=") : 1;
	g_autofree char *name = g_strndup(start, length);
	/* A file that was saved for record or the TUI is good for stat too, and the reverse. */
	g_autoptr(gp_error) foreign = gp_option_find(GP_FOR_TUI, name, &entry->row);

	if (foreign)
		GP_TRY(gp_option_find(spec->purpose, name, &entry->row));
	if (entry->row->place == GP_READS_GATES ||
	    (entry->row->place == GP_OF_COMMAND && !entry->row->in_files))
		return gp_error_new(GP_ERROR_USAGE, "give it on the command line",
				    "--%s cannot stand in a file of gates",
				    entry->row->option.name);
	if (start[length])
		entry->value = g_strdup(start + length + is_long);
	return NULL;
}

/* An option's value is every word up to the next option. */
static struct gp_error *read_entries(const struct gp_spec *spec, const GArray *words,
				     GArray *entries)
{
	const struct word *word = (const void *)words->data;

	for (unsigned i = 0; i < words->len;) {
		struct entry entry = { 0 };
		GString *value;

		GP_TRY(find_row(spec, is_option(&word[i]) ? word[i++].text : "--in", &entry));
		value = g_string_new(entry.value);
		for (; i < words->len && !is_option(&word[i]); i++)
			g_string_append_printf(value, " %s", word[i].text);
		g_free(entry.value);
		entry.value = g_string_free(value, FALSE);
		g_array_append_val(entries, entry);
	}
	return NULL;
}

static const struct entry *entry_at(const GArray *entries, unsigned index)
{
	return &g_array_index(entries, struct entry, index);
}

static unsigned count_named(const GArray *entries, const char *name)
{
	unsigned count = 0;

	for (unsigned i = 0; i < entries->len; i++)
		count += g_str_equal(entry_at(entries, i)->row->option.name, name);
	return count;
}

static struct gp_error *apply(struct gp_spec *spec, const struct entry *entry)
{
	if (!(entry->row->option.purposes & spec->purpose))
		return NULL;
	return gp_spec_apply(spec, entry->row, entry->value);
}

/* Checks it now, so that an error names this line, and keeps it for the gates below. */
static struct gp_error *share(struct reader *reader, const struct entry *entry)
{
	g_autoptr(gp_spec) trial = gp_spec_new(reader->spec->purpose);
	struct entry kept = { .row = entry->row };

	if (reader->shared->len >= MOST_SHARED)
		return gp_error_new(GP_ERROR_LIMIT, NULL,
				    "at most %d options can stand above the first gate",
				    MOST_SHARED);
	GP_TRY(apply(trial, entry));
	kept.value = g_strdup(entry->value);
	g_array_append_val(reader->shared, kept);
	return NULL;
}

static struct gp_error *apply_line(struct reader *reader, const GArray *entries)
{
	unsigned ins = count_named(entries, "in");
	unsigned ons = count_named(entries, "on");
	struct gp_spec *spec = reader->spec;

	if (ins > 1 || (ins && ons))
		return gp_error_new(GP_ERROR_FORMAT, "give each a line of its own",
				    "this line has two gates");
	if (ins || ons) {
		GP_TRY(gp_spec_start_gate(spec));
		for (unsigned i = 0; i < reader->shared->len; i++)
			GP_TRY(apply(spec, entry_at(reader->shared, i)));
	}
	for (unsigned i = 0; i < entries->len; i++) {
		const struct entry *entry = entry_at(entries, i);

		if (entry->row->place == GP_OF_COMMAND || spec->gates->len > reader->first_gate)
			GP_TRY(apply(spec, entry));
		else if (entry->row->place == GP_MAKES_GATE)
			return gp_error_new(GP_ERROR_FORMAT, NULL, "this --off has no --on");
		else
			GP_TRY(share(reader, entry));
	}
	return NULL;
}

static struct gp_error *take_line(struct reader *reader)
{
	g_autoptr(GArray) words = array_new(sizeof(struct word), clear_word);
	g_autoptr(GArray) entries = array_new(sizeof(struct entry), clear_entry);

	GP_TRY(read_line(reader, words));
	GP_TRY(read_entries(reader->spec, words, entries));
	return apply_line(reader, entries);
}

struct gp_error *gp_spec_add_gates(struct gp_spec *spec, const char *origin, const char *text,
				   size_t size)
{
	g_autoptr(gp_spec) edited = gp_spec_copy(spec, spec->purpose);
	g_autoptr(GArray) shared = array_new(sizeof(struct entry), clear_entry);
	struct reader reader = { .spec = edited, .first_gate = spec->gates->len, .shared = shared };
	g_autofree char *plain = NULL;
	struct gp_error *error = decode(text, size, &plain);

	if (error)
		return gp_error_prefix(error, "%s", origin);
	for (reader.at = plain; *reader.at;) {
		unsigned line = ++reader.line;

		error = take_line(&reader);
		if (error)
			return gp_error_prefix(error, "%s:%u", origin, line);
	}
	if (edited->gates->len == reader.first_gate)
		return gp_error_new(GP_ERROR_FORMAT, "write one a line, such as: --in parse",
				    "%s: there is no gate in this file", origin);
	edited->current_gate = reader.first_gate;
	gp_spec_swap(spec, edited);
	return NULL;
}

struct gp_error *gp_spec_read_gates(struct gp_spec *spec, const char *path)
{
	g_autoptr(GString) text = g_string_new(NULL);
	FILE *file = fopen(path, "re");
	char block[BUFSIZ];
	int failure;

	if (!file)
		return gp_error_errno(errno, NULL, "cannot open the gates in %s", path);
	while (text->len <= LARGEST_FILE && !feof(file) && !ferror(file))
		g_string_append_len(text, block, (gssize)fread(block, 1, sizeof(block), file));
	failure = ferror(file) ? errno : 0;
	fclose(file);
	if (failure)
		return gp_error_errno(failure, NULL, "cannot read the gates in %s", path);
	if (text->len > LARGEST_FILE)
		return gp_error_new(GP_ERROR_LIMIT, NULL, "%s: a file of gates has at most %d MiB",
				    path, LARGEST_FILE >> 20);
	return gp_spec_add_gates(spec, path, text->str, text->len);
}
