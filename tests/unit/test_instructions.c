/* The decoders and the analysis of functions, held against objdump on real libraries. */
#include "locate/body.h"
#include "symbols/objects.h"
#include "unit.h"

#include <string.h>

struct library {
	const char *objdump, *path;
	const char *returns[3], *calls[3];
};

static const struct library x86_64 = { "x86_64-linux-gnu-objdump",
				       "/lib/x86_64-linux-gnu/libgcc_s.so.1",
				       { "ret", "repz ret" },
				       { "call" } };
static const struct library arm64 = { "aarch64-linux-gnu-objdump",
				      "/usr/aarch64-linux-gnu/lib/libgcc_s.so.1",
				      { "ret" },
				      { "bl\t", "blr\t" } };

static bool starts_with_any(const char *text, const char *const *words)
{
	while (*words && !g_str_has_prefix(text, *words))
		words++;
	return *words;
}

/* `text` is "MNEMONIC OPERANDS", where a direct target reads "1234 <name+0x12>". */
static void check_line(const struct library *library, const struct gp_instruction *ours,
		       const char *text)
{
	g_autofree char *target = g_strdup_printf("%jx <", (uintmax_t)ours->target);
	bool transfers = *text == 'j' || g_str_has_prefix(text, "b.") ||
			 g_str_has_prefix(text, "b\t") || g_str_has_prefix(text, "cb") ||
			 g_str_has_prefix(text, "tbz") || g_str_has_prefix(text, "tbnz");

	assert_int_equal(ours->flow == GP_FLOW_RETURN, starts_with_any(text, library->returns));
	assert_int_equal(gp_instruction_is_call(ours), starts_with_any(text, library->calls));
	assert_int_equal(gp_instruction_jumps_directly(ours), transfers && !strchr(text, '*'));
	if (ours->target)
		assert_non_null(strstr(text, target));
}

static void every_instruction_agrees_with_objdump(void **state)
{
	const struct library *library = *state;
	g_autofree char *command = g_strdup_printf("%s -d -j .text --no-show-raw-insn %s",
						   library->objdump, library->path);
	g_autoptr(gp_objects) objects = gp_objects_new();
	g_autofree char *output = NULL;
	struct gp_object *object = NULL;
	struct gp_body *body = NULL;
	g_autoptr(gp_error) error = gp_objects_open(objects, 0, library->path, &object);
	size_t checked = 0;

	if (error || !g_spawn_command_line_sync(command, &output, NULL, NULL, NULL)) {
		print_message("not checked: needs %s and %s\n", library->objdump, library->path);
		return;
	}
	for (char *rest = output, *line; (line = strsep(&rest, "\n"));) {
		uint64_t address = g_ascii_strtoull(line, &line, 16);
		struct gp_function *function = gp_function_at(object, address);

		if (!g_str_has_prefix(line, ":\t") || !function)
			continue;
		if (!body || body->function != function) {
			gp_body_free(body);
			body = gp_body_new(object, function);
		}
		assert_true(body->whole);
		assert_int_equal(gp_body_find(body, address)->address, address);
		check_line(library, gp_body_find(body, address), line + 2);
		checked++;
	}
	gp_body_free(body);
	assert_true(checked > 10000);
}

