#include "why/pieces.h"

#include <string.h>

#define ANY_WAKER 0xffffff /* above every tid */

/* What a wait that was looked at can tell of one that was not. */
struct example {
	uint64_t key;
	const struct gp_place *place;
	uint64_t object;
};

struct gp_pieces {
	const struct gp_recording *recording;
	struct gp_activities *tree;
	char *function;
	uint64_t address; /* where the gate gives that in place of a name; or 0 */
	GHashTable *examples;
	GStringChunk *names;
};

struct gp_pieces *gp_pieces_new(const struct gp_recording *recording, struct gp_activities *tree,
				const char *function)
{
	struct gp_pieces *pieces = g_new(struct gp_pieces, 1);
	bool is_address = function && g_str_has_prefix(function, "0x");

	*pieces = (struct gp_pieces){ recording,
				      tree,
				      g_strdup(function),
				      is_address ? g_ascii_strtoull(function, NULL, 16) : 0,
				      g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free,
							    NULL),
				      g_string_chunk_new(256) };
	return pieces;
}

void gp_pieces_free(struct gp_pieces *pieces)
{
	g_free(pieces->function);
	g_hash_table_unref(pieces->examples);
	g_string_chunk_free(pieces->names);
	g_free(pieces);
}

static bool passes_through(const struct gp_sample *sample, const char *const *functions)
{
	for (size_t i = 0; i < sample->n_frames && sample->frames[i]->function->kernel; i++)
		if (g_strv_contains(functions, sample->frames[i]->function->name))
			return true;
	return false;
}

static enum gp_state state_of(const struct gp_sample *sample, const struct gp_stretch *stretch)
{
	static const char *const faults[] = { "asm_exc_page_fault", "do_mem_abort", NULL };
	static const char *const own_softirq[] = { "__local_bh_enable_ip", NULL };
	/* For a recording without --waits, whose waits have only their kernel stacks. */
	static const char *const preemptions[] = {
		"irqentry_exit_to_user_mode", "preempt_schedule_irq",
		"exit_to_user_mode_loop",     "exit_to_user_mode_prepare",
		"preempt_schedule_common",    "__cond_resched",
		"do_notify_resume",	      NULL
	};

	if (stretch->wait && (stretch->wait->preempted || passes_through(sample, preemptions)))
		return GP_PREEMPTED;
	if (sample->context && !g_str_equal(sample->context, "task") &&
	    !passes_through(sample, own_softirq))
		return GP_INTERRUPTED;
	if (passes_through(sample, faults) || stretch->from_ns == stretch->to_ns ||
	    (stretch->wait && stretch->wait->faulting))
		return GP_FAULTING;
	return stretch->wait ? GP_BLOCKED : GP_RUNNING;
}

static bool is_system(const struct gp_frame *frame)
{
	return gp_is_system_function(frame->function);
}

/* The kernel's frames and the C library's inner ones say no more than the state and the call do. */
static size_t innermost_of(const struct gp_sample *sample)
{
	size_t at = 0;

	while (at < sample->n_frames && sample->frames[at]->function->kernel)
		at++;
	while (at + 1 < sample->n_frames && is_system(sample->frames[at]) &&
	       is_system(sample->frames[at + 1]))
		at++;
	return sample->ip ? at : sample->n_frames;
}

/* One past the gate's own frame; or else past `main` or the thread's function. */
static size_t outermost_of(const struct gp_pieces *pieces, const struct gp_sample *sample,
			   size_t innermost, bool in_span, const char **caller)
{
	size_t end = sample->n_frames;

	for (size_t at = end; in_span && pieces->function && at-- > innermost;) {
		const struct gp_frame_function *function = sample->frames[at]->function;

		if (pieces->address ? function->address == pieces->address
				    : g_str_equal(function->name, pieces->function)) {
			if (at + 1 < end)
				*caller = gp_why_function_name(sample->frames[at + 1]->function);
			return at + 1;
		}
	}
	while (end > innermost + 1 &&
	       (is_system(sample->frames[end - 1]) ||
		g_str_equal(sample->frames[end - 1]->function->name, "_start")))
		end--;
	return end;
}

static struct example *example_for(struct gp_pieces *pieces, int32_t tid,
				   const struct gp_piece *piece, int32_t waker)
{
	struct example wanted = { (uint64_t)(piece->in_span ? 0 : tid) << 32 |
				  (uint64_t)waker << 8 |
				  g_bit_storage(piece->to_ns - piece->from_ns) / 2 };
	struct example *known = g_hash_table_lookup(pieces->examples, &wanted);

	if (!known) {
		known = g_memdup2(&wanted, sizeof(wanted));
		g_hash_table_add(pieces->examples, known);
	}
	return known;
}

/*
 * The recorder looks at only some of the short waits. One that it passed over is taken to be like
 * the last that it saw of about the same length: with the same waker, or else with any. Outside
 * spans, that must be one of the same thread.
 */
static void liken(struct gp_pieces *pieces, int32_t tid, bool was_looked_at, struct gp_piece *piece)
{
	struct example *same = example_for(pieces, tid, piece, piece->other.tid);
	struct example *any = example_for(pieces, tid, piece, piece->other.tid ? ANY_WAKER : 0);
	const struct example *like = same->place ? same : any;

	piece->lacks_example = !was_looked_at && !like->place;
	if (was_looked_at) {
		same->place = any->place = piece->place;
		same->object = any->object = piece->object;
	} else if (like->place) {
		piece->place = like->place;
		piece->object = like->object;
	}
}

void gp_pieces_liken_again(struct gp_pieces *pieces, struct gp_piece *piece)
{
	liken(pieces, 0, false, piece);
}

struct gp_piece gp_pieces_make(struct gp_pieces *pieces, const struct gp_sample *sample,
			       bool in_span, const char **caller)
{
	struct gp_stretch stretch = gp_stretch_of(pieces->recording, sample);
	const struct gp_wait *wait = stretch.wait;
	enum gp_state state = state_of(sample, &stretch);
	size_t first = innermost_of(sample),
	       end = outermost_of(pieces, sample, first, in_span, caller);
	struct gp_piece piece = { NULL,
				  stretch.from_ns,
				  stretch.to_ns,
				  (double)(stretch.to_ns - stretch.from_ns),
				  .is_wait = wait,
				  .in_span = in_span };
	const char *what = state == GP_INTERRUPTED ? sample->context : "";

	if (wait) {
		piece.other = (struct gp_thread_name){
			wait->pid, wait->tid, g_string_chunk_insert_const(pieces->names, wait->comm)
		};
		piece.object = wait->object;
		what = state == GP_PREEMPTED ? wait->comm : wait->what;
	}
	/* Where a thread happened to be when it lost its CPU is no cause. */
	if (state == GP_INTERRUPTED || state == GP_PREEMPTED)
		end = first;
	piece.place =
		gp_activities_place(pieces->tree, state, what, sample->frames + first, end - first);
	if (sample->wait && state != GP_PREEMPTED)
		liken(pieces, sample->tid, sample->ip, &piece);
	return piece;
}
