/* Requests to gateprof. They need no descriptor, and work even where futex() is forbidden. */
#include "thread.h"

#include <errno.h>
#include <linux/futex.h>
#include <time.h>

#define DOZE_NS 5000000
/* After Ctrl-Z has stopped gateprof and the target alike, news of that is stale for a moment. */
#define PATIENCE_IN_STALL_US 20000
/* The injector may be frozen too. Reading a large library's debug information takes long. */
#define PATIENCE_WITHOUT_HEARTBEAT_US 2000000
#define PATIENCE_US 120000000

struct wait {
	uint64_t last_look, waited_us, silent_us, stalled_us;
	uint32_t heartbeat;
};

/* The heartbeat at which we last gave up: no one waits again until it has moved. */
static uint32_t silent_at;

bool gateprof_lives(void)
{
	uint32_t life = LOAD(control->life);

	return life && !(life & FUTEX_OWNER_DIED);
}

void ring_doorbell(void)
{
	FETCH_ADD(arena->doorbell, 1);
	SYSCALL(futex, (long)&arena->doorbell, FUTEX_WAKE, 1);
}

void doze(const uint32_t *word, uint32_t value)
{
	struct timespec timeout = { .tv_nsec = DOZE_NS };

	if (SYSCALL(futex, (long)word, FUTEX_WAIT, value, (long)&timeout) == -EPERM)
		__builtin_ia32_pause();
}

uint64_t microseconds_since(uint64_t ticks)
{
	return (uint64_t)((unsigned __int128)(read_ticks() - ticks) * control->ns_per_tick >> 32) /
	       1000;
}

static struct wait start_waiting(void)
{
	return (struct wait){ .last_look = read_ticks(), .heartbeat = LOAD(control->heartbeat) };
}

static bool worth_waiting(struct wait *wait)
{
	uint32_t heartbeat = LOAD(control->heartbeat), stall = LOAD(control->stall);
	uint64_t step_us = microseconds_since(wait->last_look);

	/* A long step was Ctrl-Z, which stopped gateprof too. */
	step_us = step_us < 2 * DOZE_NS / 1000 ? step_us : 2 * DOZE_NS / 1000;
	if (step_us)
		wait->last_look = read_ticks();
	wait->waited_us += step_us;
	wait->silent_us = heartbeat == wait->heartbeat ? wait->silent_us + step_us : 0;
	wait->heartbeat = heartbeat;
	wait->stalled_us = stall ? wait->stalled_us + step_us : 0;
	if (wait->stalled_us >= PATIENCE_IN_STALL_US)
		STORE(arena->known_stall, stall);
	if (stall && stall == LOAD(arena->known_stall)) {
		report_trouble(GP_TROUBLE_NO_ANSWER);
		return false;
	}
	if (gateprof_lives() && heartbeat != LOAD(silent_at) &&
	    wait->silent_us < PATIENCE_WITHOUT_HEARTBEAT_US && wait->waited_us < PATIENCE_US)
		return true;
	STORE(silent_at, heartbeat);
	report_trouble(GP_TROUBLE_NO_ANSWER);
	return false;
}

struct gp_request *request_new(enum gp_request_kind kind)
{
	struct wait wait;

	if (clock_is_forbidden)
		return NULL;
	for (wait = start_waiting(); worth_waiting(&wait);) {
		for (unsigned i = 0; i < GP_MAILBOXES; i++) {
			struct gp_mailbox *box = &arena->mailboxes[i];

			if (LOAD(box->ticket) || !SWAP_IF(box->ticket, 0, GP_CLAIMED))
				continue;
			box->request.kind = kind;
			box->request.tid = own_tid();
			box->request.first = !process->pid;
			return &box->request;
		}
		doze(&control->answers[0].ticket, LOAD(control->answers[0].ticket));
	}
	return NULL;
}

bool request_send(struct gp_request *request, struct gp_reply *reply)
{
	struct gp_mailbox *box = (void *)((char *)request - offsetof(struct gp_mailbox, request));
	const struct gp_answer_box *answer = &control->answers[box - arena->mailboxes];
	uint32_t ticket = FETCH_ADD(arena->tickets, 1) | 1U << 31;
	struct wait wait = start_waiting();
	uint32_t seen;

	STORE(box->ticket, ticket);
	ring_doorbell();
	while ((seen = LOAD(answer->ticket)) != ticket && LOAD(box->ticket) == ticket &&
	       worth_waiting(&wait))
		doze(&answer->ticket, seen);
	*reply = answer->reply;
	/* gateprof takes back a mailbox whose owner seems to have died. */
	if (!SWAP_IF(box->ticket, ticket, 0) || seen != ticket)
		return false;
	sandbox_expect(reply->filters);
	return true;
}
