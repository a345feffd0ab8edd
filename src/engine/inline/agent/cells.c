/* A thread's cells in the arena, and its private index of them. */
#include "thread.h"

#define FIRST_SLOTS 256UL

HOT uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

/* A cell's `head`. Through its bit-fields it would be stored in pieces, and be slow to load. */
HOT uint64_t head_of(enum gp_cell_kind kind, unsigned event, uint32_t gate, uint32_t row)
{
	return kind | event << 4 | gate << 12 | (uint64_t)row << 32;
}

HOT struct gp_cell **slot_of(struct gp_cell **table, size_t mask, uint64_t head, uint64_t key)
{
	size_t slot = mix(head * 0xd6e8feb86659fd93, key) & mask;

	while (table[slot] && (table[slot]->head != head || table[slot]->key != key))
		slot = (slot + 1) & mask;
	return &table[slot];
}

static bool grow(struct cells *cells)
{
	size_t slots = cells->table ? 4 * (cells->mask + 1) : FIRST_SLOTS;
	struct gp_cell **table = allocate(slots * sizeof(void *));

	if (!table)
		return false;
	for (size_t i = 0; cells->table && i <= cells->mask; i++)
		if (cells->table[i])
			*slot_of(table, slots - 1, cells->table[i]->head, cells->table[i]->key) =
				cells->table[i];
	cells->table = table;
	IN_ORDER();
	cells->mask = slots - 1;
	return true;
}

static struct gp_cell *take_cell(struct cells *cells)
{
	if (!cells->last || (cells->last - arena->cells) % GP_CHUNK_CELLS == GP_CHUNK_CELLS - 1) {
		long chunk = claim(arena->chunk_owners, GP_CHUNKS, &arena->chunks_used);

		if (chunk < 0)
			return NULL;
		return cells->last = &arena->cells[chunk * GP_CHUNK_CELLS];
	}
	return ++cells->last;
}

struct gp_cell *cell_take(struct thread *thread)
{
	struct gp_cell *cell = take_cell(&thread->cells);

	if (cell)
		*cell = (struct gp_cell){ 0 };
	return cell;
}

/* `model` has the cell's contents, or is NULL for an empty one. */
static __attribute__((noinline)) struct gp_cell *add_cell(struct thread *thread, uint64_t head,
							  uint64_t key, const struct gp_cell *model)
{
	struct cells *cells = &thread->cells;
	unsigned kind = (struct gp_cell){ .head = head }.kind;
	struct gp_cell *cell;

	thread->stretch.unusual = true;
	if (cells->count >= cells->mask / 2 && !grow(cells))
		return NULL;
	cell = take_cell(cells);
	if (!cell)
		return NULL;
	*cell = (struct gp_cell){ .key = key };
	if (model)
		cell->identity = model->identity;
	if (kind == GP_CELL_BUCKET || kind == GP_CELL_QUIET)
		cell->bucket.min = UINT64_MAX;
	STORE(cell->head, head);
	cells->count++;
	return *slot_of(cells->table, cells->mask, head, key) = cell;
}

HOT struct gp_cell *known_cell(const struct cells *cells, uint64_t head, uint64_t key)
{
	return cells->table ? *slot_of(cells->table, cells->mask, head, key) : NULL;
}

struct gp_cell *bucket_find(struct thread *thread, enum gp_cell_kind kind, uint32_t row,
			    unsigned event, uint64_t floor)
{
	uint64_t head = head_of(kind, event, 0, row);
	struct gp_cell *cell = known_cell(&thread->cells, head, floor);

	return LIKELY(cell) ? cell : add_cell(thread, head, floor, NULL);
}

struct gp_cell *cell_find(struct thread *thread, enum gp_cell_kind kind, uint32_t row,
			  unsigned event)
{
	return bucket_find(thread, kind, row, event, 0);
}

/* The values that a span is split by. */
struct row_values {
	uint64_t values[GP_MAX_BY_VALUES];
	unsigned unreadable;
	bool are_known;
};

HOT struct row_values values_of(const struct span *span, bool returned)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	struct row_values found = { .are_known = true };

#pragma GCC unroll 2
	for (unsigned i = 0; i < GP_MAX_BY_VALUES; i++) {
		unsigned slot = span->captured ? rules->by_slots[i] : GP_NO_SLOT;

		if (slot == GP_NO_SLOT)
			continue;
		found.are_known &= !rules->captures[slot].at_close || returned;
		if (span->captured->unreadable >> slot & 1)
			found.unreadable |= 1U << i;
		else
			found.values[i] =
				gp_extend(span->captured->slots[slot], rules->captures[slot].size,
					  rules->captures[slot].is_signed);
	}
	return found;
}

HOT uint64_t row_hash(const struct thread *thread, const struct span *span, struct row_values by,
		      uint64_t caller)
{
	uint64_t hash = mix(1 + ((uint64_t)by.unreadable << 32) + ((uint64_t)span->cpu << 48),
			    control->by_thread ? thread->tid : 0);

	return mix(mix(mix(hash, caller), by.values[1]), by.values[0]);
}

