/*
 * Probes at return addresses, for spans whose last `ret` has no probe, as after a tail call into
 * another library.
 *
 * The return address on the stack is never changed: garbage collectors, loggers and dlsym() read
 * it. Instead gateprof patches the caller, the first time that a span would return there. The agent
 * only remembers the answers. It checks each against the code, so that an answer cannot outlive its
 * patch when a library is unloaded or the gates change.
 */
#include "patched_code.h"
#include "soft.h"
#include "task.h"

#define SLOTS 8192
#define MOST_TRIES 32
#define MOST_RETURNS 16 /* in a row, that a span is taken through */

enum {
	UNKNOWN,
	PATCHED,
	REFUSED
};

union answer {
	struct {
		uint8_t state;
		int16_t distance; /* from the return address to the jump that leads to its probe */
		uint32_t jump;	  /* what that jump looks like */
	};
	uint64_t word;
};

static struct slot {
	uint64_t address, answer;
} slots[SLOTS];

/* A full table costs only time: a slot is taken over, and its address is asked about again. */
static struct slot *slot_of(uint64_t address)
{
	uint64_t hash = address * 0x9e3779b97f4a7c15 >> 40;
	struct slot *slot;

	for (unsigned i = 0; i < MOST_TRIES; i++) {
		slot = &slots[(hash + i) % SLOTS];
		if (!LOAD(slot->address))
			SWAP_IF(slot->address, 0, address);
		if (LOAD(slot->address) == address)
			return slot;
	}
	STORE(slot->answer, 0);
	STORE(slot->address, address);
	return slot;
}

/* Whether this process has all the patches that gateprof has made for an object. */
static bool is_up_to_date(uint64_t object)
{
	EACH_MODULE(module)
	{
		const struct gp_patch_set *last = in_control(module->applied);

		if (first_set(module) && first_set(module)->object == object &&
		    (!module->applied || LOAD(last->next)))
			return false;
	}
	return true;
}

/* With `catch_up`, the process is stopped and given the patches that it lacks. */
static bool request_probe(uint64_t caller, bool catch_up, struct gp_reply *reply)
{
	struct gp_request *request = request_new(GP_ASK_RETURN);

	if (!request)
		return false;
	request->biases[0] = caller;
	request->biases[1] = catch_up;
	return request_send(request, reply);
}

static union answer ask(uint64_t address)
{
	uint64_t caller = modules_name_address(address);
	struct gp_reply reply;
	uint32_t jump;

	/* Code that is in no object may move, or be thrown away. */
	if (caller == address)
		return (union answer){ .state = REFUSED };
	process_admit_injector();
	/* Another process has often asked first, and then one stop brings all its probes. */
	if (!request_probe(caller, false, &reply) ||
	    (reply.patched && !is_up_to_date(caller >> GP_CALLER_OBJECT_SHIFT) &&
	     !request_probe(caller, true, &reply)))
		return (union answer){ .state = UNKNOWN };
	jump = reply.patched ? jump_at(address + reply.distance) : 0;
	return (union answer){ { jump ? PATCHED : REFUSED, reply.distance, jump } };
}

static void ask_for_slot(void *argument)
{
	struct slot *question = argument;

	question->answer = ask(question->address).word;
}

bool is_return_watched(uint64_t address)
{
	return (union answer){ .word = LOAD(slot_of(address)->answer) }.state == PATCHED;
}

bool watch_return(struct task *task, uint64_t address)
{
	struct slot *slot = slot_of(address);
	union answer answer = { .word = LOAD(slot->answer) };

	if (answer.state == UNKNOWN ||
	    (answer.state == PATCHED && jump_at(address + answer.distance) != answer.jump)) {
		struct slot question = { address };

		on_agent_stack(task, ask_for_slot, &question);
		STORE(slot->answer, answer.word = question.answer);
	}
	return answer.state == PATCHED;
}

/*
 * A caller that is only `call f; ret` may have no room for a probe, with the next function right
 * behind it. The span can then end one instruction later, where that caller returns to.
 */
bool watch_call_end(struct task *task, uint64_t *frame, uint64_t *return_address)
{
	uint64_t address = *return_address, sp = *frame;

	for (unsigned steps = 0; !watch_return(task, address); steps++)
		if (steps == MOST_RETURNS || modules_name_address(address) == address ||
		    is_on_goroutine(sp) || !step_over_return(&address, &sp))
			return false;
	if (sp != *frame && counts_in_software())
		report_gap(GP_SOFT_GAP_LATE_END);
	*frame = sp;
	*return_address = address;
	return true;
}
