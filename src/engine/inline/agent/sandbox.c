/*
 * System calls that cannot trip the target's seccomp filters.
 *
 * The agent copies each filter as the target hands it to libc, and runs them all on each of its own
 * calls first. A filter that is installed behind libc's back shows in the number that gateprof
 * reads from /proc with every reply; from then on the agent makes no call but futex().
 */
#include "agent.h"
#include "filter.h"

#include <errno.h>
#include <sys/mman.h>

#define MOST_FILTERS 64
#define MOST_STEPS 32768       /* the kernel's own limit, over all filters */
#define MOST_PASSED_STEPS 7000 /* what fits in an environment variable */

static struct sock_filter steps[MOST_STEPS];
static struct {
	uint32_t first, count; /* `count` is written last */
} filters[MOST_FILTERS];
static uint32_t n_filters, n_steps;
static uint32_t calls_under_way;
static bool blind, forbidden;

extern const char after_syscall[] __attribute__((visibility("hidden")));

static __attribute__((noinline)) bool allowed(long number, const long arguments[6])
{
	struct seccomp_data call = { .nr = (int)number,
				     .arch = MACHINE_AUDIT_ARCH,
				     .instruction_pointer = (uintptr_t)after_syscall };

	if (LOAD(forbidden) || (LOAD(blind) && number != SYS_futex))
		return false;
	for (unsigned i = 0; i < 6; i++)
		call.args[i] = arguments[i];
	for (unsigned i = 0; i < LOAD(n_filters) && i < MOST_FILTERS; i++) {
		unsigned count = LOAD(filters[i].count);

		if (!filter_allows(&steps[filters[i].first], count, &call))
			return false;
	}
	return true;
}

long agent_syscall(long number, const long arguments[6])
{
	long result = -EPERM;

	FETCH_ADD(calls_under_way, 1);
	if ((!LOAD(n_filters) && !LOAD(forbidden) && !LOAD(blind)) || allowed(number, arguments))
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

void sandbox_forbid_all(void)
{
	STORE(forbidden, true);
}

/* Room for a filter's steps, which binds once `filters[*index].count` is set; or NULL. */
static struct sock_filter *reserve(unsigned count, unsigned *index)
{
	unsigned first = FETCH_ADD(n_steps, count);

	*index = FETCH_ADD(n_filters, 1);
	if (*index >= MOST_FILTERS || first + count > MOST_STEPS) {
		sandbox_forbid_all();
		return NULL;
	}
	filters[*index].first = first;
	return &steps[first];
}

void sandbox_add(uint64_t program)
{
	const struct sock_fprog *given = as_pointer(program);
	struct sock_filter *copy;
	unsigned index;

	/* Libraries find out what the kernel supports by making calls that must fail. */
	if (!seems_readable(program, sizeof(*given)) || !given->len || given->len > BPF_MAXINSNS ||
	    !seems_readable((uintptr_t)given->filter, sizeof(*copy)))
		return;
	copy = reserve(given->len, &index);
	if (copy) {
		memcpy(copy, given->filter, given->len * sizeof(*copy));
		STORE(filters[index].count, given->len);
	}
	let_calls_finish();
}

void sandbox_expect(unsigned count)
{
	if (count > LOAD(n_filters))
		STORE(blind, true);
}

/* The loader itself needs the other calls that starting takes. */
bool sandbox_allows_start(void)
{
	const long patch[6] = { PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC };
	const long share[6] = { 0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, 3 };
	const long wipe[6] = { PAGE, PAGE, MADV_WIPEONFORK };
	const long none[6] = { 0 };

	return n_steps <= MOST_PASSED_STEPS && allowed(SYS_mprotect, patch) &&
	       allowed(SYS_mmap, share) && allowed(SYS_madvise, wipe) && allowed(SYS_gettid, none);
}

size_t sandbox_text_length(void)
{
	return (size_t)MOST_FILTERS * 8 + MOST_PASSED_STEPS * 2 * sizeof(steps[0]);
}

char *sandbox_put(char *end)
{
	unsigned total = 0;

	for (unsigned i = 0; i < n_filters && i < MOST_FILTERS; i++) {
		unsigned count = LOAD(filters[i].count);

		total += count;
		if (total > MOST_PASSED_STEPS)
			break;
		end = put_text(put_number(end, count), ",");
		end = put_text(put_hex(end, &steps[filters[i].first], count * sizeof(steps[0])),
			       ",");
	}
	return end;
}

void sandbox_take(const char *text)
{
	while (*text) {
		unsigned index, count = take_number(&text);
		struct sock_filter *copy = count <= BPF_MAXINSNS ? reserve(count, &index) : NULL;

		if (!copy || !take_hex(&text, copy, count * sizeof(*copy)))
			return;
		filters[index].count = count;
	}
}
