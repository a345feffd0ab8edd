/*
 * When spans open and close. Stack pointers tell a recursive call from a new one, and a return
 * from the end of a frame that was abandoned.
 */
#include "thread.h"

#define FIRST_TRACKS 16U
/* The kernel maps nothing else so near the main stack, which never shrinks. */
#define MAIN_STACK_BYTES (64UL << 20)
/* Frames further apart than this are taken to be on different stacks. */
#define STACK_REACH (1L << 30)

static bool grow_tracks(struct thread *thread, uint32_t needed)
{
	uint32_t count = needed < FIRST_TRACKS ? FIRST_TRACKS : 2 * needed;
	struct track **tracks = allocate(count * sizeof(void *));

	if (!tracks)
		return false;
	memcpy(tracks, thread->tracks, thread->n_tracks * sizeof(void *));
	thread->tracks = tracks;
	IN_ORDER();
	thread->n_tracks = count;
	return true;
}

static __attribute__((noinline)) struct track *make_track(struct thread *thread,
							  const struct gp_agent_gate *gate)
{
	const struct gp_agent_rules *rules = gate->rules ? in_control(gate->rules) : NULL;
	struct track *track = NULL;

	if (gate->track < thread->n_tracks || grow_tracks(thread, gate->track))
		track = allocate(sizeof(*track) + thread->meters.n_lanes * sizeof(track->lanes[0]));
	if (track && rules)
		track->captured = allocate(offsetof(struct captured, strings) +
					   (size_t)rules->n_strings * GP_STRING_BYTES);
	if (!track || (rules && !track->captured)) {
		FETCH_ADD(arena->gates[gate->index].missed, 1);
		return NULL;
	}
	track->gate = gate;
	IN_ORDER();
	return thread->tracks[gate->track] = track;
}

/* Track 0, which calibration uses. */
struct track *spare_track(struct thread *thread)
{
	if (!thread->n_tracks && !grow_tracks(thread, 0))
		return NULL;
	if (!thread->tracks[0])
		thread->tracks[0] = allocate(sizeof(struct track) +
					     MOST_LANES * sizeof(thread->tracks[0]->lanes[0]));
	return thread->tracks[0];
}

HOT struct track *existing_track(const struct thread *thread, const struct gp_agent_gate *gate)
{
	return gate->track < thread->n_tracks ? thread->tracks[gate->track] : NULL;
}

HOT struct track *track_of(struct thread *thread, const struct gp_agent_gate *gate)
{
	struct track *track = existing_track(thread, gate);

	return LIKELY(track) ? track : make_track(thread, gate);
}

static uint64_t open_guards(const struct thread *thread)
{
	uint64_t guards = 0;

	for (; thread; thread = thread->outer)
		guards |= thread->guards;
	return guards;
}

/* Pausing and resuming are the same sum: what was counted changes places with where it began. */
static void follow_guards(struct thread *thread)
{
	uint64_t guards = open_guards(thread);

	for (struct track *track = thread->open; track; track = track->next) {
		bool paused = track->gate->paused_by & guards;

		if (track->state != MEASURED || paused == track->paused)
			continue;
		for (unsigned lane = 0; lane < thread->meters.n_lanes; lane++)
			track->lanes[lane].start =
				thread->lanes[lane].work - track->lanes[lane].start;
		track->stretches = thread->stretches - track->stretches;
		track->paused = paused;
	}
}

static void switch_gate(struct thread *thread, const struct gp_agent_gate *gate, bool on,
			const struct gp_action *action, const struct hit *hit);

/* NOLINTNEXTLINE(misc-no-recursion): a switched gate switches no other. */
static void close_track(struct thread *thread, struct track *track, const struct hit *hit,
			enum ending ending)
{
	const struct gp_agent_gate *gate = track->gate;
	bool measured = track->state == MEASURED;
	struct track **link = &thread->open;

