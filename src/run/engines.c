#include "run/engines.h"

#include "base/clock.h"
#include "plan/yielding.h"
#include "run/keyed.h"

#include <string.h>

struct gp_engines {
	struct gp_plan *plan;
	struct gp_loop *loop;
	struct gp_sink sink, second_sink; /* of the first engine, and of the rest */
	gp_span_fn *take_span;
	void *context;
	struct gp_keyed *keyed; /* or NULL */

	struct gp_engine *list[GP_MAX_ENGINES + 1]; /* ends with NULL */
	unsigned count;
	/* The kernel engine, once a program has been handed to it, or why it cannot be had. */
	struct gp_engine *for_programs;
	struct gp_error *no_kernel_engine;

	bool attached, watched, enabled, probes_are_out;
	uint64_t started_ns, stopped_ns; /* 0 until then */
};

#define EACH_ENGINE(engine, engines)                                                               \
	for (struct gp_engine *const *place = (engines)->list, *(engine); ((engine) = *place);     \
	     place++)

static void deliver_span(void *context, const struct gp_span_record *span)
{
	struct gp_engines *engines = context;
	struct gp_span_record whole = *span;
	uint64_t counts[GP_MAX_EVENTS];
	const struct gp_gate *gate = span->gate < engines->plan->gates->len
					     ? engines->plan->gates->pdata[span->gate]
					     : NULL;
	bool has_key = gate && gate->keying.role;

	/* Only a recording wants the other outcomes, which --work makes the engines report. */
	if (!has_key && span->outcome != GP_SPAN_CLOSED && !engines->plan->samples)
		return;
	EACH_ENGINE(engine, engines) {
		if (!engine->ops->add_to_span || !span->counts)
			continue;
		if (whole.counts != counts)
			memcpy(counts, span->counts, engines->plan->events->len * sizeof(*counts));
		engine->ops->add_to_span(engine, span, counts);
		whole.counts = counts;
	}
	if (has_key)
		gp_keyed_take(engines->keyed, &whole);
	else
		engines->take_span(engines->context, &whole);
}

static void deliver_key_hit(void *context, const struct gp_key_hit *hit)
{
	gp_keyed_take_hit(((struct gp_engines *)context)->keyed, hit);
}

static void announce_object(void *context, const struct gp_loaded_object *loaded)
{
	EACH_ENGINE(engine, (struct gp_engines *)context)
		if (engine->ops->object_loaded)
			engine->ops->object_loaded(engine, loaded);
}

static struct gp_error *service_one(void *context, int fd)
{
	struct gp_engine *engine = context;

	return engine->ops->service ? engine->ops->service(engine) : NULL;
}

static int fd_of(struct gp_engine *engine)
{
	return engine->ops->fd ? engine->ops->fd(engine) : -1;
}

static struct gp_error *watch(struct gp_engines *engines, struct gp_engine *engine)
{
	int fd = fd_of(engine);

	return fd < 0 ? NULL : gp_loop_watch(engines->loop, fd, service_one, engine);
}

/* It joins right after the first engine, so that the whole run's engines still come last. */
static struct gp_error *open_for_programs(struct gp_engines *engines)
{
	GP_TRY(gp_engine_check(&gp_kernel_engine, engines->plan));
	GP_TRY(gp_kernel_engine.open(engines->plan, &engines->second_sink, &engines->for_programs));
	for (unsigned i = engines->count++; i > 1; i--)
		engines->list[i] = engines->list[i - 1];
	engines->list[1] = engines->for_programs;
	return watch(engines, engines->for_programs);
}

/*
 * The process waits just before exec(), as a command does for attach(). A static program has no
 * loader to stop in, so the kernel engine must be told which program is coming.
 */
static struct gp_error *hand_over(void *context, pid_t pid)
{
	struct gp_engines *engines = context;

	struct gp_error *error;

	if (!engines->for_programs && !engines->no_kernel_engine)
		engines->no_kernel_engine = open_for_programs(engines);
	if (engines->no_kernel_engine)
		return gp_error_new(gp_error_code(engines->no_kernel_engine), NULL, "%s",
				    gp_error_message(engines->no_kernel_engine));
	error = gp_kernel_engine.adopt(engines->for_programs, pid);
	gp_kernel_engine.enable(engines->for_programs, engines->enabled);
	if (engines->probes_are_out && gp_kernel_engine.set_probing)
		gp_error_keep_first(&error,
				    gp_kernel_engine.set_probing(engines->for_programs, false));
	return error;
}

