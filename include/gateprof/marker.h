/*
 * Marks a region of a program for `gateprof stat --in marker:NAME`. There is no library to link.
 *
 *	GP_BEGIN("parse");
 *	...
 *	GP_END("parse");
 *
 * NAME is a string literal. Each mark is one nop, and a note in the ELF file that says where it
 * is; the note is not loaded, and survives strip. The compiler moves no memory access or call
 * across a mark. Define GP_NO_MARKERS to leave them out; they are also left out on systems other
 * than Linux on x86-64 and arm64.
 */
#ifndef GATEPROF_MARKER_H
#define GATEPROF_MARKER_H

#if defined(__linux__) && defined(__GNUC__) && defined(__LP64__) && !defined(GP_NO_MARKERS)
#if defined(__x86_64__)
/* Long enough to be replaced by a jump, and of the one kind that every kernel emulates. */
#define GP_MARKER_NOP_ ".byte 0x66, 0x66, 0x66, 0x66, 0x90"
#elif defined(__aarch64__)
#define GP_MARKER_NOP_ "nop"
#endif
#endif

#ifdef GP_MARKER_NOP_
/* The note's owner is "gateprof", its type the side, and its contents an address and the name. */
#define GP_MARKER_(side, name)                                                                     \
	do {                                                                                       \
		__asm__ __volatile__("" ::: "memory");                                             \
		__asm__ __volatile__("990: " GP_MARKER_NOP_ "\n"                                   \
				     ".pushsection .note.gateprof, \"?\", \"note\"\n"              \
				     ".balign 4\n"                                                 \
				     ".4byte 9, 992f - 991f, " #side "\n"                          \
				     ".asciz \"gateprof\"\n"                                       \
				     ".balign 4\n"                                                 \
				     "991: .8byte 990b\n"                                          \
				     ".ascii " #name "\n"                                          \
				     ".byte 0\n"                                                   \
				     "992: .balign 4\n"                                            \
				     ".popsection");                                               \
		__asm__ __volatile__("" ::: "memory");                                             \
	} while (0)
#else
#define GP_MARKER_(side, name) ((void)0)
#endif

#define GP_BEGIN(name) GP_MARKER_(1, name)
#define GP_END(name) GP_MARKER_(2, name)

#endif
