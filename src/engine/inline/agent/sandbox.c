/*
 * System calls that cannot trip the target's seccomp filters.
 *
 * The agent copies each filter as the target hands it to libc, and runs them all on each of its own
 * calls first. The injector supplies those that were there before the agent. Any other shows in the
 * number that gateprof reads from /proc with every reply; from then on the agent makes no call but
 * futex().
 */
#include "agent.h"

#include <errno.h>

static uint32_t calls_under_way;
static bool blind, forbidden, distrusted, is_supervised;

extern const char after_syscall[] __attribute__((visibility("hidden")));

/* Kept apart, since it takes much stack and few processes have a filter. */
static __attribute__((noinline)) bool filters_allow(long number, const long arguments[6])
{
	return gp_filters_allow(&resident->filters, number, arguments, (uintptr_t)after_syscall);
}

static bool knows_all_filters(long number)
{
	return is_supervised || (!LOAD(forbidden) && !LOAD(resident->hides_filters) &&
				 (!LOAD(blind) || number == SYS_futex));
}

__attribute__((noinline)) long agent_syscall(long first, long second, long third, long fourth,
					     long fifth, long sixth, long number)
{
	const long arguments[6] = { first, second, third, fourth, fifth, sixth };
	long result = -EPERM;

	FETCH_ADD(calls_under_way, 1);
	if (knows_all_filters(number) &&
	    (!LOAD(resident->filters.n_filters) || filters_allow(number, arguments)))
		result = target_syscall(number, arguments);
	FETCH_ADD(calls_under_way, -1);
	return result;
}

/* A filter can bind other threads too. The wait is bounded: after fork() they are gone. */
static void let_calls_finish(void)
{
	for (unsigned i = 0; i < 1U << 20 && LOAD(calls_under_way); i++)
		__builtin_ia32_pause();
}

void sandbox_supervise(bool supervised)
{
	is_supervised = supervised;
}

void sandbox_forbid_all(void)
{
	STORE(forbidden, true);
}

void sandbox_add(uint64_t program)
{
	const struct sock_fprog *given = as_pointer(program);
	struct gp_filters *filters = &resident->filters;
	unsigned first, index;

	/* Libraries find out what the kernel supports by making calls that must fail. */
	if (!seems_readable(program, sizeof(*given)) || !given->len || given->len > BPF_MAXINSNS ||
	    !seems_readable((uintptr_t)given->filter, sizeof(*given->filter)))
		return;
	/* Until its count is set, the filter is empty and forbids everything. */
	first = FETCH_ADD(filters->n_steps, given->len);
	index = FETCH_ADD(filters->n_filters, 1);
	if (index >= GP_FILTERS || first + given->len > GP_FILTER_STEPS) {
		sandbox_forbid_all();
	} else {
		filters->list[index].first = first;
		memcpy(&filters->steps[first], given->filter, given->len * sizeof(*given->filter));
		STORE(filters->list[index].count, given->len);
	}
	let_calls_finish();
}

void sandbox_expect(unsigned count)
{
	if (count > LOAD(resident->filters.n_filters))
		STORE(blind, true);
}

void sandbox_distrust(void)
{
	STORE(distrusted, true);
}

void learn_of_filters(void)
{
	struct gp_request *request = LOAD(distrusted) ? request_new(GP_ASK_IDENTITY) : NULL;
	struct gp_reply reply;

	if (request)
		request_send(request, &reply);
}
