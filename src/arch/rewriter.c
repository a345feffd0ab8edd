#include "arch/rewriter.h"

struct gp_machine_code *gp_machine_code_new(void)
{
	static const uint8_t entries[GP_ENTRIES * sizeof(uint64_t)];
	struct gp_machine_code *code = g_new0(struct gp_machine_code, 1);

	code->bytes = g_byte_array_append(g_byte_array_new(), entries, sizeof(entries));
	code->fixups = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	code->patches = g_array_new(FALSE, FALSE, sizeof(struct gp_patch));
	code->moved = g_array_new(FALSE, FALSE, sizeof(struct gp_moved));
	return code;
}

void gp_machine_code_free(struct gp_machine_code *code)
{
	if (!code)
		return;
	g_byte_array_unref(code->bytes);
	g_array_unref(code->fixups);
	g_array_unref(code->patches);
	g_array_unref(code->moved);
	g_free(code);
}
