#include "tree.h"

/* Pages are touched so many records ahead, while the clock is stopped. */
#define STEP_RECORDS 4096

_Static_assert(GP_LOG_RECORDS % STEP_RECORDS == 0, "a step ends at the ring's end");

/* Leaves room for at least one record. */
static void make_room(struct tree_log *log)
{
	if (log->head == log->records + GP_LOG_RECORDS) {
		log->head = log->records;
		log->laps++;
	}
	if (log->head == log->touched) {
		for (size_t i = 0; i < STEP_RECORDS; i += GP_PAGE_BYTES / sizeof(*log->head))
			log->touched[i].ticks = 0;
		log->touched[STEP_RECORDS - 1].ticks = 0;
		log->touched += STEP_RECORDS;
	}
	log->inverted_limit = ~(uintptr_t)log->touched;
}

bool log_start(struct tree_log *log)
{
	if (!control->logs_calls)
		return true;
	log->touched = log->records = allocate(GP_LOG_RECORDS * sizeof(*log->records));
	log_reset(log);
	return log->records;
}

void log_reset(struct tree_log *log)
{
	log->head = log->records;
	log->laps = 0;
}

uint64_t log_position(const struct tree_log *log)
{
	return log->laps * GP_LOG_RECORDS + (log->head - log->records);
}

static struct gp_log_record *add(struct tree_log *log, struct gp_log_record record)
{
	struct gp_log_record *place;

	make_room(log);
	place = log->head;
	*place = record;
	IN_ORDER();
	log->head++;
	make_room(log);
	return place;
}

void log_entry(struct thread *thread, const struct node *node, const struct frame *frame)
{
	if (control->logs_calls)
		add(&thread->forest->log,
		    (struct gp_log_record){ thread->stretch.end_ticks,
					    { { (uint32_t)(uintptr_t)frame, node->logged } } });
}

void log_return(struct thread *thread, const struct frame *frame)
{
	const struct node *node = frame <= thread->forest->stack.top ? frame->node : NULL;

	if (control->logs_calls)
		add(&thread->forest->log,
		    (struct gp_log_record){ thread->stretch.end_ticks,
					    { { (uint32_t)(uintptr_t)frame,
						GP_LOG_RETURN | (node ? node->logged : 0) } } });
}

struct gp_log_record *log_reserve_time(struct thread *thread)
{
	if (!control->logs_calls)
		return NULL;
	return add(
		&thread->forest->log,
		(struct gp_log_record){ thread->stretch.end_ticks,
					.time = GP_LOG_TIME | (thread->time.net & ~GP_LOG_TIME) });
}

void log_deliver(struct thread *thread, struct span *span)
{
	const struct tree_log *log = &thread->forest->log;
	uint64_t end = log_position(log), position = span->tree.log_position;
	struct gp_log_piece piece = { .marker = GP_LOG_PIECE,
				      .opened_work = span->tree.opened_work,
				      .error_work = span->time.error,
				      .first_frame =
					      (uint32_t)(uintptr_t)thread->forest->stack.frames,
				      .is_first = true,
				      .is_left_out = thread->forest->budget.is_leaving_out };

	/* A translation may have begun the record at the head. */
	if (end - position >= GP_LOG_RECORDS) {
		piece.lost_records = end - position - GP_LOG_RECORDS + 1;
		position += piece.lost_records;
	}
	piece.all_records = end - position;
	do {
		uint64_t to_ring_end = GP_LOG_RECORDS - position % GP_LOG_RECORDS;
		uint64_t count = end - position < to_ring_end ? end - position : to_ring_end;

		piece.n_records = count < GP_LOG_PIECE_RECORDS ? count : GP_LOG_PIECE_RECORDS;
		if (!deliver_log_piece(thread, &piece, log->records + position % GP_LOG_RECORDS))
			return;
		position += piece.n_records;
		piece.is_first = false;
	} while (position < end);
}