	track->state = CLOSED;
	while (*link && *link != track)
		link = &(*link)->next;
	if (*link)
		*link = track->next;
	if (measured) {
		thread->measuring--;
		account_closing(thread, track, hit, ending);
		if (gate->plain && !track->quiet && !thread->open && ending == RETURNED)
			quick_allow(thread, track);
	} else if (gate->guard) {
		thread->guards &= ~gate->guard;
		follow_guards(thread);
		if (gate->delivers)
			deliver(thread, track, GP_CLOSED, NULL);
	} else if (gate->then && ending == RETURNED) {
		switch_gate(thread, in_control(gate->target), gate->then == GP_ACTION_ON, NULL,
			    hit);
	}
}

/* In a signal handler that interrupted the agent, the gate may be open underneath. */
static bool open_underneath(const struct thread *thread, const struct gp_agent_gate *gate)
{
	while ((thread = thread->outer)) {
		const struct track *track = existing_track(thread, gate);

		if (track && (track->state != CLOSED || track == thread->quick.track))
			return true;
	}
	return false;
}

HOT void open_track(struct thread *thread, struct track *track, const struct gp_action *action,
		    const struct hit *hit)
{
	const struct gp_agent_gate *gate = track->gate;
	bool measured;

	if (UNLIKELY(gate->needs || thread->outer) &&
	    ((open_guards(thread) & gate->needs) != gate->needs || open_underneath(thread, gate)))
		return;
	measured = !gate->guard && !gate->then && LOAD(control->enabled) &&
		   account_opening(thread, track, action, hit);
	track->next = thread->open;
	IN_ORDER();
	thread->open = track;
	IN_ORDER();
	track->state = measured ? MEASURED : IGNORED;
	thread->measuring += measured;
	thread->guards |= gate->guard;
	if (UNLIKELY(gate->guard || gate->paused_by))
		follow_guards(thread);
	if (UNLIKELY(gate->guard && gate->delivers))
		deliver(thread, track, GP_OPENED, NULL);
}

/*
 * False only where an open call's return address is known to have been written over. Its stack may
 * be a coroutine's that has been freed, so only what is sure to be mapped is looked at.
 */
static bool is_intact(const struct track *track, uint64_t frame)
{
	uint64_t slot = track->frame - 8;

	if (track->opener != BY_CALL ||
	    (slot / PAGE != (frame - 8) / PAGE && main_stack - slot > MAIN_STACK_BYTES))
		return true;
	return undiverted(*(const uint64_t *)as_pointer(slot)) == track->return_address;
}

void span_enter(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct track *track = track_of(thread, in_control(action->gate));
	uint64_t frame = hit->registers[RSP] + 8;
	uint64_t on_stack = *(const uint64_t *)as_pointer(frame - 8);
	uint64_t return_address = undiverted(on_stack);

	if (UNLIKELY(!track))
		return;
	if (UNLIKELY(track->state != CLOSED)) {
		bool tail_called = action->rejoined || on_stack != return_address || track->exposed;

		if (frame == track->frame
			    ? tail_called && return_address == track->return_address
			    : is_deeper(frame, track->frame) && is_intact(track, frame))
			return;
		close_track(thread, track, hit, CUT_EARLIER);
	}
	track->opener = BY_CALL;
	track->frame = frame;
	track->return_address = return_address;
	track->exposed = false;
	open_track(thread, track, action, hit);
}

/* The frame of the function that a range lies in; 0 for a marker, which has none. */
static uint64_t frame_at(const struct gp_action *action, const struct hit *hit)
{
	const struct gp_agent_operands *operands = in_control(action->operands);

	return action->operands ? operand_value(&operands->frame, hit) : 0;
}

void span_begin(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct track *track = track_of(thread, in_control(action->gate));
	uint64_t frame = frame_at(action, hit);

	if (!track)
		return;
	if (track->state != CLOSED) {
		track->depth += !frame;
		if (!frame || !is_deeper(track->frame, frame))
			return;
		close_track(thread, track, hit, CUT_EARLIER);
	}
	track->opener = frame ? BY_RANGE : BY_MARKER;
	track->frame = frame ? frame : hit->registers[RSP] + 8;
	track->return_address = 0;
	track->depth = 1;
	open_track(thread, track, action, hit);
}

