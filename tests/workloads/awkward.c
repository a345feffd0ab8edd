/*
 * x86-64 functions that are hard to patch. Each is called with 0 to 9, and the sums are printed.
 * None is followed by padding unless it says so.
 */
#include "workload.h"

#define FUNCTION(name, body)                                                                       \
	long name(long);                                                                           \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name                      \
		":\n.cfi_startproc\n" body "\n.cfi_endproc\n.size " #name ", . - " #name "\n")

long constant = 1000;
long (*pointer)(long);

FUNCTION(twice, "lea (%rdi,%rdi), %rax; nop; nop; ret");
FUNCTION(rip_relative, "mov constant(%rip), %rax; add %rdi, %rax; ret");
FUNCTION(rip_immediate, "cmpq $1000, constant(%rip); sete %al; movzbl %al, %eax; ret");
FUNCTION(short_branch, "test %edi, %edi; jz 1f; mov $7, %eax; ret; 1: mov $9, %eax; ret");
FUNCTION(counter_branch, "mov %edi, %ecx; jrcxz 1f; mov $7, %eax; ret; 1: mov $9, %eax; ret");
FUNCTION(call_first, "call twice; add $100000, %rax; ret");
FUNCTION(indirect_call_first, "call *pointer(%rip); add $100000, %rax; ret");
/* Returns how far from its own start its callee's return address lies. */
FUNCTION(whence, "mov (%rsp), %rax; nop; ret");
FUNCTION(call_is_seen, "push %rbx; call whence; lea call_is_seen(%rip), %rbx; sub %rbx, %rax;"
		       "pop %rbx; ret");
FUNCTION(branch_target, "endbr64; lea 1(%rdi), %rax; ret");
FUNCTION(loop_inside, "xor %eax, %eax; 1: add %edi, %eax; dec %edi; jns 1b; ret");
FUNCTION(loop_to_entry, "1: dec %rdi; jns 1b; mov $5, %eax; ret");
FUNCTION(lone_ret_targeted, "mov %edi, %eax; cmp $3, %edi; ja 1f; add $50, %eax; 1: ret");
FUNCTION(padded, "ret");
__asm__(".nops 8; .p2align 4");
FUNCTION(table_near_exit, "and $3, %edi; lea 9f(%rip), %rdx; movslq (%rdx,%rdi,4), %rcx;"
			  "add %rdx, %rcx; xor %eax, %eax; jmp *%rcx;"
			  "1: inc %eax; 2: inc %eax; 3: inc %eax; 4: ret;"
			  ".pushsection .rodata; .p2align 2; 9: .long 1b-9b, 2b-9b, 3b-9b, 4b-9b;"
			  ".popsection");
/* Three bytes, with room for a long jump only before them. */
FUNCTION(lender, "ret");
__asm__(".nops 7");
FUNCTION(borrower, "mov %edi, %eax; ret");
/* Its `ret` has room only for a short jump, and the nearest code that could make way is a loop. */
FUNCTION(tight_loop, "mov %rdi, %rax; lea -1(%rdi), %edx; test %edi, %edi; je 2f; .nops 6;"
		     "1: imul %rdi, %rax; add $1, %rax; sub $1, %edx; jae 1b; 2: ret; .nops 2");
/* As after the C runtime's frame_dummy: the padding lies in a symbol that has no size. */
__asm__(".type sizeless, @function\nsizeless: ret; .nops 7");
FUNCTION(after_sizeless, "lea 1(%rdi), %eax; ret");
/* As gcc -O1 packs them: the `ret` has no room for a probe, and nor has that of either caller. */
FUNCTION(plain, "lea 2(%rdi), %rax; ret");
FUNCTION(packed, "call plain; ret");
FUNCTION(packed_caller, "call packed; ret");
FUNCTION(packed_outermost, "call packed_caller; ret");
/* These two cannot be patched. */
FUNCTION(too_short, "ret");
FUNCTION(entered_from_outside, "nop; side_door: lea 3(%rdi), %rax; ret");
FUNCTION(intruder, "add $1000, %rdi; jmp side_door");

#define RUN(function)                                                                              \
	do {                                                                                       \
		long sum = 0;                                                                      \
		for (long i = 0; i < 10; i++)                                                      \
			sum += function(i);                                                        \
		printf("%s %ld\n", #function, sum);                                                \
	} while (0)

static long call_void(long (*function)(long), long value)
{
	function(value);
	return value;
}
#define PADDED(value) call_void(padded, value)
#define TOO_SHORT(value) call_void(too_short, value)

int main(void)
{
	pointer = twice;
	RUN(rip_relative);
	RUN(rip_immediate);
	RUN(short_branch);
	RUN(counter_branch);
	RUN(call_first);
	RUN(indirect_call_first);
	RUN(call_is_seen);
	RUN(branch_target);
	RUN(loop_inside);
	RUN(loop_to_entry);
	RUN(lone_ret_targeted);
	RUN(PADDED);
	RUN(table_near_exit);
	RUN(borrower);
	RUN(TOO_SHORT);
	RUN(after_sizeless);
	RUN(packed_outermost);
	RUN(tight_loop);
	/* The loop's own bytes: a patch among them would slow each pass. */
	for (int i = 16; i < 29; i++)
		printf("%02x", ((const volatile unsigned char *)tight_loop)[i]);
	RUN(entered_from_outside);
	RUN(intruder);
	return 0;
}
