#include "engine/inline/inject/positions.h"

#include "base/array.h"
#include "engine/inline/inject/transfers.h"
#include "linux/maps.h"

#include <signal.h>
#include <sys/uio.h>

#define SEARCHED_STACK_BYTES (UINT64_C(1) << 20)
#define MOST_SIGNAL_STACKS 4
#define CONTEXT_OFFSET offsetof(ucontext_t, uc_mcontext)

struct gp_positions {
	struct gp_tracee *tracee;
	GArray *list;
	GArray *restorers; /* uint64_t: where running handlers will return to */
	uint64_t transfer_code;
};

static uint64_t end_of_mapping(const GArray *maps, uint64_t address)
{
	size_t after = gp_first_from(maps->data, maps->len, sizeof(struct gp_vma), address + 1);

	return after ? MAX(g_array_index(maps, struct gp_vma, after - 1).end, address) : address;
}

/* The kernel puts the floating-point state right above the frame that points to it. */
static bool is_signal_frame(const mcontext_t *context, uint64_t address)
{
	return (uint16_t)context->gregs[REG_CSGSFS] == GP_USER_CODE_SEGMENT &&
	       (uintptr_t)context->fpregs - address < GP_PAGE_BYTES &&
	       (uintptr_t)context->fpregs % 64 == 0;
}

/*
 * Go keeps all its stacks side by side, so a search runs on into signal stacks, and finds the
 * frames of signals that are long over. Each frame says where its thread's signal stack is.
 */
static bool is_on_another_stack(const ucontext_t *frame, uint64_t address, uint64_t sp)
{
	uint64_t start = (uintptr_t)frame->uc_stack.ss_sp, bytes = frame->uc_stack.ss_size;

	return address - start < bytes && sp - start >= bytes;
}

static void add_transfer_return(struct gp_positions *positions, uint64_t pc, uint64_t sp)
{
	struct gp_position position = { .saved_at = gp_transfer_return_at(positions->transfer_code,
									  pc, sp) };

	if (!position.saved_at || !gp_tracee_read(positions->tracee, position.saved_at,
						  &position.address, sizeof(position.address)))
		return;
	position.first_address = position.address;
	g_array_append_val(positions->list, position);
}

/* Returns the stack pointer of a frame that came from another stack; or 0. */
static uint64_t search_stack(struct gp_positions *positions, const GArray *maps, uint64_t sp,
			     char *buffer)
{
	uint64_t start = sp & -sizeof(uint64_t), elsewhere = 0;
	uint64_t bytes = MIN(end_of_mapping(maps, start) - start, SEARCHED_STACK_BYTES);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec ours = { buffer, bytes }, theirs = { (void *)start, bytes };

	if (process_vm_readv(gp_tracee_tid(positions->tracee), &ours, 1, &theirs, 1, 0) !=
		    (ssize_t)bytes &&
	    !gp_tracee_read(positions->tracee, start, buffer, bytes))
		return 0;
	for (uint64_t at = CONTEXT_OFFSET; at + sizeof(mcontext_t) <= bytes;
	     at += sizeof(uint64_t)) {
		const char *frame = buffer + at - CONTEXT_OFFSET;
		const mcontext_t *context = (const mcontext_t *)(buffer + at);
		struct gp_position position = { context->gregs[REG_RIP], context->gregs[REG_RIP] };

		if (G_LIKELY(!is_signal_frame(context, start + at)) ||
		    is_on_another_stack((const ucontext_t *)frame, start + at, sp))
			continue;
		if (frame > buffer)
			g_array_append_vals(positions->restorers, frame - sizeof(uint64_t), 1);
		position.saved_at = start + at + offsetof(mcontext_t, gregs[REG_RIP]);
		g_array_append_val(positions->list, position);
		add_transfer_return(positions, context->gregs[REG_RIP], context->gregs[REG_RSP]);
		if (!elsewhere && context->gregs[REG_RSP] - start >= bytes)
			elsewhere = context->gregs[REG_RSP];
	}
	return elsewhere;
}

struct gp_positions *gp_positions_find(struct gp_tracee *tracee, const GArray *maps)
{
	struct gp_positions *positions = g_new(struct gp_positions, 1);
	g_autofree char *buffer = g_malloc(SEARCHED_STACK_BYTES);

	*positions = (struct gp_positions){ tracee, GP_ARRAY_OF(struct gp_position),
					    GP_ARRAY_OF(uint64_t),
					    gp_transfer_code_at(gp_vdso_in(maps)) };
	GP_EACH(struct gp_held_thread, thread, gp_tracee_threads(tracee)) {
		bool restarts = gp_thread_will_restart(thread);
		uint64_t address = thread->registers.rip - (restarts ? GP_SYSCALL_BYTES : 0);
		struct gp_position position = { address, address, restarts, thread };
		uint64_t sp = thread->registers.rsp;

		g_array_append_val(positions->list, position);
		add_transfer_return(positions, address, sp);
		position.address = position.first_address -= GP_SYSCALL_BYTES;
		if (thread->blocked) /* its system call may yet be restarted */
			g_array_append_val(positions->list, position);
		for (unsigned i = 0; sp && i < MOST_SIGNAL_STACKS; i++)
			sp = search_stack(positions, maps, sp, buffer);
	}
	return positions;
}

void gp_positions_free(struct gp_positions *positions)
{
	g_array_unref(positions->list);
	g_array_unref(positions->restorers);
	g_free(positions);
}

GArray *gp_positions_list(const struct gp_positions *positions)
{
	return positions->list;
}

void gp_positions_commit(struct gp_positions *positions)
{
	GP_EACH(struct gp_position, position, positions->list) {
		if (position->address == position->first_address)
			continue;
		position->first_address = position->address;
		if (position->thread) {
			position->thread->registers.rip =
				position->address + (position->restarts ? GP_SYSCALL_BYTES : 0);
			gp_thread_commit(position->thread);
		} else {
			gp_tracee_write(positions->tracee, position->saved_at, &position->address,
					sizeof(position->address));
		}
	}
}

bool gp_positions_reach(const struct gp_positions *positions, uint64_t start, uint64_t bytes)
{
	GP_EACH(struct gp_position, position, positions->list)
		if (position->address - start < bytes)
			return true;
	GP_EACH(const uint64_t, restorer, positions->restorers)
		if (*restorer - start < bytes)
			return true;
	return false;
}
