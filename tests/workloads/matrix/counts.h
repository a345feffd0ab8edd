/*
 * Each function counts its own calls, in an ordinary variable that the optimiser may treat as it
 * likes. The program ends by printing lines of "KIND COUNT NAME": the kind is "kept" for a function
 * that may not be inlined, and "free" for any other.
 */
#pragma once

#include <stdio.h>

#define KEPT __attribute__((noinline))

static void report(const char *kind, long count, const char *name)
{
	printf("%s %ld %s\n", kind, count, name);
}
