/*
 * Stubs: return addresses that lead through the agent.
 *
 * They are for spans whose last `ret` has no probe, as after a tail call into another library. A
 * stub is never reused, so no shadow stack has to follow longjmp(), coroutines or vfork().
 */
#include "agent.h"
#include "x86_64/offsets.h"

#define MOST_TRIES 64
#define LONGEST_CALL 7

extern const char stubs[] __attribute__((visibility("hidden")));
uint64_t stub_returns[STUBS];

/*
 * Not every symbol is reached by a call: at a program's entry, the top of the stack is argc. Code
 * that belongs to no object (a JIT's) must end in something like a call.
 */
static bool is_return_address(uint64_t address)
{
	uint8_t before[LONGEST_CALL];

	if (modules_name_address(address) != address)
		return true;
	if (read_safely(before, address - sizeof(before), sizeof(before)) != sizeof(before))
		return false;
	for (unsigned i = 0; i + 1 < sizeof(before); i++)
		if (before[i] == 0xff && (before[i + 1] & 0x38) == 0x10)
			return true;
	return before[sizeof(before) - 5] == 0xe8;
}

uint64_t stub_for(uint64_t return_address)
{
	uint64_t hash = return_address * 0x9e3779b97f4a7c15 >> 40;

	for (unsigned i = 0; i < MOST_TRIES; i++) {
		uint64_t stub = (hash + i) % STUBS;

		if (!LOAD(stub_returns[stub])) {
			if (!is_return_address(return_address))
				return 0;
			SWAP_IF(stub_returns[stub], 0, return_address);
		}
		if (LOAD(stub_returns[stub]) == return_address)
			return (uintptr_t)stubs + stub * STUB_BYTES;
	}
	return 0;
}

uint64_t undiverted(uint64_t address)
{
	uint64_t stub = (address - (uintptr_t)stubs) / STUB_BYTES;

	return stub < STUBS ? stub_returns[stub] : address;
}

int hide_stubs(uint64_t *frames, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++)
		if (undiverted(frames[i]) == frames[i])
			frames[kept++] = frames[i];
	return kept;
}