struct gp_engines *gp_engines_new(struct gp_plan *plan, struct gp_loop *loop, gp_span_fn *take_span,
				  void *context)
{
	struct gp_engines *engines = g_new0(struct gp_engines, 1);

	*engines = (struct gp_engines){ plan, loop, .take_span = take_span, .context = context };
	engines->keyed = gp_keyed_new(plan, take_span, context);
	engines->sink = (struct gp_sink){
		.context = engines,
		.span = deliver_span,
		.key_hit = deliver_key_hit,
		.object_loaded = announce_object,
		.hand_over = hand_over,
	};
	engines->second_sink = engines->sink;
	engines->second_sink.is_second = true;
	return engines;
}

static void leave_loop(struct gp_engines *engines)
{
	EACH_ENGINE(engine, engines)
		if (engines->watched && fd_of(engine) >= 0)
			gp_loop_unwatch(engines->loop, fd_of(engine));
	engines->watched = false;
}

void gp_engines_free(struct gp_engines *engines)
{
	if (!engines)
		return;
	leave_loop(engines);
	EACH_ENGINE(engine, engines)
		engine->ops->close(engine);
	gp_keyed_free(engines->keyed);
	gp_error_free(engines->no_kernel_engine);
	g_free(engines);
}

struct gp_error *gp_engines_open(struct gp_engines *engines, const struct gp_choice *choice)
{
	for (unsigned i = 0; choice->engines[i]; i++) {
		GP_TRY(choice->engines[i]->open(engines->plan,
						i ? &engines->second_sink : &engines->sink,
						&engines->list[i]));
		engines->count++;
	}
	return NULL;
}

pid_t gp_engines_tracer(struct gp_engines *engines)
{
	EACH_ENGINE(engine, engines)
		if (engine->ops->tracer)
			return engine->ops->tracer(engine);
	return 0;
}

struct gp_error *gp_engines_attach(struct gp_engines *engines, pid_t child)
{
	engines->enabled = !engines->plan->starts_disabled;
	engines->watched = true;
	/* An engine may hand a program over as it attaches, which changes the list. */
	for (unsigned i = 0; i < engines->count; i++) {
		struct gp_engine *engine = engines->list[i];

		if (engine == engines->for_programs)
			continue;
		if (engine->ops->attach)
			GP_TRY(engine->ops->attach(engine, child));
		GP_TRY(watch(engines, engine));
	}
	engines->attached = true;
	return NULL;
}

void gp_engines_start(struct gp_engines *engines)
{
	engines->started_ns = gp_now_ns();
	EACH_ENGINE(engine, engines)
		if (engine->ops->start)
			engine->ops->start(engine);
}

struct gp_error *gp_engines_service(struct gp_engines *engines)
{
	uint64_t before_ns = gp_now_ns();

	EACH_ENGINE(engine, engines)
		if (engines->attached && !engines->stopped_ns)
			GP_TRY(service_one(engine, -1));
	gp_keyed_advance(engines->keyed, before_ns);
	return NULL;
}

/* Brings the keyed spans up to date. An engine that fails says so again at the run's next step. */
static void catch_up_keyed(struct gp_engines *engines)
{
	if (engines->keyed)
		gp_error_free(gp_engines_service(engines));
}

void gp_engines_enable(struct gp_engines *engines, bool on)
{
	if (engines->stopped_ns)
		return;
	engines->enabled = on;
	EACH_ENGINE(engine, engines)
		engine->ops->enable(engine, on);
	if (!on) {
		catch_up_keyed(engines);
		gp_keyed_cut(engines->keyed, GP_SPAN_UNCLOSED);
	}
}

struct gp_error *gp_engines_set_probing(struct gp_engines *engines, bool in)
{
	engines->probes_are_out = !in;
	if (in) {
		catch_up_keyed(engines);
		gp_keyed_cut(engines->keyed, GP_SPAN_MISSED);
	}
	EACH_ENGINE(engine, engines)
		if (engine->ops->set_probing)
			GP_TRY(engine->ops->set_probing(engine, in));
	return NULL;
}

void gp_engines_list_processes(const struct gp_engines *engines, GArray *pids)
{
	EACH_ENGINE(engine, engines)
		if (engine->ops->list_processes)
			engine->ops->list_processes(engine, pids);
}

bool gp_engines_can_update(const struct gp_engines *engines)
{
	return engines->count && engines->list[0]->ops->update && !engines->for_programs &&
	       !gp_engines_find(engines, &gp_breakpoint_engine);
}

