#include "why/compare.h"

#include "base/array.h"
#include "why/pieces.h"
#include "why/wall.h"

#define DEAREST_FAULT_NS 5000
#define MOST_HELD_PIECES 16384
#define IN_THE_KERNEL "in the kernel"

/* A span whose end has not been read yet. */
struct open_span {
	uint64_t key;
	GArray *pieces; /* struct gp_piece */
	const char *caller;
};

/* A span that is not yet in the tree, since one of its waits lacks an example. */
struct held_span {
	enum gp_side side;
	GArray *pieces;
};

struct comparison {
	struct gp_why *why;
	struct gp_wakers *wakers;
	struct gp_traits *traits;
	GHashTable *open;  /* struct open_span */
	GHashTable *comms; /* by tid */
	bool user_only;	   /* time in the kernel has no samples */
	bool has_waits;	   /* time off the CPU has */
	double sums_ns[GP_SIDES];
	GArray *held; /* struct held_span */
	size_t held_pieces;
};

static uint64_t key_of(int32_t pid, uint64_t span)
{
	return (uint64_t)pid << 42 ^ span;
}

static void open_span_free(void *data)
{
	g_array_unref(((struct open_span *)data)->pieces);
	g_free(data);
}

static struct open_span *span_of(struct comparison *comparison, const struct gp_sample *sample)
{
	for (size_t i = 0; i < sample->n_spans; i++) {
		struct open_span wanted = { key_of(sample->pid, sample->spans[i].span) }, *span;

		if (sample->spans[i].gate != comparison->why->survey.gate)
			continue;
		span = g_hash_table_lookup(comparison->open, &wanted);
		if (!span) {
			wanted.pieces = GP_ARRAY_OF(struct gp_piece);
			span = g_memdup2(&wanted, sizeof(wanted));
			g_hash_table_add(comparison->open, span);
		}
		return span;
	}
	return NULL;
}

static void follow_wait(struct comparison *comparison, enum gp_side side,
			const struct gp_piece *piece)
{
	if (side == GP_SLOW && piece->is_wait)
		gp_wakers_follow(comparison->wakers, piece);
}

static bool take_sample(void *context, const struct gp_sample *sample)
{
	struct comparison *comparison = context;
	struct gp_why *why = comparison->why;
	struct gp_stretch stretch = gp_stretch_of(why->recording, sample);
	const char *event = gp_recording_event(why->recording, sample->event)->name, *unwanted;
	bool is_time = stretch.to_ns > stretch.from_ns && stretch.to_ns <= INT64_MAX;
	struct open_span *span;
	struct gp_piece piece;

	if (!is_time && !(comparison->user_only && g_str_has_prefix(event, "page-faults")))
		return true;
	span = span_of(comparison, sample);
	piece = gp_pieces_make(why->pieces, sample, span, span ? &span->caller : &unwanted);
	g_hash_table_insert(comparison->comms, GINT_TO_POINTER(sample->tid), (char *)sample->comm);
	if (is_time)
		gp_wakers_remember(comparison->wakers, sample->tid, &piece);
	else
		piece.ns = (double)sample->period * DEAREST_FAULT_NS;
	if (span) {
		g_array_append_val(span->pieces, piece);
	} else if (!why->gate && is_time) {
		piece.ns = gp_wall_part(why->survey.wall, piece.from_ns, piece.to_ns, stretch.wait);
		gp_activities_add(why->tree, GP_SLOW, piece.place, piece.ns);
		follow_wait(comparison, GP_SLOW, &piece);
	}
	return true;
}

static bool is_fault_count(const struct gp_piece *piece)
{
	return piece->from_ns == piece->to_ns;
}

/*
 * A span's waits are exact, so its time on the CPU is too. Samples that agree with that to within
 * one of their own are stretched to fit it. Returns what they leave of it.
 */
static double fit_samples(const struct comparison *comparison, GArray *pieces, double duration_ns)
{
	double cpu_ns = duration_ns, sampled_ns = 0, period_ns = 0;

	GP_EACH(const struct gp_piece, piece, pieces) {
		if (piece->is_wait) {
			cpu_ns -= piece->ns;
		} else if (!is_fault_count(piece)) {
			sampled_ns += piece->ns;
			period_ns = piece->ns;
		}
	}
	if (comparison->user_only || !comparison->has_waits || cpu_ns < period_ns ||
	    ABS(cpu_ns - sampled_ns) >= period_ns)
		return cpu_ns - sampled_ns;
	GP_EACH(struct gp_piece, piece, pieces)
		piece->ns *= piece->is_wait ? 1 : cpu_ns / sampled_ns;
	return 0;
}

/* Where the kernel is not sampled, its time goes to the page faults as far as they could take it.
 */
