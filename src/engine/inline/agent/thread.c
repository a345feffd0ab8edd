/* Setting up a thread's state, and further ones for signal handlers that interrupt the agent. */
#include "stretch.h"

#include <signal.h>

#define MOST_LEVELS 4 /* of signal handlers that each interrupted the agent */

bool clock_is_forbidden;

/* Counters and rings are scarce, and a thread needs system calls to get them or free them. */
static bool takes_resources(void)
{
	for (unsigned event = 1; event < control->n_events; event++)
		if (control->meters[event].kind != GP_METER_NONE)
			return true;
	return control->delivers;
}

/* Asks gateprof only for what the thread cannot tell by itself. */
static void identify(struct thread *thread)
{
	long pid = SYSCALL(getpid, 0);
	struct gp_request *request = NULL;
	struct gp_reply reply;

	pid = pid > 0 ? pid : process->local_pid;
	thread->pid = pid == process->local_pid && process->pid ? process->pid : pid;
	thread->tid = thread->task->tid;
	if (process->pid != process->local_pid || control->by_thread || control->by_process)
		request = request_new(GP_ASK_IDENTITY);
	else if (takes_resources())
		learn_of_filters();
	if (!request || !request_send(request, &reply) || !reply.pid)
		return;
	thread->pid = reply.pid;
	thread->tid = reply.tid;
	if (pid == process->local_pid)
		process_set_pid(reply.pid);
}

static void wind_up(struct thread *thread)
{
	for (struct thread *level = thread; level; level = level->inner) {
		spans_cut_all(level, false);
		level->measuring = 0;
		level->guards = 0;
		for (uint32_t i = 0; i < level->n_spans; i++) {
			struct span *span = level->spans[i];

			if (span) {
				span->outcomes = NULL;
				span->after_opening = span->after_closing = span->after_passing =
					(struct stretch_kind){ 0 };
			}
		}
		if (level != thread)
			level->tid = 0;
	}
	meters_close(&thread->meters);
}

static struct thread *new_state(struct task *task)
{
	struct thread *thread = allocate(sizeof(*thread));

	if (!thread)
		return NULL;
	memset(thread, 0, sizeof(*thread)); /* so that no first touch falls in a stretch */
	thread->task = task;
	return thread;
}

/* fork() does not copy the page tables of a file that nobody wrote. */
static void touch_code(void)
{
	for (const volatile char *page = __ehdr_start; page < etext; page += GP_PAGE_BYTES)
		(void)*page;
}

static void find_signal_stack(struct task *task)
{
	stack_t stack = { 0 };

	if (!SYSCALL(sigaltstack, 0, (long)&stack) && !(stack.ss_flags & SS_DISABLE))
		task->signal_stack =
			(struct gp_signal_stack){ (uintptr_t)stack.ss_sp, stack.ss_size };
}

static void set_up(void *argument)
{
	struct task *task = argument;
	struct thread *thread = task->thread;
	struct chore chore = chore_begin(false);

	if (task->is_set_up) /* by a signal handler, a moment ago */
		return;
	if (!thread && !(thread = task->thread = new_state(task)))
		return;
	thread->state = (uintptr_t)&chore;
	wind_up(thread);
	identify(thread);
	/* Only now are all the thread's seccomp filters known. */
	chore_end(&chore);
	chore = chore_begin(takes_resources());
	find_signal_stack(task);
	touch_code();
	meters_open(&thread->meters);
	thread->token = task->tid;
	task->is_set_up = true;
	task_publish(task);
	calibrate(thread);
	meters_start(&thread->meters);
	FETCH_ADD(arena->threads, 1);
	chore_end(&chore);
	thread->state = thread->token;
}

/* The counters are the outer state's: only what has been read of them is kept apart. */
static struct thread *inner_state(struct thread *outer, bool make)
{
	struct thread *inner = outer->inner;

	if (inner && inner->tid == outer->tid)
		return inner;
	if (!make || (!inner && !(inner = new_state(outer->task))))
		return NULL;
	inner->state = inner->token = outer->token;
	inner->outer = outer;
	inner->pid = outer->pid;
	meters_share(&inner->meters, &outer->meters);
	inner->costs = outer->costs;
	memcpy(inner->event_costs, outer->event_costs, sizeof(inner->event_costs));
	inner->tid = outer->tid;
	IN_ORDER();
	return outer->inner = inner;
}

/* False while the agent is running on the thread. */
static bool drop_spans(struct task *task)
{
	if (task->thread->state != task->thread->token)
		return false;
	for (struct thread *level = task->thread; level; level = level->inner)
		spans_drop(level, task->dropping);
	task->dropping = GP_DROP_NONE;
	return true;
}

struct thread *thread_find(const struct hit *hit, bool make)
{
	struct task *task = LOAD(clock_is_forbidden) ? NULL : task_find(hit);
	struct thread *thread;

	if (task && !task->is_set_up && make && !task->on_agent_stack && !task->is_left_out)
		on_agent_stack(task, set_up, task);
	if (!task || !task->is_set_up)
		return NULL;
	thread = task->thread;
	if (!task->dropping || drop_spans(task))
		task_publish(task);
	for (unsigned level = 0; thread && thread->state != thread->token; level++)
		thread = level < MOST_LEVELS ? inner_state(thread, make) : NULL;
	return thread;
}

void thread_recover(const struct hit *hit)
{
	const struct task *task = LOAD(clock_is_forbidden) ? NULL : task_find(hit);

	if (!task || !task->is_set_up)
		return;
	for (struct thread *thread = task->thread; thread; thread = thread->inner) {
		if (thread->state == thread->token ||
		    gp_frame_is_deeper(task->signal_stack, hit_sp(hit), thread->state))
			continue;
		/* It was left at any instruction. The list is sound; what follows from it may not
		 * be. */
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
		thread->stretch.kind = &thread->exact_kind;
		start_exact_stretch(thread);
		thread->state = thread->token;
	}
}

/* Strict seccomp, or PR_SET_TSC: every thread's next probe finds no state, and reads no clock. */
void threads_forbid_clock(void)
{
	report_trouble(GP_TROUBLE_NO_CLOCK);
	STORE(clock_is_forbidden, true);
	for (struct task *task = LOAD(process->tasks); task; task = task->next)
		task_withdraw(task);
}

/* A thread that is in the agent now drops its spans itself, at its next probe. */
void threads_drop_spans(enum gp_dropping dropping)
{
	if (dropping == GP_DROP_ALL)
		parking_drop_all();
	for (struct task *task = process->tasks; task; task = task->next) {
		if (!task->is_set_up)
			continue;
		task->dropping = dropping > task->dropping ? dropping : task->dropping;
		if (!drop_spans(task))
			task_withdraw(task);
	}
}

void threads_stop(void)
{
	for (struct task *task = process->tasks; task; task = task->next)
		if (task->thread)
			meters_close(&task->thread->meters);
}