HOT uint64_t row_head(const struct span *span)
{
	return head_of(GP_CELL_ROW, 0, span->gate->index, 0);
}

/* Writes the strings of a new row into the cells before it, which must be in the same chunk. */
static __attribute__((noinline)) bool add_texts(struct cells *cells, struct gp_cell *row,
						const struct span *span)
{
	const struct gp_rules *rules = in_control(span->gate->rules);
	const char *texts[GP_MAX_BY_VALUES] = { 0 };
	size_t bytes[GP_MAX_BY_VALUES] = { 0 };
	size_t needed = 0;

	for (unsigned i = 0; span->captured && i < GP_MAX_BY_VALUES; i++) {
		unsigned slot = rules->by_slots[i];

		if (slot == GP_NO_SLOT || !rules->captures[slot].string ||
		    row->identity.unreadable >> i & 1)
			continue;
		texts[i] = span->captured->strings[rules->captures[slot].string_slot].text;
		while (texts[i][bytes[i]])
			bytes[i]++;
		row->identity.text_cells[i] = bytes[i] / sizeof(row->text) + 1;
		needed += row->identity.text_cells[i];
	}
	if (needed && cells->last &&
	    (cells->last - arena->cells) % GP_CHUNK_CELLS + needed + 1 >= GP_CHUNK_CELLS)
		cells->last = NULL;
	for (unsigned i = 0; i < GP_MAX_BY_VALUES; i++) {
		for (size_t done = 0; texts[i] && done <= bytes[i]; done += sizeof(row->text)) {
			struct gp_cell *cell = take_cell(cells);
			size_t left = bytes[i] - done;

			if (!cell)
				return false;
			*cell = (struct gp_cell){ .kind = GP_CELL_TEXT };
			memcpy(cell->text, texts[i] + done,
			       left < sizeof(row->text) ? left : sizeof(row->text));
		}
	}
	return true;
}

static __attribute__((noinline)) struct gp_cell *
add_row(struct thread *thread, const struct span *span, struct row_values by, uint64_t caller)
{
	struct gp_cell model = { .identity = { { by.values[0], by.values[1] },
					       .unreadable = by.unreadable,
					       .cpu = span->cpu } };

	if (++thread->cells.keyed_rows > GP_MAX_KEYS) {
		report_trouble(GP_TROUBLE_ROWS);
		return NULL;
	}
	model.identity.pid = control->by_process || control->by_thread ? thread->pid : 0;
	model.identity.tid = control->by_thread ? thread->tid : 0;
	model.identity.caller = caller ? modules_name_address(caller) : 0;
	if (!add_texts(&thread->cells, &model, span))
		return NULL;
	return add_cell(thread, row_head(span), row_hash(thread, span, by, caller), &model);
}

static struct gp_cell *keyed_row(struct thread *thread, const struct span *span, bool returned)
{
	bool is_redirected = span->opener == BY_CALL && span->flags.tail_called;
	uint64_t caller = !control->by_caller ? 0
			  : is_redirected     ? span->caller
					      : span->return_address;
	struct row_values by = values_of(span, returned);

	if (!by.are_known)
		return NULL;
	return known_cell(&thread->cells, row_head(span), row_hash(thread, span, by, caller))
		       ?: add_row(thread, span, by, caller);
}

static struct gp_cell *keyless_row(struct thread *thread, const struct span *span)
{
	static const struct gp_cell model = { .identity.keyless = true };

	return known_cell(&thread->cells, row_head(span), 0)
		       ?: add_cell(thread, row_head(span), 0, &model);
}

__attribute__((noinline)) struct gp_cell *row_find(struct thread *thread, const struct span *span,
						   enum keys keys)
{
	struct gp_cell *row = keys == NO_KEYS ? NULL : keyed_row(thread, span, keys == ALL_KEYS);

	row = row ? row : keyless_row(thread, span);
	return row ? cell_find(thread, GP_CELL_OUTCOMES, row - arena->cells, 0) : NULL;
}

/* A row is made only by a span that ends, so that none stays empty. Its outcomes follow it. */
void row_find_early(struct thread *thread, struct span *span, bool is_taken)
{
	struct gp_cell *row =
		is_taken ? known_cell(&thread->cells, row_head(span),
				      row_hash(thread, span, values_of(span, false), 0))
			 : NULL;
	bool found = row && (row + 1 - arena->cells) % GP_CHUNK_CELLS &&
		     row[1].head == head_of(GP_CELL_OUTCOMES, 0, 0, row - arena->cells);

	if (UNLIKELY(row && !found))
		span->outcomes = cell_find(thread, GP_CELL_OUTCOMES, row - arena->cells, 0);
	else if (found || span->is_in_own_row)
		span->outcomes = found ? row + 1 : NULL;
	span->is_in_own_row = row && span->outcomes;
}
