/*
 * Faults of moved instructions.
 *
 * A handler may go by the address of the instruction that faulted: to throw from it, to look it up
 * in a table, or to skip it. So the kernel is given a *thunk* in place of each handler for faults.
 * The thunk changes an address in a trampoline to the instruction's own, and jumps to the handler,
 * so that it leaves no frame behind:
 *
 *	fault in a copy -> thunk -> handler -> libc's restorer -> the copy again
 *			   copy to original    original to copy
 *
 * The original address may lie inside a patch, so it must be changed back before the thread goes on
 * there. For that the restorer gets a probe, as any return address can, at the first such fault.
 *
 * A thunk stands for one handler for good, and sigaction() gives the target its handler back.
 * That of SIGSYS has one too: see user_dispatch.c. With soft events all do: see soft.h.
 */
#include "faults.h"

#include "patched_code.h"
#include "preemption.h"
#include "soft.h"
#include "task.h"
#include "user_dispatch.h"

#include <signal.h>

/* With the two signals of which libc uses one to cancel a thread: that unwinds, as a throw does. */
#define WRAPPED                                                                                    \
	(1UL << SIGSEGV | 1UL << SIGBUS | 1UL << SIGFPE | 1UL << SIGILL | 1UL << 32 | 1UL << 33)
#define SIGNALS 64

/* As the system call takes it. */
struct disposition {
	uint64_t handler, flags, restorer, mask;
};

/* signals.S */
extern const char fault_thunks[] __attribute__((visibility("hidden")));
extern const char own_restorer[] __attribute__((visibility("hidden")));
__attribute__((visibility("hidden"))) uint64_t
fault_arrives(unsigned thunk, siginfo_t *info, struct signal_frame *frame, unsigned signal);

static uint64_t handlers[FAULT_THUNKS];

static bool is_fault(unsigned signal)
{
	return signal < SIGNALS && WRAPPED >> signal & 1;
}

static bool is_preemption(unsigned signal)
{
	return signal == SIGURG && has_go_runtime;
}

static bool has_thunk(unsigned signal)
{
	return is_fault(signal) || is_preemption(signal) || signal == SIGSYS ||
	       (signal <= SIGNALS && counts_in_software());
}

static uint64_t handler_behind(uint64_t address)
{
	uint64_t thunk = (address - (uintptr_t)fault_thunks) / FAULT_THUNK_BYTES;

	return thunk < FAULT_THUNKS ? handlers[thunk] : address;
}

static uint64_t thunk_before(uint64_t handler)
{
	if (handler <= (uintptr_t)SIG_IGN || handler_behind(handler) != handler)
		return handler;
	for (unsigned i = 0; i < FAULT_THUNKS; i++)
		if (SWAP_IF(handlers[i], 0, handler) || LOAD(handlers[i]) == handler)
			return (uintptr_t)fault_thunks + (uint64_t)i * FAULT_THUNK_BYTES;
	if (counts_in_software())
		report_gap(GP_SOFT_GAP_SIGNAL);
	return handler;
}

static long exchange(int signal, const struct disposition *new, struct disposition *old)
{
	return SYSCALL(rt_sigaction, signal, (long)new, (long)old, sizeof(old->mask));
}

/* Another thread may set a handler between the two calls. Then that one is put back. */
static void replace_handler(int signal, uint64_t (*replacement)(uint64_t))
{
	struct disposition wanted, found;
	uint64_t expected;

	if (exchange(signal, NULL, &wanted))
		return;
	expected = wanted.handler;
	wanted.handler = replacement(expected);
	while (wanted.handler != expected && !exchange(signal, &wanted, &found) &&
	       found.handler != expected) {
		expected = wanted.handler;
		wanted = found;
		wanted.handler = replacement(found.handler);
	}
}

static void replace_handlers(uint64_t (*replacement)(uint64_t))
{
	for (int signal = 1; signal <= SIGNALS; signal++)
		if (has_thunk(signal))
			replace_handler(signal, replacement);
}

