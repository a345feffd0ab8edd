#include "arch/x86_64/rewriter/go_code.h"

#include "symbols/go.h"

#include <Zydis/Zydis.h>
#include <string.h>

/*
 * The function that switches to a goroutine starts by storing its descriptor, in one of three ways:
 *
 *	mov %rdx, %fs:OFFSET
 *	mov $OFFSET, %rcx;         mov %rdx, %fs:(%rcx)		in a position-independent program
 *	mov OFFSET_AT(%rip), %rcx; mov %rdx, %fs:(%rcx)		in a library
 */
static void find_slot(struct gp_object *object, void *state)
{
	const struct gp_go_function *gogo = gp_go_function_named(object, "gogo");
	const uint8_t *code = gogo ? gp_object_bytes(object, gogo->address, gogo->size) : NULL;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	const ZydisDecodedOperand *to = &operands[0], *from = &operands[1];
	struct gp_goroutine_slot *slot = state;
	ZydisDecodedInstruction first;
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!code ||
	    !ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, gogo->size, &first, operands)) ||
	    first.mnemonic != ZYDIS_MNEMONIC_MOV)
		return;
	if (to->type == ZYDIS_OPERAND_TYPE_MEMORY && to->mem.segment == ZYDIS_REGISTER_FS)
		slot->offset = (int32_t)to->mem.disp.value;
	else if (from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		slot->offset = (int32_t)from->imm.value.s;
	else if (from->type == ZYDIS_OPERAND_TYPE_MEMORY && from->mem.base == ZYDIS_REGISTER_RIP)
		slot->offset_at = gogo->address + first.length + from->mem.disp.value;
}

struct gp_goroutine_slot gp_goroutine_slot(struct gp_object *object)
{
	static const struct gp_state_type type = { sizeof(struct gp_goroutine_slot), find_slot };

	return *(const struct gp_goroutine_slot *)gp_object_state(object, &type);
}

const char *gp_go_refusal(struct gp_object *object, const struct gp_function *function)
{
	const struct gp_go_function *go = gp_go_function_at(object, function->address);
	struct gp_goroutine_slot slot = gp_goroutine_slot(object);

	if (!go || (!slot.offset && !slot.offset_at))
		return "its Go runtime is older than 1.17, or has no table of functions";
	/* Some of these run before the thread has a slot, and others end the runtime's stack walks.
	 */
	if (go->is_outermost || g_str_has_prefix(go->name, "_rt0_") ||
	    !strcmp(go->name, "runtime.settls"))
		return "it starts a thread or a stack of Go's";
	return NULL;
}

/* The runtime's unrolled loops have no frame, so their caller makes one for the profiler's sake. */
bool gp_go_call_keeps_frame_pointer(struct gp_object *object, uint64_t target)
{
	const struct gp_go_function *callee = gp_go_function_at(object, target);

	return callee && g_str_has_prefix(callee->name, "runtime.duff");
}
