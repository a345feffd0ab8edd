#include "listing.h"

#include <string.h>

enum {
	LONGEST_ARROW = 80, /* a longer jump is drawn only while the cursor is on it */
	LONGEST_HEADING = 12,
};

struct tui_line *tui_listing_line(const struct tui_listing *listing, int line)
{
	return line >= 0 && line < (int)listing->lines->len
		       ? &g_array_index(listing->lines, struct tui_line, line)
		       : NULL;
}

const struct tui_instruction *tui_listing_instruction(const struct tui_listing *listing, int index)
{
	const GArray *instructions = listing->body->instructions;

	return index >= 0 && index < (int)instructions->len
		       ? &g_array_index(instructions, struct tui_instruction, index)
		       : NULL;
}

static int compare_address(const void *key, const void *element)
{
	const struct tui_instruction *instruction = element;
	uint64_t address = *(const uint64_t *)key;

	if (address < instruction->address)
		return -1;
	return address - instruction->address >= instruction->length;
}

int tui_listing_line_at(const struct tui_listing *listing, uint64_t address)
{
	const GArray *all = listing->body->instructions;
	const struct tui_instruction *found =
		bsearch(&address, all->data, all->len, sizeof(*found), compare_address);

	return found ? listing->line_of[found - tui_listing_instruction(listing, 0)] : -1;
}

static const char *source_text(const struct tui_source *source, unsigned number)
{
	return number && number <= source->lines->len ? source->lines->pdata[number - 1] : "";
}

static void add_source_line(struct tui_listing *listing, const char *file,
			    const struct tui_source *source, unsigned number, int instruction)
{
	struct tui_line line = { true,	 instruction, file, source_text(source, number),
				 number, .jump = -1 };

	g_array_append_val(listing->lines, line);
}

/* Code begins at or after the opening brace; a reader wants the declaration above it too. */
static unsigned heading_of(const struct tui_source *source, unsigned first)
{
	unsigned top = first;

	for (; top > 1 && first - top < LONGEST_HEADING; top--) {
		const char *above = source_text(source, top - 1);

		if (!*above || *above == '}' || *above == '#' || g_str_has_suffix(above, "*/") ||
		    g_str_has_suffix(above, "}"))
			break;
	}
	return top;
}

static void lay_out_source(struct tui_listing *listing)
{
	const struct tui_body *body = listing->body;
	const struct tui_instruction *at;
	unsigned first = UINT_MAX, last = 0;

	for (int i = 0; (at = tui_listing_instruction(listing, i)); i++) {
		if (!at->outer_line || at->outer_line > body->source->lines->len)
			continue;
		first = MIN(first, at->outer_line);
		last = MAX(last, at->outer_line);
	}
	if (!last)
		return;
	first = heading_of(body->source, first);
	last += *source_text(body->source, last) != '}' &&
		*source_text(body->source, last + 1) == '}';
	for (unsigned number = first; number <= last; number++)
		add_source_line(listing, body->file, body->source, number, -1);
	for (int i = 0; (at = tui_listing_instruction(listing, i)); i++) {
		struct tui_line *line = tui_listing_line(listing, (int)(at->outer_line - first));

		listing->line_of[i] = line ? (int)(at->outer_line - first) : -1;
		if (line && line->instruction < 0)
			line->instruction = i;
		if (line && !line->inlined)
			line->inlined = at->inlined;
	}
}

static void lay_out_instructions(struct tui_listing *listing)
{
	const struct tui_instruction *at, *heading = NULL;

	for (int i = 0; (at = tui_listing_instruction(listing, i)); i++) {
		struct tui_line line = { false, i, .inlined = at->inlined, .jump = -1 };

		if (listing->mode == TUI_BOTH && at->line && at->file &&
		    (!heading || heading->line != at->line || heading->file != at->file)) {
			add_source_line(listing, at->file, at->source, at->line, i);
			tui_listing_line(listing, (int)listing->lines->len - 1)->inlined =
				at->inlined;
			heading = at;
		}
		listing->line_of[i] = (int)listing->lines->len;
		g_array_append_val(listing->lines, line);
	}
}

struct arrow {
	int from, to;
};

static int by_length(const void *a, const void *b)
{
	const struct arrow *first = a, *second = b;

	return ABS(first->to - first->from) - ABS(second->to - second->from);
}

/* Gives the arrow the innermost lane that is free all along, if there is one. */
static void route(struct tui_listing *listing, const struct arrow *arrow)
{
	struct tui_line *lines = tui_listing_line(listing, 0);
	int top = MIN(arrow->from, arrow->to), bottom = MAX(arrow->from, arrow->to);
	unsigned taken = 0, lane = 0;

	for (int i = top; i <= bottom; i++)
		taken |= lines[i].up | lines[i].down;
	while (taken >> lane & 1)
		lane++;
	if (lane >= TUI_LANES)
		return;
	for (int i = top; i < bottom; i++) {
		lines[i].down |= 1U << lane;
		lines[i + 1].up |= 1U << lane;
	}
	lines[arrow->from].departs = lines[arrow->to].arrives = true;
	listing->lanes = MAX(listing->lanes, lane + 1);
}

static void add_arrows(struct tui_listing *listing)
{
	g_autoptr(GArray) arrows = g_array_new(FALSE, FALSE, sizeof(struct arrow));
	const struct tui_instruction *at;

	for (int i = 0; (at = tui_listing_instruction(listing, i)); i++) {
		struct arrow arrow = { listing->line_of[i],
				       at->is_jump ? tui_listing_line_at(listing, at->target)
						   : -1 };

		tui_listing_line(listing, arrow.from)->jump = arrow.to;
		if (arrow.to >= 0 && arrow.to != arrow.from &&
		    ABS(arrow.to - arrow.from) <= LONGEST_ARROW)
			g_array_append_val(arrows, arrow);
	}
	g_array_sort(arrows, by_length);
	for (unsigned i = 0; i < arrows->len; i++)
		route(listing, &g_array_index(arrows, struct arrow, i));
}

