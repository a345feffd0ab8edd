/*
 * Which instructions control can arrive at from afar.
 *
 * Decoding a whole object would take longer than most runs. Instead every byte of its code is read
 * as if a far jump started there, which can only find too many targets. Short jumps and tables
 * come from decoding the few functions near enough, and the function's own cold parts.
 */
#include "locate/summary.h"
#include "symbols/relocations.h"
#include "symbols/symtab.h"

#include <unistd.h>

struct targets {
	uint64_t start, size; /* of all the code */
	uint8_t *bits;
	const struct gp_function *scanning;
};

enum {
	LARGEST_CODE = INT32_MAX,
	WINDOW = 1 << 17
};

static void clear_targets(void *state)
{
	g_free(((struct targets *)state)->bits);
}

static void mark(void *context, uint64_t target)
{
	struct targets *targets = context;
	uint64_t at = target - targets->start;

	if (at < targets->size &&
	    !(targets->scanning && gp_function_holds(targets->scanning, target)))
		targets->bits[at / 8] |= 1U << at % 8;
}

static void mark_pointer(void *targets, const struct gp_relocation *relocation)
{
	mark(targets, relocation->value);
}

/* A view of a segment that moves forward: the object would keep all the bytes that it is asked for.
 */
struct window {
	struct targets *targets;
	const struct gp_segment *segment;
	uint64_t start, size;
	uint8_t bytes[WINDOW];
};

static const uint8_t *view(struct gp_object *object, struct window *window, uint64_t from,
			   uint64_t to)
{
	const struct gp_segment *segment = window->segment;
	ssize_t got;

	if (to - from > WINDOW)
		return gp_object_bytes(object, from, to - from);
	if (to > window->start + window->size) {
		got = pread(gp_object_fd(object), window->bytes, WINDOW,
			    (off_t)(segment->offset + (from - segment->address)));
		window->start = from;
		window->size = MAX(got, 0);
	}
	return to <= window->start + window->size ? window->bytes + (from - window->start) : NULL;
}

static bool scan(struct gp_object *object, struct window *window, uint64_t from, uint64_t to,
		 const struct gp_function *function)
{
	const uint8_t *code = view(object, window, from, to);
	struct targets *targets = window->targets;

	targets->scanning = function;
	if (code)
		gp_object_isa(object)->scan_far_jumps(code, to - from, from, mark, targets);
	targets->scanning = NULL;
	return code || from == to;
}

/* Function by function, so that each one's jumps within itself are left out. */
static bool scan_segment(struct gp_object *object, const struct gp_segment *segment,
			 struct targets *targets)
{
	size_t count;
	const struct gp_function *all = gp_object_functions(object, &count);
	uint64_t at = segment->address, end = at + segment->size;
	g_autofree struct window *window = g_new0(struct window, 1);
	bool read = true;

	window->targets = targets;
	window->segment = segment;
	for (size_t i = gp_first_from(all, count, sizeof(*all), at);
	     i < count && all[i].address < end; i++) {
		uint64_t next = i + 1 < count ? MIN(all[i + 1].address, end) : end;

		read &= scan(object, window, at, all[i].address, NULL);
		at = MIN(all[i].address + all[i].size, next);
		/* Where functions overlap, a jump within one may come from outside the other. */
		read &= scan(object, window, all[i].address, at,
			     at == all[i].address + all[i].size ? &all[i] : NULL);
	}
	return read && scan(object, window, at, end, NULL);
}

static void find_targets(struct gp_object *object, void *state)
{
	struct targets *targets = state;
	uint64_t end = 0;

	targets->start = UINT64_MAX;
	GP_EACH(const struct gp_segment, segment, gp_object_segments(object)) {
		if (segment->executable) {
			targets->start = MIN(targets->start, segment->address);
			end = MAX(end, segment->address + segment->size);
		}
	}
	if (end <= targets->start || end - targets->start > LARGEST_CODE)
		return;
	targets->size = end - targets->start;
	targets->bits = g_malloc0(targets->size / 8 + 1);
	GP_EACH(const struct gp_segment, segment, gp_object_segments(object))
		if (segment->executable && !scan_segment(object, segment, targets))
			targets->size = 0;
	gp_visit_relocations(object, mark_pointer, targets);
	GP_EACH(const struct gp_symbol, symbol, gp_object_symbols(object))
		mark(targets, symbol->address);
}

