/*
 * Stubs: return addresses that lead through the agent.
 *
 * They are for spans whose last `ret` has no probe, as after a tail call into another library. A
 * stub is never reused, so no shadow stack has to follow longjmp(), coroutines or vfork().
 */
#include "agent.h"
#include "offsets.h"

#define MOST_TRIES 64

extern const char stubs[] __attribute__((visibility("hidden")));
uint64_t stub_returns[STUBS];

uint64_t stub_for(uint64_t return_address)
{
	uint64_t hash = return_address * 0x9e3779b97f4a7c15 >> 40;

	for (unsigned i = 0; i < MOST_TRIES; i++) {
		uint64_t stub = (hash + i) % STUBS;

		if (!LOAD(stub_returns[stub]))
			SWAP_IF(stub_returns[stub], 0, return_address);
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
