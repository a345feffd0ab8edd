/* Holds the agent's decoder against Zydis on seeded random bytes, and prints how many it took. */
#include "../../src/engine/inline/agent/x86_64/decode.c" /* NOLINT(bugprone-suspicious-include) */

#include <Zydis/Zydis.h>
#include <stdio.h>

static uint8_t random_byte(void)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	return state >> 56;
}

static bool agree(const struct instruction *ours, const ZydisDecodedInstruction *theirs)
{
	bool is_relative = theirs->attributes & ZYDIS_ATTRIB_IS_RELATIVE;
	bool is_direct = ours->flow >= FLOW_BRANCH && ours->flow <= FLOW_CALL;

	return ours->length == theirs->length && (ours->is_relative || is_direct) == is_relative &&
	       (ours->flow >= FLOW_BRANCH) ==
		       (theirs->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE) &&
	       (!ours->is_relative || ours->operand == theirs->raw.disp.value);
}

int main(void)
{
	static const uint8_t leads[] = { 0x0f, 0x0f, 0x66, 0xf3, 0x48, 0xc4, 0xc5, 0x62 };
	long taken = 0, wrong = 0;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	for (long round = 0; round < 1000000; round++) {
		uint8_t code[LONGEST_INSTRUCTION];
		ZydisDecodedInstruction theirs;
		struct instruction ours;

		for (unsigned i = 0; i < sizeof(code); i++)
			code[i] = i < round % 3 ? leads[random_byte() % sizeof(leads)]
						: random_byte();
		if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, NULL, code, sizeof(code),
							      &theirs)) ||
		    !decode(code, sizeof(code), &ours))
			continue;
		/* Zydis knows two branches of Knights Corner, which run on no x86-64. */
		if (theirs.mnemonic == ZYDIS_MNEMONIC_JKZD ||
		    theirs.mnemonic == ZYDIS_MNEMONIC_JKNZD)
			continue;
		taken++;
		if (!agree(&ours, &theirs) && wrong++ < 20)
			fprintf(stderr, "round %ld: %s\n", round,
				ZydisMnemonicGetString(theirs.mnemonic));
	}
	printf("%ld\n", taken);
	return wrong != 0;
}