static void add_kernel_time(struct comparison *comparison, GArray *pieces, double kernel_ns)
{
	struct gp_piece rest = { gp_activities_place(comparison->why->tree, GP_RUNNING,
						     IN_THE_KERNEL, NULL, 0) };
	double most_ns = 0, scale;

	GP_EACH(const struct gp_piece, piece, pieces)
		most_ns += is_fault_count(piece) ? piece->ns : 0;
	scale = most_ns > 0 ? CLAMP(kernel_ns / most_ns, 0, 1) : 0;
	GP_EACH(struct gp_piece, piece, pieces)
		piece->ns *= is_fault_count(piece) ? scale : 1;
	rest.ns = kernel_ns - scale * most_ns;
	g_array_append_val(pieces, rest);
}

/* No thread runs a span that is queued or parked, so that time has no samples. */
static void add_threadless_time(struct comparison *comparison, GArray *pieces, enum gp_state state,
				const char *what, uint64_t ns)
{
	struct gp_piece piece = { .ns = (double)ns };

	if (!ns)
		return;
	piece.place = gp_activities_place(comparison->why->tree, state, what, NULL, 0);
	g_array_append_val(pieces, piece);
}

static const struct gp_activity *main_activity_of(const GArray *pieces)
{
	const struct gp_activity *best = NULL;
	double lead_ns = 0;

	/* A running majority vote. */
	GP_EACH(const struct gp_piece, piece, pieces) {
		lead_ns += piece->place->activity == best ? piece->ns : -piece->ns;
		if (lead_ns < 0) {
			best = piece->place->activity;
			lead_ns = -lead_ns;
		}
	}
	return best;
}

static void list_if_slowest(GArray *slowest, const struct gp_recorded_span *span, const char *comm,
			    const GArray *pieces)
{
	unsigned at = slowest->len;
	GString *shown;

	while (at &&
	       g_array_index(slowest, struct gp_slow_span, at - 1).duration_ns < span->duration_ns)
		at--;
	if (at == GP_SLOWEST_LISTED)
		return;
	shown = g_string_new(NULL);
	for (size_t i = 0; i < span->n_shown; i++)
		g_string_append_printf(shown, "%s%s = %s", i ? ", " : "", span->shown[i].name,
				       span->shown[i].text);

	struct gp_slow_span listed = { span->id.span,
				       span->open_ns,
				       span->duration_ns,
				       { span->pid, span->tid, comm ? comm : "" },
				       g_string_free(shown, false),
				       main_activity_of(pieces) };

	g_array_insert_val(slowest, at, listed);
	g_array_set_size(slowest, MIN(slowest->len, GP_SLOWEST_LISTED));
}

static void add_to_tree(struct gp_why *why, enum gp_side side, GArray *pieces)
{
	GP_EACH(struct gp_piece, piece, pieces) {
		if (piece->lacks_example)
			gp_pieces_liken_again(why->pieces, piece);
		gp_activities_add(why->tree, side, piece->place, piece->ns);
	}
	gp_activities_end_span(why->tree, side);
}

static void release_held(struct comparison *comparison)
{
	GP_EACH(struct held_span, span, comparison->held) {
		add_to_tree(comparison->why, span->side, span->pieces);
		g_array_unref(span->pieces);
	}
	g_array_set_size(comparison->held, 0);
	comparison->held_pieces = 0;
}

/*
 * Few short waits are looked at, so the first of a kind that has a stack may come late in the run.
 * The spans before it wait for that, or their time would be a cause of its own, with no place.
 */
static void add_or_hold(struct comparison *comparison, enum gp_side side, GArray *pieces)
{
	bool lacks_example = false;

	GP_EACH(const struct gp_piece, piece, pieces)
		lacks_example |= piece->lacks_example;
	if (!lacks_example) {
		add_to_tree(comparison->why, side, pieces);
		return;
	}
	g_array_append_vals(comparison->held, &(struct held_span){ side, g_array_ref(pieces) }, 1);
	comparison->held_pieces += pieces->len;
	if (comparison->held_pieces >= MOST_HELD_PIECES)
		release_held(comparison);
}

