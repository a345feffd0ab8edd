#include "engine/kernel/stubs.h"

#ifdef __x86_64__
#define EMULATED "push %rax; pop %rax"
#define STEPPED "lea 1(%rax), %rax"
#define LONG_NOP "nopl (%rax)"
#define CALL(name) "call gp_stub_" #name "\n"
#define ENTER ""
#define LEAVE ""
#else
#define EMULATED "b 1f; 1:"
#define STEPPED "add x9, x9, #0"
#define LONG_NOP "nop"
#define CALL(name) "bl gp_stub_" #name "\n"
#define ENTER "str x30, [sp, #-16]!\n"
#define LEAVE "ldr x30, [sp], #16"
#endif

#define STUB(name, code)                                                                           \
	__asm__(".pushsection .text\n.balign 16\n"                                                 \
		".globl gp_stub_" #name "\n.hidden gp_stub_" #name "\n"                            \
		".type gp_stub_" #name ", %function\n"                                             \
		"gp_stub_" #name ":\n" code "\nret\n"                                              \
		".size gp_stub_" #name ", . - gp_stub_" #name "\n.popsection")

#define THEN(name) CALL(name) CALL(emulated)

STUB(emulated, EMULATED);
STUB(stepped, STEPPED);
STUB(long_nop, LONG_NOP);
STUB(return, "");
STUB(emulated_hijack, EMULATED);
STUB(stepped_hijack, STEPPED);
STUB(run_plain, ENTER THEN(emulated) THEN(stepped) THEN(long_nop) THEN(return ) LEAVE);
STUB(run_hijacked, ENTER THEN(emulated_hijack) THEN(stepped_hijack) LEAVE);