static void pin(const struct gp_body *body, uint64_t address, bool *pinned)
{
	const struct gp_instruction *instruction = gp_body_find(body, address);

	/* glibc jumps over lock prefixes, so the inside of an instruction counts too. */
	if (instruction)
		pinned[instruction - body->instructions] = true;
}

static void pin_all(const struct gp_body *body, const GArray *addresses, bool *pinned)
{
	GP_EACH(const uint64_t, address, addresses)
		pin(body, *address, pinned);
}

static void pin_from(struct gp_object *object, const struct gp_body *body,
		     struct gp_function *other, bool *pinned)
{
	const struct gp_summary *summary;

	if (!other || other == body->function || other->is_stub)
		return;
	summary = gp_summary_of(object, other);
	GP_EACH(const struct gp_exit, exit, summary->exits)
		pin(body, exit->target, pinned);
	pin_all(body, summary->outer_cases, pinned);
}

static void pin_from_neighbours(struct gp_object *object, const struct gp_body *body, bool *pinned)
{
	const struct gp_function *function = body->function;
	uint64_t reach = gp_object_isa(object)->near_reach;
	size_t count;
	struct gp_function *all = gp_object_functions(object, &count);
	size_t first = gp_first_from(all, count, sizeof(*all),
				     function->address - MIN(reach, function->address));

	for (size_t i = first - (first > 0);
	     reach && i < count && all[i].address < function->address + function->size + reach; i++)
		if (all[i].address + all[i].size + reach > function->address)
			pin_from(object, body, &all[i], pinned);
}

/* A cold part can hold a switch whose cases are in the hot part, and the other way round. */
static void pin_from_other_parts(struct gp_object *object, const struct gp_body *body, bool *pinned)
{
	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];
		struct gp_function *other = gp_instruction_jumps_directly(at)
						    ? gp_function_at(object, at->target)
						    : NULL;

		if (other && (other->is_cold || !other->symbol || other->address != at->target))
			pin_from(object, body, other, pinned);
	}
}

bool gp_body_pinned(struct gp_object *object, const struct gp_body *body, bool *pinned)
{
	static const struct gp_state_type type = { sizeof(struct targets), find_targets,
						   clear_targets };
	const struct targets *targets;
	g_autoptr(GArray) references = NULL;

	if (!body->whole || body->cases_unknown)
		return false;
	targets = gp_object_state(object, &type);
	if (!targets->size || !gp_object_is_code(object, body->function->address))
		return false;
	for (size_t i = 0; i < body->count; i++) {
		uint64_t at = body->instructions[i].address - targets->start;

		pinned[i] = !i || targets->bits[at / 8] >> at % 8 & 1;
	}
	references = gp_references(object, body->instructions, body->count);
	pin_all(body, references, pinned);
	pin_all(body, body->cases, pinned);
	pin_all(body, body->landing_pads, pinned);
	pin_from_neighbours(object, body, pinned);
	pin_from_other_parts(object, body, pinned);
	return true;
}

enum gp_answer gp_body_entered_within(struct gp_object *object, const struct gp_body *body,
				      uint64_t from, uint64_t to)
{
	g_autofree bool *pinned = g_new0(bool, body->count + 1);

	if (!gp_body_pinned(object, body, pinned))
		return GP_UNKNOWN;
	for (size_t i = 0; i < body->count; i++) {
		const struct gp_instruction *at = &body->instructions[i];

		if ((pinned[i] && at->address >= from && at->address < to) ||
		    (at->target >= from && at->target < to))
			return GP_YES;
	}
	return GP_NO;
}