static void compare_span(struct comparison *comparison, const struct gp_recorded_span *span,
			 const struct open_span *open)
{
	struct gp_why *why = comparison->why;
	const char *comm = g_hash_table_lookup(comparison->comms, GINT_TO_POINTER(span->tid));
	enum gp_side side = span->duration_ns > why->survey.slow_ns ? GP_SLOW : GP_TYPICAL;
	double unsampled_ns;

	/* A sample makes its span longer, and must not be what keeps it from being typical. */
	if (side == GP_TYPICAL &&
	    span->duration_ns >
		    why->survey.typical_ns + (uint64_t)open->pieces->len * GP_INTERRUPT_NS) {
		list_if_slowest(why->slowest, span, comm, open->pieces);
		return;
	}
	unsampled_ns = fit_samples(comparison, open->pieces,
				   (double)(span->duration_ns - span->queued_ns - span->parked_ns));
	if (comparison->user_only && comparison->has_waits && !why->survey.unlisted)
		add_kernel_time(comparison, open->pieces, unsampled_ns);
	add_threadless_time(comparison, open->pieces, GP_QUEUED, "", span->queued_ns);
	add_threadless_time(comparison, open->pieces, GP_BLOCKED, "its coroutine's next turn",
			    span->parked_ns);
	list_if_slowest(why->slowest, span, comm, open->pieces);
	why->spans[side]++;
	GP_EACH(const struct gp_piece, piece, open->pieces) {
		follow_wait(comparison, side, piece);
		/* With only the sampled spans in the file, it is the samples that stand for all. */
		if (side == GP_TYPICAL && why->survey.unlisted)
			comparison->sums_ns[side] += piece->ns;
	}
	if (side == GP_SLOW || !why->survey.unlisted)
		comparison->sums_ns[side] += (double)span->duration_ns;
	add_or_hold(comparison, side, open->pieces);
	gp_traits_add(comparison->traits, side, span, comm, open->caller);
}

static void take_span(void *context, const struct gp_recorded_span *span)
{
	struct comparison *comparison = context;
	struct open_span unsampled = { key_of(span->pid, span->id.span) };
	const struct open_span *open = g_hash_table_lookup(comparison->open, &unsampled);
	g_autoptr(GArray) none = open ? NULL : GP_ARRAY_OF(struct gp_piece);

	if (span->id.gate != comparison->why->survey.gate)
		return;
	unsampled.pieces = none;
	if (!span->unclosed)
		compare_span(comparison, span, open ? open : &unsampled);
	g_hash_table_remove(comparison->open, &unsampled);
}

static void conclude(struct comparison *comparison)
{
	struct gp_why *why = comparison->why;
	const struct gp_survey *survey = &why->survey;

	why->spans[GP_TYPICAL] += survey->unlisted;
	if (!why->gate) {
		gp_activities_end_span(why->tree, GP_SLOW);
		why->spans[GP_SLOW] = 1;
		comparison->sums_ns[GP_SLOW] =
			(double)(survey->last_ns - MIN(survey->first_ns, survey->last_ns));
		why->verdict = GP_WHY_WHOLE_RUN;
	} else if (!survey->durations->count && !survey->unlisted) {
		why->verdict = GP_WHY_NO_SPANS;
	} else if (why->spans[GP_SLOW] < GP_FEWEST_SLOW) {
		why->verdict = why->spans[GP_SLOW] ? GP_WHY_TOO_FEW : GP_WHY_NO_TAIL;
	}
	for (int side = 0; side < GP_SIDES; side++)
		why->mean_ns[side] = comparison->sums_ns[side] / (double)MAX(why->spans[side], 1);
	why->causes = gp_causes_choose(why->tree, why->spans,
				       why->verdict <= GP_WHY_WHOLE_RUN ? gp_why_extra_ns(why) : 0);
	GP_EACH(struct gp_cause, cause, why->causes)
		cause->n_hops = gp_wakers_blame(comparison->wakers, cause->activity, cause->hops);
	why->traits = why->verdict == GP_WHY_EXPLAINED ? gp_traits_find(comparison->traits)
						       : GP_ARRAY_OF(struct gp_trait);
}

struct gp_error *gp_why_compare(struct gp_why *why)
{
	const struct gp_survey *survey = &why->survey;
	struct comparison comparison = {
		why,
		gp_wakers_new(why->gate ? survey->durations->max : UINT64_MAX),
		gp_traits_new(survey->first_ns, survey->last_ns),
		g_hash_table_new_full(g_int64_hash, g_int64_equal, open_span_free, NULL),
		g_hash_table_new(NULL, NULL),
		.user_only = gp_recording_event(why->recording, 0)->user_only,
		.held = GP_ARRAY_OF(struct held_span),
	};
	struct gp_recording_visitor visitor = { sizeof(visitor), &comparison, take_sample,
						take_span };
	struct gp_error *error;

	for (uint32_t i = 0; gp_recording_event(why->recording, i); i++)
		comparison.has_waits |= gp_recording_event(why->recording, i)->off_cpu;
	error = gp_recording_read(why->recording, &visitor);
	release_held(&comparison);
	if (!error)
		conclude(&comparison);
	g_array_unref(comparison.held);
	g_hash_table_unref(comparison.comms);
	g_hash_table_unref(comparison.open);
	gp_traits_free(comparison.traits);
	gp_wakers_free(comparison.wakers);
	return error;
}