void span_end(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	struct track *track = existing_track(thread, in_control(action->gate));
	uint64_t frame = frame_at(action, hit);

	if (!track || track->state == CLOSED)
		return;
	if (track->opener == BY_MARKER || !frame) {
		if (track->opener != BY_CALL && !--track->depth)
			close_track(thread, track, hit, RETURNED);
	} else if (is_deeper(track->frame, frame)) {
		close_track(thread, track, hit, CUT_EARLIER);
	} else if (frame == track->frame && track->opener == BY_RANGE) {
		close_track(thread, track, hit, RETURNED);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void switch_gate(struct thread *thread, const struct gp_agent_gate *gate, bool on,
			const struct gp_action *action, const struct hit *hit)
{
	struct track *track = on ? track_of(thread, gate) : existing_track(thread, gate);

	if (!track || on == (track->state != CLOSED))
		return;
	if (!on) {
		close_track(thread, track, hit, RETURNED);
		return;
	}
	track->opener = BY_SWITCH;
	track->frame = 0;
	track->return_address = 0;
	if (action && action->at_entry)
		track->return_address =
			undiverted(*(const uint64_t *)as_pointer(hit->registers[RSP]));
	open_track(thread, track, action, hit);
}

void span_switch(struct thread *thread, const struct gp_action *action, const struct hit *hit)
{
	switch_gate(thread, in_control(action->gate), action->kind == GP_ACTION_ON, action, hit);
}

/* Cuts the spans whose frames lie under `sp`. */
static void sweep(struct thread *thread, uint64_t sp, enum ending ending)
{
	for (struct track *track = thread->open, *next; track; track = next) {
		bool far = (int64_t)(sp - track->frame) > STACK_REACH &&
			   !on_signal_stack(track->frame);

		next = track->next;
		if (track->opener != BY_SWITCH && !is_deeper(sp, track->frame) && !far)
			close_track(thread, track, NULL, ending);
	}
}

/* Several spans end together where one gated function tail-called another. */
void spans_return(struct thread *thread, const struct hit *hit, uint64_t frame,
		  uint64_t return_address)
{
	bool passed = false;

	for (struct track *track = thread->open, *next; track; track = next) {
		next = track->next;
		if (track->opener != BY_CALL || track->frame != frame)
			continue;
		passed |= track != thread->open;
		close_track(thread, track, hit,
			    LIKELY(track->return_address == return_address) ||
					    track->return_address == undiverted(return_address)
				    ? RETURNED
				    : CUT_EARLIER);
	}
	if (UNLIKELY(passed))
		sweep(thread, frame - 8, CUT_EARLIER);
}

/* rdsspq does nothing where there is no shadow stack. */
static bool has_shadow_stack(void)
{
	uint64_t pointer = 0;

	__asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer));
	return pointer;
}

void spans_divert(struct thread *thread, const struct hit *hit)
{
	uint64_t *slot = as_pointer(hit->registers[RSP]);
	uint64_t return_address = undiverted(*slot);

	for (struct track *track = thread->open, *next; track; track = next) {
		uint64_t stub;

		next = track->next;
		if (track->frame != (uintptr_t)(slot + 1) || track->opener != BY_CALL ||
		    track->return_address != return_address)
			continue;
		stub = has_shadow_stack() ? 0 : stub_for(return_address);
		if (!stub) {
			close_track(thread, track, hit, LOST);
			continue;
		}
		if (control->delivers_all_outcomes && track->gate->delivers &&
		    (track->state == MEASURED || track->gate->guard))
			deliver(thread, track, GP_DIVERTED, NULL);
		*slot = stub;
	}
}

/* The function's own exits have probes, which close the span. */
void spans_undivert(struct thread *thread, const struct hit *hit)
{
	uint64_t *slot = as_pointer(hit->registers[RSP]);

	if (*slot == undiverted(*slot))
		return;
	*slot = undiverted(*slot);
	for (struct track *track = thread ? thread->open : NULL; track; track = track->next)
		track->exposed |= track->frame == (uintptr_t)(slot + 1);
}

void spans_land(struct thread *thread, uint64_t sp)
{
	sweep(thread, sp, CUT_NOW);
}

void spans_cut_all(struct thread *thread, bool now)
{
	if (thread->quick.track)
		quick_take_over(thread);
	while (thread->open)
		close_track(thread, thread->open, NULL, now ? CUT_NOW : CUT_EARLIER);
}