static const struct {
	const struct gp_isa *isa;
	const char *text, *bytes;
	size_t size;
	bool probeable, emulated, may_fault;
	uint32_t writes;
} cases[] = {
#define X86(text, bytes) &gp_isa_x86_64, text, bytes, sizeof(bytes) - 1
#define ARM(text, bytes) &gp_isa_arm64, text, bytes, 4
	{ X86("push %r12", "\x41\x54"), true, true, true, 1 << 7 },
	{ X86("endbr64", "\xf3\x0f\x1e\xfa"), true },
	{ X86("a marker", "\x66\x66\x66\x66\x90"), true, true },
	{ X86("mov %edi, %eax", "\x89\xf8"), true, false, false, 1 << 0 },
	{ X86("lea 1(%rdi), %rsi", "\x48\x8d\x77\x01"), true, false, false, 1 << 4 },
	{ X86("mov (%rdi), %dl", "\x8a\x17"), true, false, true, 1 << 1 },
	{ X86("div %rsi", "\x48\xf7\xf6"), true, false, true, 1 << 0 | 1 << 1 },
	{ X86("lock incl (%rdi)", "\xf0\xff\x07"), false, false, true },
	{ X86("vpbroadcastb, whose opcode is jp's", "\x62\xe2\x7d\x28\x7a\xc6"), false },
	{ X86("vzeroupper, whose opcode is ja's", "\xc5\xf8\x77"), false },
	{ X86("rep stosb", "\xf3\xaa"), false, false, true, 1 << 5 | 1 << 2 },
	{ X86("syscall", "\x0f\x05"), false, false, true, 1 << 2 | 1 << 11 },
	{ ARM("stp x29, x30, [sp, -16]!", "\xfd\x7b\xbf\xa9"), true, false, true, 1U << 31 },
	{ ARM("sub sp, sp, 32", "\xff\x83\x00\xd1"), true, false, false, 1U << 31 },
	{ ARM("cmp x0, 1", "\x1f\x04\x00\xf1"), true },
	{ ARM("adrp x3", "\x03\x00\x00\x90"), true, true, false, 1 << 3 },
	{ ARM("ldr x1, [x0], 8", "\x01\x84\x40\xf8"), true, false, true, 1 << 1 | 1 << 0 },
	{ ARM("paciasp", "\x3f\x23\x03\xd5"), true, false, false, 1 << 30 },
	{ ARM("svc 0", "\x01\x00\x00\xd4"), false, false, true, 1 << 0 },
};

static void probes_know_what_the_kernel_can_run(void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct gp_instruction got;

		assert_true(cases[i].isa->decode((const uint8_t *)cases[i].bytes, cases[i].size,
						 0x1000, &got));
		if (got.length != cases[i].size || got.probeable != cases[i].probeable ||
		    got.emulated != cases[i].emulated || got.may_fault != cases[i].may_fault ||
		    got.writes != cases[i].writes)
			fail_msg("%s is misread", cases[i].text);
	}
}

static void note_target(void *targets, uint64_t target)
{
	g_array_append_val((GArray *)targets, target);
}

static void a_far_jump_is_found_wherever_it_lies(void **state)
{
	static const uint8_t jumps[][6] = { { 0x90, 0xe9, 7 },
					    { 0x90, 0xe8, 7 },
					    { 0x0f, 0x85, 7 } };

	for (size_t size = 6; size < 50; size++) {
		for (size_t at = 0; at + 6 <= size; at++) {
			g_autoptr(GArray) targets = g_array_new(FALSE, FALSE, sizeof(uint64_t));
			g_autofree uint8_t *code = g_malloc0(size);

			memcpy(code + at, jumps[(size + at) % 3], 6);
			gp_isa_x86_64.scan_far_jumps(code, size, 0x1000, note_target, targets);
			assert_int_equal(targets->len, 1);
			assert_int_equal(g_array_index(targets, uint64_t, 0), 0x1000 + at + 6 + 7);
		}
	}
}

static void arm64_code_has_its_text(void **state)
{
	static const uint8_t add[] = { 0x20, 0x00, 0x02, 0x8b };
	char text[64];

	gp_isa_arm64.format(add, sizeof(add), 0x1000, text, sizeof(text));
	assert_string_equal(text, "add x0, x1, x2");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_prestate(every_instruction_agrees_with_objdump, (void *)&x86_64),
		cmocka_unit_test_prestate(every_instruction_agrees_with_objdump, (void *)&arm64),
		cmocka_unit_test(a_far_jump_is_found_wherever_it_lies),
		cmocka_unit_test(arm64_code_has_its_text),
		cmocka_unit_test(probes_know_what_the_kernel_can_run),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