void faults_start(void)
{
	replace_handlers(thunk_before);
}

void faults_stop(void)
{
	replace_handlers(handler_behind);
}

static void after_sigaction(unsigned signal, uint64_t given, struct disposition *old)
{
	if (old)
		old->handler = handler_behind(old->handler);
	if (given && !LOAD(resident->leaving))
		replace_handler((int)signal, thunk_before);
}

void faults_after_sigaction(struct hit *hit)
{
	unsigned signal = *hit_system_call_argument(hit, 0);

	if (!hit_result(hit) && has_thunk(signal))
		after_sigaction(signal, *hit_system_call_argument(hit, 1),
				as_pointer(*hit_system_call_argument(hit, 2)));
}

/* A call that fails here is left to fail again, in the same way, for the target. */
bool faults_stand_in_for_sigaction(const uint64_t arguments[6])
{
	unsigned signal = arguments[0];

	if (!has_thunk(signal))
		return false;
	learn_of_filters();
	if (SYSCALL(sched_yield, 0)) {
		if (counts_in_software() && arguments[1])
			report_gap(GP_SOFT_GAP_SIGNAL);
		return false;
	}
	if (SYSCALL(rt_sigaction, signal, (long)arguments[1], (long)arguments[2],
		    (long)arguments[3]))
		return false;
	after_sigaction(signal, arguments[1], as_pointer(arguments[2]));
	return true;
}

static __attribute__((noinline)) void show_original(siginfo_t *info, struct signal_frame *frame,
						    uint64_t pc, const struct moved *moved)
{
	struct hit hit = { .registers[STACK_POINTER] = (uintptr_t)frame };
	uint64_t *restorer = signal_frame_restorer(frame);

	/*
	 * No unwinder can pass the agent's own, so that is the last resort. Once the patch is out,
	 * the thread can go on at the original address.
	 */
	if (moved_from(moved->original).original && !moved_from(*restorer).original &&
	    !watch_return(task_find(&hit), *restorer))
		*restorer = (uintptr_t)own_restorer;
	if (moved->pushed_at && pc == moved->copy + moved->pushed_at)
		frame->sp += sizeof(uint64_t);
	if (info->si_addr == as_pointer(pc))
		info->si_addr = as_pointer(moved->original);
	/* This tells faults_resume() whether the probes before the instruction have fired. */
	frame->unused = pc == moved->probes ? 0 : moved->original;
	frame->pc = moved->original;
}

static struct moved faulting_instruction(uint64_t pc)
{
	struct moved moved = moved_to(pc);

	if (moved.original && (pc == moved.copy || pc == moved.copy + moved.pushed_at))
		return moved;
	/* The injector may have moved the thread between a fault and the signal for it. */
	return moved_starting_at(pc);
}

/* `frame` is NULL where it was not the kernel that called. Returns the handler. */
uint64_t fault_arrives(unsigned thunk, siginfo_t *info, struct signal_frame *frame, unsigned signal)
{
	uint64_t instead = frame && signal == SIGSYS ? user_dispatch_intercept(info, frame) : 0, pc;
	struct soft_cache *cache;
	struct moved moved = { 0 };

	if (instead)
		return instead;
	cache = frame && counts_in_software() ? soft_interrupt(info, frame) : NULL;
	/* It is read once, since the injector may move it at any moment. */
	pc = frame ? LOAD(frame->pc) : 0;
	if (frame && is_fault(signal))
		moved = faulting_instruction(pc);
	else if (frame && is_preemption(signal))
		moved = preemption_arrives(frame, &pc);
	if (moved.original)
		show_original(info, frame, pc, &moved);
	return cache ? soft_enter_handler(cache, handlers[thunk]) : handlers[thunk];
}

void faults_resume(struct signal_frame *frame)
{
	struct moved moved = moved_from(frame->pc);

	if (moved.original)
		frame->pc = frame->unused == frame->pc ? moved.copy : moved.probes;
}