void tui_listing_lay_out(struct tui_listing *listing, enum tui_mode mode)
{
	g_array_set_size(listing->lines, 0);
	listing->lanes = 0;
	listing->mode = listing->body->source->missing ? TUI_ASSEMBLY : mode;
	if (listing->mode == TUI_SOURCE)
		lay_out_source(listing);
	if (listing->lines->len)
		return;
	if (listing->mode == TUI_SOURCE)
		listing->mode = TUI_ASSEMBLY;
	lay_out_instructions(listing);
	add_arrows(listing);
}

struct tui_listing *tui_listing_new(struct tui_body *body, enum tui_mode mode)
{
	struct tui_listing *listing = g_new0(struct tui_listing, 1);

	listing->body = body;
	listing->lines = g_array_new(FALSE, FALSE, sizeof(struct tui_line));
	listing->line_of = g_new0(int, body->instructions->len);
	tui_listing_lay_out(listing, mode);
	return listing;
}

void tui_listing_free(struct tui_listing *listing)
{
	if (!listing)
		return;
	tui_body_free(listing->body);
	g_array_unref(listing->lines);
	g_free(listing->line_of);
	g_free(listing);
}

void tui_listing_set_heat(struct tui_listing *listing, const GArray *heat)
{
	struct tui_line *line;

	for (int i = 0; (line = tui_listing_line(listing, i)); i++)
		line->self = line->below = 0;
	listing->elsewhere = 0;
	for (unsigned i = 0; i < heat->len; i++) {
		const struct tui_heat *at = &g_array_index(heat, struct tui_heat, i);

		line = tui_listing_line(listing, tui_listing_line_at(listing, at->address));
		if (line) {
			line->self += at->self;
			line->below += at->below;
		} else if (at->address < listing->body->function.address ||
			   at->address >= listing->body->end) {
			listing->elsewhere += at->self + at->below;
		}
	}
}

static double heat_of(const struct tui_listing *listing, int index)
{
	const struct tui_line *line = tui_listing_line(listing, index);

	return line ? line->self + line->below : 0;
}

/* Of lines that are as hot, the upper comes first. */
static bool precedes(const struct tui_listing *listing, int a, int b, int direction)
{
	double hotter = heat_of(listing, a) - heat_of(listing, b);

	return (hotter != 0 ? hotter : b - a) * direction > 0;
}

int tui_listing_next_hot(const struct tui_listing *listing, int from, int direction)
{
	int next = -1;

	if (heat_of(listing, from) == 0) {
		from = -1;
		direction = 1;
	}
	for (int i = 0; i < (int)listing->lines->len; i++)
		if (heat_of(listing, i) > 0 &&
		    (from < 0 || precedes(listing, from, i, direction)) &&
		    (next < 0 || precedes(listing, i, next, direction)))
			next = i;
	return next;
}

uint64_t tui_listing_address(const struct tui_listing *listing, int line)
{
	for (const struct tui_line *at; (at = tui_listing_line(listing, line)); line++)
		if (at->instruction >= 0)
			return tui_listing_instruction(listing, at->instruction)->address;
	return listing->body->function.address;
}

const struct tui_instruction *tui_listing_exit(const struct tui_listing *listing, int line)
{
	const struct tui_line *shown = tui_listing_line(listing, line);
	const struct tui_instruction *at = tui_listing_instruction(listing, shown->instruction);
	const struct tui_instruction *unnamed = NULL;

	if (!shown->is_source)
		return at->is_call || at->is_jump ? at : NULL;
	for (int i = shown->instruction; (at = tui_listing_instruction(listing, i)); i++) {
		bool own = listing->mode == TUI_SOURCE
				   ? listing->line_of[i] == line
				   : listing->line_of[i] == line + 1 + i - shown->instruction;

		if (own && at->target_name)
			return at;
		if (own && at->is_call)
			unnamed = at;
	}
	return unnamed;
}

char *tui_listing_point(const struct tui_listing *listing, const struct tui_line *line)
{
	if (line->is_source)
		return g_strdup_printf("%s:%u", line->file, line->number);
	return g_strdup(tui_listing_instruction(listing, line->instruction)->point);
}

/* A file may have been typed without its directories. */
static bool names_line(const char *point, const char *file, unsigned number)
{
	const char *colon = strrchr(point, ':');
	size_t length = colon ? (size_t)(colon - point) : 0;
	const char *tail;

	if (!length || !file || !g_ascii_isdigit(colon[1]) ||
	    strtoul(colon + 1, NULL, 10) != number || length > strlen(file))
		return false;
	tail = file + strlen(file) - length;
	return strncmp(tail, point, length) == 0 && (tail == file || tail[-1] == '/');
}

int tui_listing_find_point(const struct tui_listing *listing, const char *point)
{
	const struct tui_instruction *at;
	const struct tui_line *line;

	for (int i = 0; (line = tui_listing_line(listing, i)); i++)
		if (line->is_source && names_line(point, line->file, line->number))
			return i;
	for (int i = 0; (at = tui_listing_instruction(listing, i)); i++)
		if (g_str_equal(at->point, point) || names_line(point, at->file, at->line))
			return listing->line_of[i];
	return -1;
}
