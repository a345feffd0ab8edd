/* A function laid out in lines: source, assembly or both, with heat and the paths of its jumps. */
#pragma once

#include "code.h"
#include "snapshot.h"

enum tui_mode {
	TUI_SOURCE,
	TUI_BOTH,
	TUI_ASSEMBLY,
	TUI_MODES
};

#define TUI_LANES 5

struct tui_line {
	bool is_source;
	int instruction; /* itself, or a source line's first; -1 for a line without code */

	const char *file, *text; /* of a source line; the text is "" where the file lacks it */
	unsigned number;
	const char *inlined; /* the function that it is from; in TUI_SOURCE, one inlined into it */

	int jump;	       /* the line that it jumps to, or -1 */
	uint8_t up, down;      /* a bit for each lane that leaves it upward, and downward */
	bool departs, arrives; /* by one of those lanes */
	double self, below;
};

struct tui_listing {
	struct tui_body *body;
	enum tui_mode mode;
	GArray *lines; /* struct tui_line */
	int *line_of;  /* by instruction; -1 where it has none */
	unsigned lanes;
	double elsewhere; /* the heat of overloads and other functions of the same name */
};

/* Takes the body. Without its source, every mode gives assembly. */
struct tui_listing *tui_listing_new(struct tui_body *body, enum tui_mode mode);
void tui_listing_free(struct tui_listing *listing);
void tui_listing_lay_out(struct tui_listing *listing, enum tui_mode mode);
void tui_listing_set_heat(struct tui_listing *listing, const GArray *heat);

/* NULL where there is none. */
struct tui_line *tui_listing_line(const struct tui_listing *listing, int line);
const struct tui_instruction *tui_listing_instruction(const struct tui_listing *listing, int index);

/* These give -1 where there is none. */
int tui_listing_line_at(const struct tui_listing *listing, uint64_t address);
/* The line that comes next in order of heat, cooler for a `direction` of 1; from -1, the hottest.
 */
int tui_listing_next_hot(const struct tui_listing *listing, int from, int direction);

/* The line's address, or that of the next line with code. */
uint64_t tui_listing_address(const struct tui_listing *listing, int line);
/* The call or jump that the line leads on by, or NULL. */
const struct tui_instruction *tui_listing_exit(const struct tui_listing *listing, int line);
/* The line as a point, to free. */
char *tui_listing_point(const struct tui_listing *listing, const struct tui_line *line);
/* The line that shows a point of this function, or -1. */
int tui_listing_find_point(const struct tui_listing *listing, const char *point);
