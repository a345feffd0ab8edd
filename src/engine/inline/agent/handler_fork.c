/*
 * A fork in a signal handler that has interrupted the agent.
 *
 * The kernel copies no perf event's pages to a child. A child that returns from the handler goes on
 * in the middle of a probe, which is about to read them. So such a fork is made through a detour,
 * in which the child first maps plain memory in their place. Its next probe then finds that it is
 * a new process, as after any fork.
 */
#include "soft.h"
#include "thread.h"

#include <sys/mman.h>

#define SEARCHED_PAGES 4
#define USER_CODE_SEGMENT 0x33

/* fork.S */
extern const char fork_detour[] __attribute__((visibility("hidden")));
extern const char return_from_wrapper[] __attribute__((visibility("hidden")));
__attribute__((visibility("hidden"))) void child_of_handler_starts(struct task *task);

/* In a signal frame, the flags and the code segment follow the program counter. */
static bool is_frame_in_agent(const uint64_t *word)
{
	return word[0] - (uintptr_t)__ehdr_start < (uint64_t)(etext - __ehdr_start) &&
	       (uint16_t)word[2] == USER_CODE_SEGMENT;
}

/* A probe has found its thread a few instructions before it says that it is running. */
static bool has_frame_in_agent(uint64_t sp)
{
	uint64_t end = (sp | (GP_PAGE_BYTES - 1)) + 1;
	char byte;

	for (unsigned i = 0; i < SEARCHED_PAGES && read_safely(&byte, end, 1) == 1; i++)
		end += GP_PAGE_BYTES;
	for (uint64_t at = sp & -8UL; at + 3 * sizeof(uint64_t) <= end; at += sizeof(uint64_t))
		if (is_frame_in_agent(as_pointer(at)))
			return true;
	return false;
}

/* The probe that is running now has the innermost state, which is `current`. */
static bool has_interrupted_agent(const struct task *task, const struct thread *current,
				  const struct hit *hit)
{
	return current != task->thread || has_frame_in_agent(hit_sp(hit));
}

static void take_detour(struct task *task, struct hit *hit, uint64_t goes_on_at)
{
	hit->registers[RCX] = goes_on_at;
	hit->registers[R11] = (uintptr_t)task;
	hit->resume = (uintptr_t)fork_detour;
}

/* entry.S says what lies between a probe's return address and the probed instruction. */
#define REST_OF_PROBE_BYTES 15

void handler_expect_fork(struct task *task, const struct thread *current, struct hit *hit)
{
	const uint8_t *call = as_pointer(hit->resume + REST_OF_PROBE_BYTES);

	if (!task->is_set_up || call[0] != 0x0f || call[1] != 0x05 ||
	    !has_interrupted_agent(task, current, hit))
		return;
	take_detour(task, hit, (uintptr_t)call + 2);
}

/* The detour makes the call in place of all of syscall(), whose registers are free at its entry. */
void handler_expect_fork_by_wrapper(struct task *task, const struct thread *current,
				    struct hit *hit)
{
	uint64_t arguments[6];

	if (!task->is_set_up || !has_interrupted_agent(task, current, hit))
		return;
	for (unsigned i = 0; i < COUNT(arguments); i++)
		arguments[i] = hit_argument(hit, i);
	*hit_system_call_number(hit) = arguments[0];
	for (unsigned i = 1; i < COUNT(arguments); i++)
		*hit_system_call_argument(hit, i - 1) = arguments[i];
	take_detour(task, hit, (uintptr_t)return_from_wrapper);
}

/* The head stands where it was read last, so the probe sees nothing move. */
static void stand_in_for(const volatile struct perf_event_mmap_page *page, size_t size,
			 uint64_t head)
{
	struct perf_event_mmap_page *copy =
		page ? map_memory((uintptr_t)page, size, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1)
		     : NULL;

	if (copy)
		copy->data_head = head;
}

void child_of_handler_starts(struct task *task)
{
	const struct meters *meters = &task->thread->meters;

	/* The rest of the probe still writes to its parent's cells. */
	report_trouble(GP_TROUBLE_FORK_IN_PROBE);
	stand_in_for(meters->switches, RING_BYTES, meters->switches_head);
	for (const struct meter *meter = meters->list; meter < meters->list + meters->count;
	     meter++)
		stand_in_for(meter->page, RING_BYTES, meter->head);
	for (unsigned i = 0; meters->counters && i < control->counters.count; i++)
		stand_in_for(meters->counters->parts[i].page, GP_PAGE_BYTES, 0);
	for (struct thread *level = task->thread; level; level = level->inner)
		if (level->meters.counters)
			level->meters.counters->by_rdpmc = level->meters.counters->n_read = 0;
}
