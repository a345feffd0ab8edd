/* Which thread is this? Threads, children of fork() and vfork(), and signal handlers. */
#include "thread.h"

#include <errno.h>
#include <sys/mman.h>

#define MOST_LEVELS 4	    /* of signal handlers that each interrupted the agent */
#define CHECKED_FOR_DEATH 4 /* by each new thread, so that states do not pile up */
#define CONTROL_BLOCK_BYTES 1024
#define IN_USE 2 /* as a state: neither a token nor a hit */

__thread struct local local;
struct process *process;
bool clock_is_forbidden;

static unsigned tid_offset;
static uint64_t last_token = 1;

static const char *control_block(void)
{
	const char *block;

	__asm__("mov %%fs:0, %0" : "=r"(block));
	return block;
}

/* libc keeps each thread's id in its control block, where it costs no system call. */
static uint32_t recorded_tid(void)
{
	return *(const volatile uint32_t *)(control_block() + tid_offset);
}

bool threads_start(void)
{
	long tid = SYSCALL(gettid, 0);

	process = map_memory(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (!process || SYSCALL(madvise, (long)process, PAGE, MADV_WIPEONFORK))
		return false;
	/* What comes before is the part that the ABI fixes, with random guards in it. */
	for (tid_offset = 64; tid_offset < CONTROL_BLOCK_BYTES; tid_offset += sizeof(uint32_t))
		if (recorded_tid() == tid)
			return true;
	return false;
}

static uint32_t true_tid(void)
{
	long tid = SYSCALL(gettid, 0);

	return tid > 0 ? tid : recorded_tid();
}

bool thread_is_borrowed(void)
{
	return (local.vfork_sp || local.shared_for_good) && true_tid() != local.lender_tid;
}

/* After a bare clone(), the control block is still the parent's. */
uint32_t own_tid(void)
{
	if (local.vfork_sp || local.shared_for_good || local.stale_tid)
		return true_tid();
	return recorded_tid();
}

bool thread_is_left_out(void)
{
	return control->only_tid && own_tid() != control->only_tid;
}

void thread_expect_child(uint64_t sp, bool for_good)
{
	if (thread_is_borrowed())
		return;
	local.lender_tid = own_tid();
	local.vfork_sp = sp;
	local.child_seen = false;
	local.shared_for_good |= for_good;
	local.current = NULL;
}

/* Sets the token in a new process, and forgets what fork() copied of the parent's thread. */
static void notice_fork(void)
{
	if (!LOAD(process->token))
		SWAP_IF(process->token, 0, FETCH_ADD(last_token, 2) + 2);
	if (local.token == process->token)
		return;
	local.stale_tid = local.token && local.known_tid == recorded_tid();
	local.known_tid = recorded_tid();
	local.current = local.own = local.borrower = NULL;
	local.vfork_sp = 0;
	local.shared_for_good = local.starting = false;
	local.token = process->token;
}

/* Counters and rings are scarce, and a thread needs system calls to get them or free them. */
static bool takes_resources(void)
{
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			return true;
	return control->delivers;
}

struct identity {
	uint32_t pid, tid;
};

/* Asks gateprof, unless all is known and no system call lies ahead. */
static struct identity identify(uint32_t tid, bool borrowed)
{
	struct gp_reply reply = { 0 };
	struct gp_request *request = NULL;

	if (!process->pid || process->renumbered || borrowed || control->by_thread ||
	    takes_resources())
		request = request_new(GP_ASK_IDENTITY);
	if (!request || !request_send(request, &reply))
		reply.pid = 0;
	if (!borrowed && reply.pid) {
		process->renumbered = reply.tid != tid;
		process->owner = process->pid = reply.pid;
	}
	if (!process->owner)
		process->owner = GP_UNKNOWN_OWNER;
	if (reply.pid)
		return (struct identity){ reply.pid, reply.tid };
	return (struct identity){ process->pid ? process->pid : tid, tid };
}

static void wind_up(struct thread *thread)
{
	for (struct thread *level = thread; level; level = level->inner) {
		spans_cut_all(level, false);
		level->measuring = 0;
		level->guards = 0;
		for (uint32_t i = 0; i < level->n_spans; i++) {
			if (level->spans[i]) {
				level->spans[i]->quiet = NULL;
				level->spans[i]->outcomes = NULL;
			}
		}
		if (level != thread)
			level->tid = 0;
	}
	meters_close(&thread->meters);
}

/* The state of a thread that has ended: libc gave us its control block, or its id is gone. */
static struct thread *inherit_state(void)
{
	struct thread *thread;
	uint32_t tid;

	for (thread = LOAD(process->threads); thread; thread = thread->sibling) {
		tid = LOAD(thread->local_tid);
		if (tid && thread->control_block == (uintptr_t)control_block() &&
		    SWAP_IF(thread->local_tid, tid, 0))
			return thread;
	}
	for (unsigned i = 0; i < CHECKED_FOR_DEATH && takes_resources(); i++) {
		thread = LOAD(process->next_to_check);
		thread = thread ? thread : LOAD(process->threads);
		if (!thread)
			break;
		STORE(process->next_to_check, thread->sibling);
		tid = LOAD(thread->local_tid);
		if (tid && SYSCALL(tgkill, SYSCALL(getpid, 0), tid, 0) == -ESRCH &&
		    SWAP_IF(thread->local_tid, tid, 0))
			return thread;
	}
	return NULL;
}

static struct thread *new_state(bool listed)
{
	struct thread *thread = allocate(sizeof(*thread));

	if (!thread)
		return NULL;
	memset(thread, 0, sizeof(*thread)); /* so that no first touch falls in a stretch */
	while (listed &&
	       !SWAP_IF(process->threads, (thread->sibling = LOAD(process->threads)), thread))
		;
	return thread;
}

/* fork() does not copy the page tables of a file that nobody wrote. */
static void touch_code(void)
{
	for (const volatile char *page = __ehdr_start; page < etext; page += PAGE)
		(void)*page;
}

static struct thread *set_up(bool borrowed)
{
	uint32_t tid = own_tid();
	struct chore chore = chore_begin(false);
	struct identity identity = identify(tid, borrowed);
	struct thread *thread;

	/* Only now are all the thread's seccomp filters known. */
	chore_end(&chore);
	chore = chore_begin(takes_resources());
	thread = borrowed ? local.borrower : inherit_state();
	if (thread)
		wind_up(thread);
	else if (!(thread = new_state(!borrowed)))
		return NULL;
	thread->state = IN_USE;
	thread->token = process->token;
	thread->pid = identity.pid;
	thread->tid = identity.tid;
	thread->control_block = (uintptr_t)control_block();
	touch_code();
	meters_open(&thread->meters);
	calibrate(thread);
	FETCH_ADD(arena->threads, 1);
	chore_end(&chore);
	thread->state = thread->token;
	STORE(thread->local_tid, tid);
	return thread;
}

/* The counters are the outer state's: only what has been read of them is kept apart. */
static struct thread *inner_state(struct thread *outer, bool make)
{
	struct thread *inner = outer->inner;

	if (inner && inner->tid == outer->tid)
		return inner;
	if (!make || (!inner && !(inner = new_state(false))))
		return NULL;
	inner->state = inner->token = outer->token;
	inner->outer = outer;
	inner->pid = outer->pid;
	inner->meters = outer->meters;
	if (inner->meters.switches && inner->meters.switches_head)
		meters_note_switches(&inner->meters);
	for (unsigned event = 0; event < control->n_events; event++)
		inner->events[event].cost = outer->events[event].cost;
	inner->tid = outer->tid;
	IN_ORDER();
	return outer->inner = inner;
}

static struct thread *first_state(const struct hit *hit, bool make)
{
	bool borrowed = thread_is_borrowed();
	struct thread **place = borrowed ? &local.borrower : &local.own;

	if (borrowed && local.shared_for_good)
		return NULL;
	if (borrowed) {
		local.child_seen = true;
	} else if (local.vfork_sp && (local.child_seen || hit->registers[RSP] > local.vfork_sp)) {
		local.vfork_sp = 0;
		release_exec_memory();
	}
	if (!*place || (borrowed && (*place)->local_tid != own_tid())) {
		if (!make || thread_is_left_out())
			return NULL;
		local.starting = true;
		IN_ORDER();
		*place = set_up(borrowed);
		IN_ORDER();
		local.starting = false;
	}
	if (!local.vfork_sp && !local.shared_for_good)
		local.current = local.own;
	return *place;
}

struct thread *thread_find(const struct hit *hit, bool make)
{
	struct thread *thread;

	if (LOAD(clock_is_forbidden))
		return NULL;
	notice_fork();
	thread = local.starting ? NULL : first_state(hit, make);
	for (unsigned level = 0; thread && thread->state != process->token; level++)
		thread = level < MOST_LEVELS ? inner_state(thread, make) : NULL;
	return thread;
}

void thread_recover(uint64_t sp)
{
	if (LOAD(clock_is_forbidden) || local.token != process->token || thread_is_borrowed())
		return;
	for (struct thread *thread = local.own; thread; thread = thread->inner) {
		if (thread->state == thread->token ||
		    gp_frame_is_deeper(local.signal_stack, sp, thread->state))
			continue;
		/* It was left at any instruction. The list is sound; what follows from it may not
		 * be. */
		if (thread->quick.span)
			quick_take_over(thread);
		thread->measuring = 0;
		for (struct span **link = &thread->open; *link;) {
			thread->measuring += (*link)->state == MEASURED;
			if ((*link)->state == CLOSED)
				*link = (*link)->next;
			else
				link = &(*link)->next;
		}
		if (thread->inner)
			spans_cut_all(thread->inner, false);
		restart_stretch(thread);
		thread->state = thread->token;
	}
}

/* Strict seccomp, or PR_SET_TSC: every thread's next probe finds no state, and reads no clock. */
void threads_forbid_clock(void)
{
	report_trouble(GP_TROUBLE_NO_CLOCK);
	STORE(clock_is_forbidden, true);
	STORE(process->token, FETCH_ADD(last_token, 2) + 2);
}