struct gp_error *gp_engines_update(struct gp_engines *engines)
{
	struct gp_engine *first = engines->list[0];

	if (gp_plan_features(engines->plan, true) & ~first->ops->features)
		return gp_error_new(GP_ERROR_UNSUPPORTED, NULL,
				    "the %s engine cannot do the new gates", first->ops->name);
	return first->ops->update(first);
}

bool gp_engines_spent(const struct gp_engines *engines)
{
	struct gp_engine *first = engines->list[0];

	return first && first->ops->spent && first->ops->spent(first) &&
	       gp_keyed_spent(engines->keyed);
}

/* The whole run's engines stop first: they are quick to, and they hold the run's duration. */
struct gp_error *gp_engines_stop(struct gp_engines *engines, GArray *probed)
{
	struct gp_error *error = NULL;

	if (engines->stopped_ns || !engines->attached)
		return NULL;
	engines->stopped_ns = gp_now_ns();
	/* Serving the first engine must not open another that nothing would stop. */
	engines->sink.hand_over = NULL;
	for (unsigned i = engines->count; i-- > 0;) {
		struct gp_engine *engine = engines->list[i];

		gp_error_keep_first(&error, service_one(engine, -1));
		if (probed && engine->ops->list_processes)
			engine->ops->list_processes(engine, probed);
		engine->ops->stop(engine);
	}
	gp_keyed_cut(engines->keyed, engines->probes_are_out ? GP_SPAN_MISSED : GP_SPAN_UNCLOSED);
	return error;
}

bool gp_engines_withdraw(struct gp_engines *engines)
{
	bool done = true;

	leave_loop(engines);
	EACH_ENGINE(engine, engines)
		done &= !engine->ops->withdraw || engine->ops->withdraw(engine);
	return done;
}

/* The whole run is left out: the counter engine counts that, handed-over programs included. */
static void add_handed_over(struct gp_engines *engines, struct gp_engine *engine,
			    struct gp_tally *tally)
{
	g_autoptr(gp_tally) theirs = gp_tally_new(engines->plan);

	engine->ops->snapshot(engine, theirs);
	gp_tally_add_gates(tally, theirs);
	gp_tally_note_as(tally, GP_WHOLE, GP_NOTE_HANDED_OVER,
			 "the kernel engine measured the programs that the agent cannot be loaded "
			 "into; it numbers their spans, and applies --skip, --every and --calls, "
			 "apart");
}

static void mark_yields(const struct gp_plan *plan, struct gp_tally *tally)
{
	for (unsigned i = 0; i < tally->rows->len; i++) {
		struct gp_tally_row *row = tally->rows->pdata[i];
		const struct gp_gate *gate =
			row->gate < plan->gates->len ? plan->gates->pdata[row->gate] : NULL;
		const struct gp_tally_row *whole =
			gate ? gp_tally_find(tally, row->gate, NULL) : NULL;
		const char *mark = whole ? gp_yielding_mark(plan, gate, whole->unclosed > 0,
							    tally->saw_other_stack)
					 : NULL;

		for (unsigned event = 0; mark && event < plan->events->len; event++)
			if (row->counts[event].counted && !row->counts[event].reason)
				row->counts[event].reason = mark;
	}
}

void gp_engines_snapshot(struct gp_engines *engines, struct gp_tally *tally)
{
	catch_up_keyed(engines);
	EACH_ENGINE(engine, engines) {
		if (engine == engines->for_programs)
			add_handed_over(engines, engine, tally);
		else
			engine->ops->snapshot(engine, tally);
	}
	EACH_ENGINE(engine, engines)
		if (engine->ops->correct_whole)
			engine->ops->correct_whole(engine, tally);
	mark_yields(engines->plan, tally);
	gp_keyed_snapshot(engines->keyed, tally);
}

struct gp_engine *gp_engines_first(const struct gp_engines *engines)
{
	return engines->list[0];
}

struct gp_engine *gp_engines_find(const struct gp_engines *engines, const struct gp_engine_ops *ops)
{
	EACH_ENGINE(engine, engines)
		if (engine->ops == ops)
			return engine;
	return NULL;
}

uint64_t gp_engines_elapsed_ns(const struct gp_engines *engines)
{
	uint64_t now_ns = engines->stopped_ns ? engines->stopped_ns : gp_now_ns();

	return engines->started_ns ? now_ns - engines->started_ns : 0;
}
