/* Switches whose tables have unusual forms. The cases run into each other, right after a `ret`. */
#include "workload.h"

long added(long which);
long hidden(long which);

#define SWITCH(name, entry, jump)                                                                  \
	__asm__(".text; .globl " #name "; .type " #name ", @function\n" #name ":\n"                \
		".cfi_startproc; mov $0, %eax; cmp $2, %edi; ja 9f; lea 8f(%rip), %rdx\n" jump     \
		"\n9: xor %eax, %eax; ret\n0: inc %eax\n1: inc %eax\n2: add $0x10, %eax; ret\n"    \
		".cfi_endproc; .size " #name ", . - " #name "; neg %eax; ret\n"                    \
		".section .rodata\n8: " entry "(0b - 8b), (1b - 8b), (2b - 8b); .text")

/* As GCC writes it for -mcmodel=large. */
SWITCH(added, ".quad ", "add (%rdx, %rdi, 8), %rdx; jmp *%rdx");
SWITCH(hidden, ".quad 0, ",
       "mov 8(%rdx, %rdi, 8), %rcx; lea (%rcx, %rdx), %rdx; mov %rdx, %rcx; jmp *%rcx");

int main(void)
{
	for (long which = 0; which < 4; which++)
		printf("%lx %lx ", added(which), hidden(which));
	return 0;
}
